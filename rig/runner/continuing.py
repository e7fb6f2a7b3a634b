"""The same command continues what it began."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rig.profiles.locks import ExpectedLock, expected_by_file, read_lock
from rig.runner.folders import new_folder
from rig.runner.order import choose_tasks
from rig.runner.spec import RunSpec
from rig.runner.study_spec import StudySpec
from rig.schema.errors import BadInput, RigError
from rig.schema.profile import Profile
from rig.schema.record import Json
from rig.schema.run import Manifest, Run
from rig.servers.weights import find_checkpoint, find_gguf
from rig.store.comparison import ComparisonFolder, latest_first
from rig.store.folder import RunFolder, locate
from rig.store.moving import relocated
from rig.suites.opening import trace_suite
from rig.system.claims import is_claimed

log = logging.getLogger(__name__)
_NOT_COMPARED = {"task_timeout", "stall_timeout", "tasks", "limit", "trials"}  # the last three are, by their effect


def placed(study: StudySpec, out: str | None, fresh: bool, wait: bool) -> StudySpec:
    """The study in the folder that this command began, or else in a new one."""
    found, difference = (None, None) if fresh else continued(study, out)
    if found:
        said = "Continuing %s, which this command began." if found.has_work else "%s is complete already."
        log.info(f"{said} --fresh%s starts a new run.", found.path, " with another --out" if out else "")
        return found
    if not out and difference:
        log.info("Starting anew. %s", difference)
    folder = RunFolder(Path(out or "").expanduser())
    if out and locate(str(folder.path.absolute())) and (wait or not is_claimed(folder.claim)):  # or the claim tells
        remedy = f"Continue it with `rig resume {out}`, or choose another --out."
        raise BadInput(" ".join(filter(None, [f"{out} already holds a run.", difference, remedy])))
    return study.at(new_folder(study.rules.profiles, study.rules.benchmarks, out))


def continued(study: StudySpec, out: str | None) -> tuple[StudySpec | None, str | None]:
    """The study where this command began it, or else why a folder that looks like it is not that.

    Without `out`, only the latest such folder counts, and only if it has work left: perhaps a new profile's.
    """
    nearest = None
    for path in [Path(out).expanduser()] if out else latest_first():
        there = study.at(path)
        try:
            if not there.begun:
                continue
            if (difference := next(_differences(there), None)) is None:
                there = _with_earlier_shares(there).after(runs := there.read())
                difference = "it was re-scored" if any(run.has_other_grader for run in runs.values()) else None
        except (RigError, OSError):  # a run that cannot be read must not stop tonight's
            continue
        if difference is None:
            if not (there.has_work or out):
                return None, None
            _refuse_other_weights(there)
            return there, None
        if out or not study.is_one_run:  # any run's folder looks like a lone run's
            nearest = nearest or f"This command cannot continue {path}, as {difference}."
    return None, nearest


def _with_earlier_shares(study: StudySpec) -> StudySpec:
    """An added profile does not raise the bar for the others, which would reopen their verdicts."""
    if not study.rules.baseline:
        return study
    before, tested = ComparisonFolder(study.path).read(), study.rules.tested
    shares = {name: before.shared_by.get(name, len(before.tested)) for name in before.tested if name in tested}
    shared_by = {name: count for name, count in shares.items() if count < len(tested)}
    return replace(study, rules=study.rules.model_copy(update={"shared_by": shared_by}))


def _differences(study: StudySpec) -> Iterator[str]:
    if not study.is_one_run:
        yield from _changed_rules(study)
    elif ComparisonFolder.above(study.path):
        yield "it is part of a study"
    for member, folder in study.begun.items():
        spec, manifest = study.specs[member], folder.manifest()
        if manifest.probe or manifest.is_imported:
            yield "it is a probe or an import"
        yield from _changed_options(spec, Run(str(folder.path), manifest), may_grow=bool(study.rules.baseline))
        yield from _changed_models(spec, manifest)
        if spec.options.suite and trace_suite(spec.options).benchmark.identity() != manifest.pins.benchmark.identity():
            yield f"the tasks of {member.benchmark} were edited"


def _changed_rules(study: StudySpec) -> Iterator[str]:
    """Profiles may have been added, and one whose server never came up may have been left out."""
    folder = ComparisonFolder(study.path)
    before, now = folder.read(), study.rules
    kept = {"until_decided", "margin", "baseline"}
    yield from _changed(before.model_dump(include=kept), now.model_dump(include=kept))
    if before.options and set(before.benchmarks) != set(now.benchmarks):
        yield f"it has other benchmarks: {', '.join(before.benchmarks)}"
    if set(before.baseline_runs) != set(now.baseline_runs):
        yield "it has another --baseline"
    for member, run in folder.runs(before).items():
        if run.holds_run and member.profile not in now.profiles:
            yield f"it also has the profile '{member.profile}'"


def _changed_options(spec: RunSpec, run: Run, may_grow: bool) -> Iterator[str]:
    """More tasks and trials are what an undecided profile needs, so against a baseline they only extend the study."""
    before, now = relocated(run.manifest.options, run), spec.options
    yield from _changed(before.model_dump(exclude=_NOT_COMPARED), now.model_dump(exclude=_NOT_COMPARED))
    old, new = ({task.id for task in choose_tasks(run.manifest.catalogue, each)} for each in (before, now))
    if not (old <= new if may_grow else old == new):
        yield "it has another choice of tasks"
    if not ((before.trials or 0) <= (now.trials or 0) if may_grow else before.trials == now.trials):
        yield "it has another --trials"


def _changed(before: Json, now: Json) -> Iterator[str]:
    return (f"it has another --{key.replace('_', '-')}" for key in before if before[key] != now[key])


def _changed_models(spec: RunSpec, manifest: Manifest) -> Iterator[str]:
    """After `rig pin` has accepted a change, the command means another series."""
    pinned = manifest.pins.locks()
    for role, profile in spec.profiles.items():
        if not (stored := manifest.profiles.get(role)) or stored.name != profile.name:
            yield f"its {role} is not '{profile.name}'"
        elif (
            any(getattr(profile, key) != getattr(stored, key) for key in ("url", "file", "revision"))
            or profile.settings() != pinned[role].settings
            or (read_lock(profile) or pinned[role]).as_known_to(pinned[role]).identity() != pinned[role].identity()
        ):
            yield f"the profile '{profile.name}' has changed"


def _refuse_other_weights(study: StudySpec) -> None:
    """A profile that has its verdict is not loaded again, so the verdict would pass to whatever has its file's name."""
    for member, folder in study.begun.items():
        for role, lock in folder.manifest().pins.locks().items():
            profile = study.specs[member].profiles[role]
            if lock.weights and (hashes := _local_hashes(profile)):
                (expected_by_file(profile) or ExpectedLock(lock)).check({"weights": list(hashes)})


def _local_hashes(profile: Profile) -> tuple[str, ...]:
    with suppress(RigError, OSError):  # a file that has gone matters only if it is needed
        if profile.weights:
            return (find_checkpoint if profile.engine == "vllm" else find_gguf)(profile).hashes()
    return ()
