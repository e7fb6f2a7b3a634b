"""The interface that every suite implements. A suite never talks to a server: it asks for replies."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from rig.schema.chat import Message, Reply, Request
from rig.schema.episode import Grade, Task
from rig.schema.pins import Benchmark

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

    async def play(self, task_id: str, max_steps: int, ask: Ask, note: Note) -> None:
        """Play to an end that can be graded, or raise EpisodeOver. The same replies give the same requests."""

    async def grade(self, task_id: str, conversation: Sequence[Message], judge: Ask | None) -> Grade:
        """Grade the replies and noted messages of an episode, or raise EpisodeOver."""
