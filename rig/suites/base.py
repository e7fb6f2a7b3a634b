"""The interface that every suite implements. A suite never talks to a server: it asks for replies."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from rig.schema.chat import Message, Reply, Request
from rig.schema.episode import Grade, Task
from rig.schema.pins import Benchmark
from rig.schema.record import Json

# Returns a reply that has text or well-formed tool calls, or raises EpisodeOver.
Ask = Callable[[Request], Awaitable[Reply]]
# Records a message that no model wrote: a tool's result, or a scripted line.
Note = Callable[[Message], object]


class Suite(Protocol):
    benchmark: Benchmark
    catalogue: Sequence[Task]
    default_trials: int

    async def describe(self, task_ids: Sequence[str]) -> list[Task]:
        """These tasks of the catalogue, with what is slow to find out: whether doing nothing passes them."""

    def drawn(self, task_id: str, seed: int) -> Json:
        """The values that a trial's seed gives the task's variables, in brief. Empty if it has none."""

    async def play(self, task_id: str, seed: int, max_steps: int, ask: Ask, note: Note) -> None:
        """Play to an end that can be graded, or raise EpisodeOver. The same seed and replies give the same requests."""

    async def grade(self, task_id: str, seed: int, conversation: Sequence[Message], judge: Ask | None) -> Grade:
        """Grade the replies and noted messages of an episode, or raise EpisodeOver."""
