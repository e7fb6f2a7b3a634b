"""Intervals for a pass rate, from resampling tasks. PROTOCOL.md has the method."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

DRAWS = 20_000
# One imagined task is added to the sample, leaning this far towards the bound that is being found.
# It keeps the interval honest where resampling alone would give 100% to 100% for three passes out of three.
LEAN = 0.8


def pass_interval(tasks: Iterable[tuple[float, int]]) -> tuple[float, float] | None:
    """The 95% interval, from each task's passes and trials."""
    kinds = tuple(sorted(Counter(task for task in tasks if task[1]).items()))
    return _interval(kinds) if kinds else None


@lru_cache(maxsize=4096)
def _interval(kinds: tuple[tuple[tuple[float, int], int], ...]) -> tuple[float, float]:
    passes, trials = np.array([kind for kind, _ in kinds], dtype=float).T
    counts = np.array([count for _, count in kinds])
    typical = float(np.average(trials, weights=counts))
    random = np.random.default_rng(0)
    weights = random.standard_gamma(counts, (DRAWS, len(kinds)))  # like tasks are drawn as one
    towards, away = typical * random.standard_gamma([LEAN, 1 - LEAN], (DRAWS, 2)).T
    passed, played = weights @ passes, weights @ trials + towards + away
    low = np.quantile((passed + away) / played, 0.025) if passes.any() else 0.0
    high = np.quantile((passed + towards) / played, 0.975) if (passes < trials).any() else 1.0
    return round(float(low), 4), round(float(high), 4)
