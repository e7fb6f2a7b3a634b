"""A short measurement of profiles on agent traffic, as its folder describes it. It has no episodes and no score."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, TypeVar

from pydantic import Field

from rig.schema.hardware import Machine
from rig.schema.pins import Lock
from rig.schema.profile import Profile
from rig.schema.record import Json, Record

R = TypeVar("R", bound=Record)


class MeasurementManifest(Record):
    format: int = 1
    kind: str  # the command that made it
    rig: str
    created: str
    source: str | None  # the run that its traffic came from; None for the built-in tasks
    seed: int
    options: Json  # the kind's own. A command continues the folder only if these, the source and the seed agree


class Began(Record):
    """A command began work on the folder, which is unfinished until it says otherwise."""

    event: Literal["began"] = "began"
    at: float
    command: tuple[str, ...]
    profiles: tuple[Profile, ...]


class Loaded(Record):
    """A profile's server came up. Its first lock is its pin in this folder."""

    event: Literal["loaded"] = "loaded"
    at: float
    profile: Profile
    lock: Lock
    machine: Machine
    server_command: tuple[str, ...]
    weights_bytes: int | None
    load_seconds: float


class Measured(Record):
    """One of the kind's own records, by the name of its class."""

    event: Literal["measured"] = "measured"
    at: float
    type: str
    data: Json


class Finished(Record):
    event: Literal["finished"] = "finished"
    at: float


Entry = Annotated[Began | Loaded | Measured | Finished, Field(discriminator="event")]


@dataclass
class Measurement:
    path: str
    manifest: MeasurementManifest
    entries: list[Entry] = field(default_factory=list)
    damaged_lines: int = 0

    @property
    def is_complete(self) -> bool:
        return bool(self.entries) and isinstance(self.entries[-1], Finished)

    @property
    def commands(self) -> list[Began]:
        return [entry for entry in self.entries if isinstance(entry, Began)]

    @property
    def loads(self) -> dict[str, Loaded]:
        """Each profile's first, by its name."""
        first: dict[str, Loaded] = {}
        for entry in self.entries:
            if isinstance(entry, Loaded):
                first.setdefault(entry.profile.name, entry)
        return first

    def results(self, kind: type[R]) -> list[R]:
        measured = (entry for entry in self.entries if isinstance(entry, Measured))
        return [kind.model_validate(entry.data) for entry in measured if entry.type == kind.__name__]
