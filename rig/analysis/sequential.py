"""An anytime-valid e-value test on pairs: it may be looked at after every one. PROTOCOL.md has the method."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

Verdict = Literal["better", "worse", "equivalent", "undecided"]
ALPHA = 0.05
MARGIN = 0.10
# Each e-value is a mixture of test martingales. These are their betting fractions, each with its weight in the mixture.
# 0.44 suits one profile winning about 3 in 4 of the pairs that differ, as at the gaps that a few nights can find.
DIFFERENCE_MIXTURE = {0.44: 0.99, 0.15: 0.01}
_EQUIVALENCE_MIXTURE = dict.fromkeys((0.2, 0.4, 0.6, 0.8, 0.95), 0.2)
# An e-value overshoots its threshold, so rejecting at 1/alpha would be more cautious than alpha asks.
# At this share of 1/alpha, the exact chance of a false verdict is just under alpha.
_OVERSHOOT = 0.86
# Between equal, sampled profiles on the recorded tasks' difficulties, this share of pairs differs by chance.
CHANCE_FLIPS = 0.3


@dataclass(frozen=True)
class Counts:
    wins: float = 0
    losses: float = 0
    ties: float = 0

    @property
    def pairs(self) -> float:
        return self.wins + self.losses + self.ties


def family_alpha(profiles: int) -> float:
    """Bonferroni's correction over all the comparisons, so that the chance of any false verdict stays at 5%."""
    return ALPHA / (profiles * (profiles - 1) // 2)


def e_value(
    wins: ArrayLike, losses: ArrayLike, ties: ArrayLike, mean: float, mixture: dict[float, float]
) -> NDArray[np.float64]:
    """The evidence that A's mean lead is above `mean`. If it is not, the expected value is at most 1."""
    counts = np.stack(np.broadcast_arrays(wins, losses, ties), axis=-1)
    growth = np.log1p(np.outer(np.array([1, -1, 0]) - mean, np.array(list(mixture)) / (1 + mean)))
    return np.asarray(np.exp(np.minimum(counts @ growth, 50)) @ np.array(list(mixture.values())))


def verdicts(
    wins: ArrayLike, losses: ArrayLike, ties: ArrayLike, margin: float = MARGIN, alpha: float = ALPHA
) -> NDArray[np.str_]:
    both_ways = (wins, losses), (losses, wins)
    ahead, behind = (e_value(*way, ties, 0, DIFFERENCE_MIXTURE) for way in both_ways)
    differs = (ahead + behind) / 2 >= _OVERSHOOT / alpha
    is_close = np.minimum(*(e_value(*way, ties, -margin, _EQUIVALENCE_MIXTURE) for way in both_ways)) >= 1 / alpha
    return np.where(differs, np.where(ahead > behind, "better", "worse"), np.where(is_close, "equivalent", "undecided"))


def verdict(counts: Counts, margin: float = MARGIN, alpha: float = ALPHA) -> Verdict:
    return cast(Verdict, verdicts(counts.wins, counts.losses, counts.ties, margin, alpha).item())


def pairs_to_a_verdict(extremes: Sequence[Counts], margin: float, alpha: float) -> int | None:
    """How many more pairs until all these counts give one verdict, if new pairs go as the old ones did."""
    more = np.unique(np.geomspace(1, 20_000, 200).round())

    def projected(counts: Counts) -> NDArray[np.str_]:
        # A few imagined pairs keep a small sample from promising too much.
        rates = np.array([counts.wins + 0.5, counts.losses + 0.5, counts.ties + 2]) / (counts.pairs + 3)
        wins, losses, ties = np.array([[counts.wins], [counts.losses], [counts.ties]]) + np.outer(rates, more)
        return verdicts(wins, losses, ties, margin, alpha)

    found = np.array([projected(counts) for counts in extremes])
    decided = (found == found[0]).all(axis=0) & (found[0] != "undecided")
    return int(more[decided.argmax()]) if decided.any() else None


def detectable_difference(pairs: int, alpha: float = ALPHA) -> float | None:
    """The smallest gap that so many distinct pairs find four times in five, looking after each."""
    luck = np.random.default_rng(0).random((400, min(pairs, 400)))
    batch = pairs / luck.shape[1] if pairs else 0
    for gap in np.arange(0.01, 0.8, 0.01) if pairs else ():
        loses = CHANCE_FLIPS / 2 * (1 - gap) ** 3
        # Past 400 pairs, each draw stands for several, with the noise of their mean.
        won, lost = (
            p + ((hit - p) / batch**0.5) for p, hit in ((gap + loses, luck < gap + loses), (loses, luck > 1 - loses))
        )
        found = verdicts(won.cumsum(axis=1) * batch, lost.cumsum(axis=1) * batch, 0, margin=0, alpha=alpha) == "better"
        if found.any(axis=1).mean() >= 0.8:
            return round(float(gap), 2)
    return None
