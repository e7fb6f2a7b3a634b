"""Which tasks are played, in what order, and with what seeds."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from rig.schema.episode import Key, Task
from rig.schema.errors import BadInput, choices
from rig.schema.profile import RunOptions
from rig.schema.record import digest
from rig.suites.base import Suite


@dataclass(frozen=True, eq=False)
class TaskPlan:
    """What every run of one benchmark plays."""

    suite: Suite
    tasks: list[Task]
    trials: int

    @cached_property
    def keys(self) -> list[Key]:
        return [(task.id, trial) for trial in range(self.trials) for task in self.tasks]


def choose_tasks(catalogue: Sequence[Task], options: RunOptions) -> list[Task]:
    """A seeded shuffle. Any start of it is a random sample, and a larger limit extends a smaller one."""
    known = {task.id: task for task in catalogue}
    if unknown := [task for task in options.tasks or () if task not in known]:
        raise BadInput(f"{options.domain or options.suite} has no task '{unknown[0]}'. {choices(unknown[0], known, 8)}")
    order = sorted(options.tasks or known, key=lambda task: digest([options.seed, task]))
    return [known[task] for task in order[: options.limit]]


def trial_seed(seed: int, trial: int) -> int:
    """The seed that `tau2 run` gives the same trial."""
    seeds = random.Random(seed)
    return [seeds.randint(0, 1_000_000) for _ in range(trial + 1)][-1]
