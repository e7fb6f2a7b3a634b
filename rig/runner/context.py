"""What a worker is given in order to play one run."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from rig.profiles.locks import ExpectedLock
from rig.runner.spec import RunSpec
from rig.schema.chat import Role
from rig.schema.episode import Key
from rig.schema.events import Event
from rig.schema.hardware import Sample
from rig.servers.stream import Stream
from rig.suites.base import Suite


class EventSink(Protocol):
    """Where a run's records go: into its folder, or from a cluster's node to the process that has the folder."""

    def record(self, event: Event) -> None: ...

    def sample(self, sample: Sample) -> None: ...

    def streaming(self, key: Key, role: str, stream: Stream) -> None: ...

    def log_file(self, name: str) -> Path: ...

    async def flush(self) -> None:
        """Returns once all that was recorded is in the journal."""


@dataclass(frozen=True, eq=False)
class RunContext:
    spec: RunSpec
    suite: Suite
    first_task: str  # preflight uses its prompts
    expected: Mapping[Role, ExpectedLock]
    sink: EventSink
    node: str | None = None
