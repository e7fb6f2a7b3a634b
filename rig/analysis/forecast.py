"""How long the episodes to come will take. docs/budgeting.md has the model, and docs/performance.md its back-test."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
from numpy.typing import NDArray

from rig.analysis.limits import MEDIANS
from rig.schema.episode import Episode, Outcome, Task
from rig.schema.hardware import Speeds

DRAWS = 1000
MOST_SIMULATED = 400  # past this, each simulated episode stands for several
# On a log scale, from the recordings: how much episodes differ, and how many episodes that belief is worth.
SPREAD, SPREAD_WEIGHT = 0.6, 6
REPEAT_SPREAD = 0.35  # between trials of one task
OTHER_MODEL_SPREAD = 0.35  # between two models' token counts; an assumption
ACTIONS_POWER = 0.2  # an episode's length grows this slowly with its reference solution's
STUCK_PRIOR = (0.1, 10)  # about one episode in a hundred never ends


@dataclass(frozen=True)
class Timing:
    task: Task
    seconds: float
    stuck: bool = False


@dataclass(frozen=True)
class Range:
    p10: float
    p50: float
    p90: float

    @classmethod
    def of(cls, draws: NDArray[np.floating]) -> "Range":
        return cls(*map(float, np.quantile(draws, [0.1, 0.5, 0.9])))


def timings(episodes: Iterable[Episode], tasks: dict[str, Task], speeds: Speeds | None = None) -> list[Timing]:
    """Episodes that ran their course: as long as they took, or as their tokens would take at other speeds."""
    whole = (each for each in episodes if not each.outcome.is_open or each.outcome is Outcome.TIMEOUT)
    timed = ((each, each.total.seconds_at(speeds) if speeds else each.seconds) for each in whole)
    return [Timing(tasks[each.task], seconds, each.outcome is Outcome.TIMEOUT) for each, seconds in timed if seconds]


@dataclass(frozen=True)
class Futures:
    """Simulated nights: for each, the seconds by which every step of the plan is done."""

    elapsed: NDArray[np.float64]
    episodes: int
    stuck_chance: float

    @property
    def totals(self) -> NDArray[np.float64]:
        return self.elapsed[:, -1]

    def done_within(self, seconds: float | NDArray[np.float64]) -> NDArray[np.float64]:
        steps = (self.elapsed <= np.reshape(seconds, (-1, 1))).sum(axis=1)
        return np.floor(steps * self.episodes / self.elapsed.shape[1])  # type: ignore[no-any-return]


def simulate(seen: Sequence[Timing], to_come: Sequence[Task], other_model: bool = False, seed: int = 0) -> Futures:
    if not to_come:
        return Futures(np.zeros((DRAWS, 1)), 0, 0)
    random = np.random.default_rng(seed)
    ended = [timing for timing in seen if not timing.stuck] or seen
    logs = np.log([timing.seconds / _size(timing.task) for timing in ended])
    count = len(logs)
    # In a small sample one odd episode would set the mean, so it is pulled in; less so as evidence grows.
    reach = 0.5 * max(1, (count / 10) ** 0.5)
    pulled = np.clip(logs, np.median(logs) - reach, np.median(logs) + 1.3 * reach)
    typical = pulled.mean() + _variance(pulled) / 2
    spread = _variance(logs) ** 0.5

    own = defaultdict(list)
    for timing in seen:
        own[timing.task.id].append(timing.seconds)
    simulated = to_come[:: ceil(len(to_come) / MOST_SIMULATED)]
    known = np.array([task.id in own for task in simulated])
    means = np.array([np.mean(own[task.id]) if task.id in own else np.exp(typical) * _size(task) for task in simulated])
    spreads = np.where(known, REPEAT_SPREAD, spread)
    doubt = np.hypot(spreads / count**0.5, OTHER_MODEL_SPREAD * other_model)
    noise = doubt * random.standard_normal((DRAWS, 1)) + spreads * random.standard_normal((DRAWS, len(simulated)))
    seconds = means * np.exp(noise - spreads**2 / 2)

    stuck = sum(timing.stuck for timing in seen)
    chance = random.beta(STUCK_PRIOR[0] + stuck, STUCK_PRIOR[1] + len(seen) - stuck, (DRAWS, 1))
    full_time = 2 * MEDIANS * np.median([timing.seconds for timing in seen])
    seconds = np.where(~known & (random.random(seconds.shape) < chance), full_time, seconds)
    return Futures(seconds.cumsum(axis=1) * len(to_come) / len(simulated), len(to_come), float(chance.mean()))


def _size(task: Task) -> float:
    return float((1 + (task.actions or 0)) ** ACTIONS_POWER)


def _variance(logs: NDArray[np.float64]) -> float:
    return float((len(logs) * logs.var() + SPREAD_WEIGHT * SPREAD**2) / (len(logs) - 1 + SPREAD_WEIGHT))
