"""Reading a measurement of any kind.

A kind is the module `rig.workflows.KIND`, with two functions:

- `document(stored: Measurement, samples: list[Sample]) -> Json`, which the keys that all kinds share are added to;
- `page(document: Json) -> Page`.
"""

import logging
import shlex
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

from rig.report.measurement import Page, report
from rig.schema.errors import RigError
from rig.schema.measurement import Measurement
from rig.schema.record import Json
from rig.schema.units import plural
from rig.store.encoding import NewerRig
from rig.store.measurement import MeasurementFolder
from rig.system.claims import is_claimed
from rig.system.files import replacing

log = logging.getLogger(__name__)
KINDS = ("drift", "bench")


def _kind(name: str, path: str) -> ModuleType:
    if name not in KINDS:
        raise NewerRig(path, f"'{name}'")
    return import_module(f"rig.workflows.{name}")


def _standing(folder: MeasurementFolder, stored: Measurement) -> Json:
    state = "complete" if stored.is_complete else "running" if is_claimed(folder.common.claim) else "stopped"
    return {"run": stored.path, "created": stored.manifest.created, "state": state}


def describe(folder: MeasurementFolder) -> Json:
    stored = folder.read()
    loads, commands = stored.loads, stored.commands
    return {
        **_standing(folder, stored),
        **stored.manifest.model_dump(include={"kind", "source", "seed"}),
        "command": [word for word in commands[-1].command if word != "--fresh"] if commands else None,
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
    with replacing(target) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(report(document, page(document), target.suffix.lower() == ".md"))


def listed() -> Iterator[Json]:
    """With the keys of a series in `rig ls`, and a `kind`."""
    for folder in reversed(MeasurementFolder.latest_first()):
        try:
            stored = folder.read()
        except RigError as error:  # one damaged folder must not hide the others
            log.warning("%s", error)
            continue
        names, runs = ", ".join(stored.loads), [_standing(folder, stored)]
        yield {"kind": stored.manifest.kind, "profile": names, "runs": runs} | dict.fromkeys(
            ("series", "domain", "cite")
        )
