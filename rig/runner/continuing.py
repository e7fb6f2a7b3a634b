"""The same command continues what it began."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rig.profiles.locks import read_lock
from rig.runner.folders import new_folder
from rig.runner.spec import RunSpec
from rig.runner.study_spec import StudySpec
from rig.schema.errors import RigError
from rig.schema.run import Manifest, Run
from rig.store.comparison import ComparisonFolder, latest_first
from rig.store.folder import RunFolder
from rig.store.moving import relocated
from rig.suites.opening import trace_suite

log = logging.getLogger(__name__)
_MAY_DIFFER = {"task_timeout", "stall_timeout"}


def placed(study: StudySpec, out: str | None, fresh: bool) -> StudySpec:
    """The study in the folder that this command began, or else in a new one.

    Without `out`, only the latest such folder counts, and only if it has work left: perhaps a new profile's.
    """
    for path in () if fresh else [Path(out).expanduser()] if out else latest_first():
        if found := _continued(study.at(path)):
            if found.has_work or out:
                said = "Continuing %s, which this command began." if found.has_work else "%s is complete already."
                log.info(f"{said} --fresh%s starts a new run.", path, " with another --out" if out else "")
                return found
            break
    return study.at(new_folder(study.rules.profiles, study.rules.benchmarks, out))


def _continued(study: StudySpec) -> StudySpec | None:
    with suppress(RigError, OSError):  # a run that cannot be read must not stop tonight's
        begun = {member: folder for member, folder in study.folders.items() if folder.holds_run}
        if begun and _has_same_rules(study) and all(_is_same(study.specs[each], begun[each]) for each in begun):
            runs = {member: folder.read() for member, folder in begun.items()}
            if not any(run.has_other_grader for run in runs.values()):
                study, timeout = _with_earlier_shares(study), next(iter(study.specs.values())).task_timeout
                return replace(study, has_work=not study.stored(runs).is_complete(timeout))
    return None


def _with_earlier_shares(study: StudySpec) -> StudySpec:
    """An added profile does not raise the bar for the others, which would reopen their verdicts."""
    if not study.rules.baseline:
        return study
    before = ComparisonFolder(study.path).read()
    earlier = dict.fromkeys(before.tested, len(before.tested)) if len(before.tested) < len(study.rules.tested) else {}
    return replace(study, rules=study.rules.model_copy(update={"shared_by": earlier | before.shared_by}))


def _has_same_rules(study: StudySpec) -> bool:
    """Profiles may have been added."""
    if study.is_one_run:
        return ComparisonFolder.above(study.path) is None
    before, now = ComparisonFolder(study.path).read(), study.rules
    kept = {"until_decided", "margin", "baseline", "baseline_runs"}
    return (
        before.model_dump(include=kept) == now.model_dump(include=kept)
        and set(before.profiles) <= set(now.profiles)
        and (not before.options or set(before.benchmarks) == set(now.benchmarks))
    )


def _is_same(spec: RunSpec, folder: RunFolder) -> bool:
    manifest = folder.manifest()
    if manifest.probe or manifest.is_imported or not _has_same_models(spec, manifest):
        return False
    if spec.options.suite and trace_suite(spec.options).benchmark.identity() != manifest.pins.benchmark.identity():
        return False  # its tasks were edited
    options = relocated(manifest.options, Run(str(folder.path), manifest))
    return options.model_dump(exclude=_MAY_DIFFER) == spec.options.model_dump(exclude=_MAY_DIFFER)


def _has_same_models(spec: RunSpec, manifest: Manifest) -> bool:
    """After `rig pin` has accepted a change, the command means another series."""
    pinned = manifest.pins.locks()
    if pinned.keys() != spec.profiles.keys():
        return False
    for role, profile in spec.profiles.items():
        stored, lock = manifest.profiles[role], read_lock(profile) or pinned[role]
        if (profile.name, profile.url, profile.settings()) != (stored.name, stored.url, pinned[role].settings):
            return False
        if lock.as_known_to(pinned[role]).identity() != pinned[role].identity():
            return False
    return True
