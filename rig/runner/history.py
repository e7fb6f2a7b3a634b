"""Earlier runs under runs/, which limits and forecasts learn from."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rig.schema.episode import Episode
from rig.schema.errors import RigError
from rig.schema.hardware import Machine
from rig.schema.run import Manifest, Run
from rig.store.folder import RunFolder

MOST_RUNS = 8


def earlier_runs(wanted: Callable[[Manifest], bool], besides: Path | None = None) -> list[Run]:
    """The latest few, oldest first. A damaged run must not stop tonight's."""
    found, runs = [], []
    for folder in RunFolder.all():
        with suppress(RigError, OSError):
            if (besides is None or folder.path.resolve() != besides.resolve()) and wanted(
                manifest := folder.manifest()
            ):
                found.append((manifest.created, folder))
    for _, folder in sorted(found, key=lambda each: each[0])[-MOST_RUNS:]:
        with suppress(RigError, OSError):
            runs.append(folder.read())
    return runs


def played_on(run: Run, machine: Machine) -> list[Episode]:
    kind = machine.kind()
    return [episode for episode in run.started() if (found := run.machine_of(episode)) and found.kind() == kind]
