"""Which tasks are played, in what order, and with what seeds."""

import random
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby

from rig.schema.episode import Key, Task
from rig.schema.errors import BadInput, choices
from rig.schema.profile import RunOptions
from rig.schema.record import digest
from rig.suites.base import Suite

STRETCH = 32


@dataclass(frozen=True, eq=False)
class TaskPlan:
    """What every run of one benchmark plays."""

    suite: Suite
    tasks: list[Task]
    trials: int
    left_out: frozenset[str] = frozenset()  # were passed over, as they fit no run's context

    @cached_property
    def keys(self) -> list[Key]:
        return [(task.id, trial) for trial in range(self.trials) for task in self.tasks]


def choose_tasks(catalogue: Sequence[Task], options: RunOptions, left_out: Container[str] = ()) -> list[Task]:
    """A seeded shuffle. Any start of it is a random sample, and a larger limit extends a smaller one.

    A trap and its twin are next to each other.
    """
    known = {task.id: task for task in catalogue}
    if unknown := [task for task in options.tasks or () if task not in known]:
        raise BadInput(f"{options.domain or options.suite} has no task '{unknown[0]}'. {choices(unknown[0], known, 8)}")
    chosen = [known[task] for task in options.tasks or known if task not in left_out]
    chosen.sort(key=lambda task: [digest([options.seed, name]) for name in (task.twin_of or task.id, f"{task.id} ")])
    return chosen[: options.limit]


def by_prefix(tasks: Sequence[Task], seed: int) -> list[Task]:
    """Within each stretch of the order, tasks that start alike are played together, so that their start stays cached.

    A stretch begins at a random one of its tasks. So each task is still as likely as any other to be in any place.
    """
    together = [list(both) for _, both in groupby(tasks, lambda task: task.twin_of or task.id)]
    ordered: list[Task] = []
    for first in range(0, len(together), STRETCH):
        stretch = together[first : first + STRETCH]
        if len({both[0].prefix for both in stretch}) > 1:
            stretch.sort(key=lambda both: both[0].prefix or "")
            start = int(digest([seed, first]), 16) % len(stretch)
            stretch = stretch[start:] + stretch[:start]
        ordered += chain.from_iterable(stretch)
    return ordered


async def choose_fitting(suite: Suite, options: RunOptions, room: float) -> tuple[list[Task], frozenset[str]]:
    """The chosen tasks, and those that were passed over for their size. Others take their place under a limit."""
    left_out = frozenset[str]()
    while True:
        chosen = choose_tasks(suite.catalogue, options, left_out)
        if not (too_long := unfit(await suite.describe([task.id for task in chosen if task.is_hard]), room)):
            return chosen, left_out
        left_out |= too_long


def unfit(tasks: Sequence[Task], room: float) -> set[str]:
    """The hard tasks whose requests need more room. Any other task that overflows counts against the profile."""
    too_long = {task.twin_of or task.id for task in tasks if task.is_hard and (task.context_tokens or 0) > room}
    return {task.id for task in tasks if (task.twin_of or task.id) in too_long}


def trial_seed(seed: int, trial: int) -> int:
    """The seed that `tau2 run` gives the same trial."""
    seeds = random.Random(seed)
    return [seeds.randint(0, 1_000_000) for _ in range(trial + 1)][-1]
