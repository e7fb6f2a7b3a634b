"""Earlier runs under runs/, which limits and forecasts learn from."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from rig.schema.episode import Episode, Task
from rig.schema.errors import RigError
from rig.schema.hardware import Machine
from rig.schema.run import Manifest, Run
from rig.store.folder import RunFolder
from rig.system.claims import is_claimed

log = logging.getLogger(__name__)
MOST_RUNS = 8


def earlier_runs(wanted: Callable[[Manifest], bool], besides: Path | None = None) -> list[Run]:
    """The latest few, oldest first. A damaged run must not stop tonight's."""
    found, runs = [], []
    for folder in RunFolder.all():
        with suppress(RigError, OSError):
            is_other = besides is None or folder.path.resolve() != besides.resolve()
            if is_other and wanted(manifest := folder.manifest()):
                found.append((manifest.created, folder))
    for _, folder in sorted(found, key=lambda each: each[0])[-MOST_RUNS:]:
        with suppress(RigError, OSError):
            runs.append(folder.read())
    return runs


def played_on(run: Run, machine: Machine) -> list[Episode]:
    kind = machine.kind()
    return [episode for episode in run.started() if (found := run.machine_of(episode)) and found.kind() == kind]


def probe_to_take_over(manifest: Manifest, tasks: Sequence[Task]) -> RunFolder | None:
    """What `rig plan` played counts, provided that this run would have played it first, with the same weights."""
    if not manifest.has_verified_weights:
        return None
    agent = manifest.profiles["agent"]

    def is_own_probe(other: Manifest) -> bool:
        is_same_profile = other.profiles["agent"].name == agent.name
        is_same_order = other.options.seed == manifest.options.seed
        return other.probe and is_same_profile and is_same_order and other.shares_model_with(manifest)

    for probe in earlier_runs(is_own_probe):
        folder, order = RunFolder(Path(probe.path)), [task.id for task in tasks if task.id not in probe.left_out]
        if list(probe.tasks) == order[: len(probe.tasks)] and not probe.regrading and not is_claimed(folder.claim):
            log.info("Taking over the episodes of %s, which '%s' played", probe.path, agent.name)
            return folder
    return None
