"""What a budget of pairs can decide against a baseline, by a small seeded simulation before any episode."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import replace
from math import prod
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from rig.analysis.noninferiority import BaselineTest, Tally, first_look, tally
from rig.analysis.sequential import CHANCE_FLIPS
from rig.schema.record import Json

G = TypeVar("G", bound=str)
FLIPS = CHANCE_FLIPS, 0.1  # the share of pairs that differ by chance: between sampled profiles, and between close ones
POWER = 0.8
STUDIES, LOOKS, MOST_PAIRS = 400, 30, 100_000


def outlook(pairs: Mapping[G, int], profiles: int, margin: float) -> Json:
    """`pairs` has each profile's distinct pairs in each group. A figure is null where no value would do."""
    test = BaselineTest(margin, profiles, len(pairs))
    budgets = [np.linspace(0, count, LOOKS + 1)[1:].round() for count in pairs.values()]

    def is_found(loss: float) -> bool:
        # The further a profile is behind, the fewer pairs it wins by chance.
        wins = CHANCE_FLIPS / 2 * (1 - loss) ** 3
        missed = prod(1 - _chance(test.shows_worse(_play(looks, wins, wins + loss))) for looks in budgets)
        return 1 - missed >= POWER

    fewest = first_look(test.shows_no_worse(tally(np.zeros(MOST_PAIRS // 10))))
    return {
        "pairs": dict(pairs),
        "profiles": profiles,
        "margin": margin,
        "equal": [_for_an_equal_profile(test, budgets, flips) for flips in FLIPS],
        "fewest_pairs": int(fewest) if np.isfinite(fewest) else None,  # in each group, if every pair is a tie
        "detectable_loss": _smallest(is_found),
    }


def _for_an_equal_profile(test: BaselineTest, budgets: list[NDArray[np.float64]], flips: float) -> Json:
    groups = [_play(looks, flips / 2, flips / 2) for looks in budgets]

    def chance(margin: float) -> float:
        return prod(_chance(replace(test, margin=margin).shows_no_worse(counts)) for counts in groups)

    return {
        "flips": flips,
        "chance": round(chance(test.margin), 2),  # of `no_worse`, which takes every group
        "median_pairs": _median_pairs(test, flips),  # in each group
        "smallest_margin": _smallest(lambda margin: chance(margin) >= 0.5),  # that is cleared half the time
    }


def _median_pairs(test: BaselineTest, flips: float) -> int | None:
    looks = np.unique(np.geomspace(1, MOST_PAIRS, 30).round())
    for _ in range(2):  # roughly, and then with even looks up to there
        median = np.quantile(first_look(test.shows_no_worse(_play(looks, flips / 2, flips / 2))), 0.5, method="lower")
        if np.isinf(median):
            return None
        pairs = looks[int(median) - 1]
        looks = np.linspace(0, 1.2 * pairs, 2 * LOOKS + 1)[1:].round()
    return int(pairs)


def _play(looks: NDArray[np.float64], wins: float, losses: float) -> Tally:
    """Each study's counts after so many pairs."""
    steps = np.diff(looks, prepend=0).astype(int)
    drawn = np.random.default_rng(0).multinomial(steps, [wins, losses, 1 - wins - losses], (STUDIES, len(steps)))
    return np.moveaxis(drawn.cumsum(axis=1, dtype=float), -1, 0)


def _chance(is_shown: NDArray[np.bool_]) -> float:
    return float(is_shown.any(axis=-1).mean())


def _smallest(is_enough: Callable[[float], bool]) -> float | None:
    """In whole points, up to 60."""
    shares = [points / 100 for points in range(1, 61)]
    place = bisect_left(shares, True, key=is_enough)
    return shares[place] if place < len(shares) else None
