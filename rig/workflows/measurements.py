"""Reading a measurement of any kind.

A kind is the module `rig.workflows.KIND`, with two functions:

- `document(stored: Measurement, samples: list[Sample]) -> Json`, which the keys that all kinds share are added to;
- `page(document: Json) -> Page`.
"""

import logging
import shlex
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

from rig.report.measurement import Page, report
from rig.schema.errors import BadInput, RigError
from rig.schema.measurement import Measurement
from rig.schema.pins import Lock
from rig.schema.profile import Profile
from rig.schema.record import Json
from rig.schema.run import Run
from rig.schema.units import plural
from rig.store.encoding import NewerRig
from rig.store.measurement import MeasurementFolder, latest_if_measurement
from rig.system.claims import is_claimed
from rig.system.files import write_chunks

log = logging.getLogger(__name__)
KINDS = ("drift", "bench")


def _kind(name: str, path: str) -> ModuleType:
    if name not in KINDS:
        raise NewerRig(path, f"'{name}'")
    return import_module(f"rig.workflows.{name}")


def _standing(folder: MeasurementFolder, stored: Measurement) -> Json:
    state = "complete" if stored.is_complete else "running" if is_claimed(folder.common.claim) else "stopped"
    return {"run": stored.path, "created": stored.manifest.created, "state": state}


def _continuing_command(stored: Measurement) -> list[str] | None:
    return [word for word in stored.commands[-1].command if word != "--fresh"] if stored.commands else None


def refuse_if_latest_is_unfinished() -> None:
    """Whoever stops a measurement and types `rig resume` does not mean an older run."""
    stored = folder.read() if (folder := latest_if_measurement()) else None
    if stored and not stored.is_complete and (command := _continuing_command(stored)):
        raise BadInput(
            f"The latest work is the measurement {stored.path}. To resume a run, name it. This continues the"
            f" measurement: {shlex.join(command)}"
        )


def describe(folder: MeasurementFolder) -> Json:
    stored = folder.read()
    loads = stored.loads
    return {
        **_standing(folder, stored),
        **stored.manifest.model_dump(include={"kind", "source", "seed"}),
        "command": _continuing_command(stored),
        **_kind(stored.manifest.kind, stored.path).document(stored, folder.common.samples()),
        "pins": {name: load.lock.model_dump(mode="json") for name, load in loads.items()},
        "machine": next((load.machine.model_dump(mode="json") for load in loads.values()), None),
        "damaged_lines": stored.damaged_lines,
    }


def page(document: Json) -> Page:
    found: Page = _kind(document["kind"], document["run"]).page(document)
    if damaged := document["damaged_lines"]:
        found = replace(found, notes=[*found.notes, f"Left out as damaged: {plural(damaged, 'line')} of the results."])
    if document["state"] == "stopped" and document["command"]:
        found = replace(found, next=(shlex.join(document["command"]), "measures what is left"))
    return found


def write_report(document: Json, target: Path) -> None:
    write_chunks(target, report(document, page(document), target.suffix.lower() == ".md"))


def listed() -> Iterator[Json]:
    for folder in reversed(MeasurementFolder.latest_first()):
        try:
            stored = folder.read()
        except RigError as error:  # one damaged folder must not hide the others
            log.warning("%s", error)
            continue
        yield {"kind": stored.manifest.kind, "profiles": list(stored.loads), **_standing(folder, stored)}


def about(runs: Sequence[Run]) -> Iterator[Json]:
    """Of each kind under runs/, the latest measurement of each of these runs' models."""
    wanted = {(kind, _model(run.pins.agent, run.profile)) for run in runs for kind in KINDS}
    for folder in MeasurementFolder.latest_first():
        with suppress(RigError):  # `rig ls` tells of a damaged one
            stored = folder.read()
            if found := wanted & {
                (stored.manifest.kind, _model(each.lock, each.profile)) for each in stored.loads.values()
            }:
                wanted -= found
                yield describe(folder)
        if not wanted:
            return


def _model(lock: Lock, profile: Profile) -> Hashable:
    return lock.weights or (profile.name, profile.url, profile.model)
