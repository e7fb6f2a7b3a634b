"""The one-sided, anytime-valid e-value tests of a profile against its baseline. PROTOCOL.md has the method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rig.analysis.sequential import ALPHA, DIFFERENCE_MIXTURE, e_value

Verdict = Literal["no_worse", "worse", "undecided"]
Tally = NDArray[np.float64]  # the profile's wins, losses and ties on the first axis, and the looks on the last
# Each test martingale bets the fraction margin / (margin + noise). These are the noises, with their weights in the
# mixture. The first suits sampled profiles, and the second those that mostly agree with their baseline. The third keeps
# the e-value growing even when half of all pairs differ by chance.
_NOISES = {0.18: 0.57, 0.035: 0.38, 0.6: 0.05}


def balanced_order(benchmarks: Mapping[str, tuple[int, int]]) -> list[tuple[str, int]]:
    """From each benchmark's pairs so far and its planned pairs, which pair of which benchmark is tested when.

    They alternate in proportion to their plans until one runs out. So any start of this order is a sample of them all,
    whichever was played first, and further pairs only extend it.
    """
    end = min((pairs + 0.5) / planned if planned else 0 for pairs, planned in benchmarks.values())
    shares = (((n + 0.5) / planned, name, n) for name, (pairs, planned) in benchmarks.items() for n in range(pairs))
    return [(name, place) for share, name, place in sorted(shares) if share < end]


def tally(leads: ArrayLike) -> Tally:
    """The counts after each pair, from the profile's result less the baseline's."""
    return np.array([np.equal(leads, lead).cumsum(axis=-1) for lead in (1, -1, 0)], dtype=float)


def first_look(is_shown: ArrayLike) -> NDArray[np.float64]:
    """Counted from 1, and infinite if there is none."""
    looks = np.arange(1.0, np.shape(is_shown)[-1] + 1)
    return np.asarray(np.where(is_shown, looks, np.inf).min(axis=-1))


@dataclass(frozen=True)
class BaselineTest:
    """The test of one profile in one group of benchmarks. The profiles share alpha by Bonferroni's correction."""

    margin: float
    profiles: int = 1
    groups: int = 1

    def shows_no_worse(self, counts: Tally) -> NDArray[np.bool_]:
        """Every group must show it, which is an intersection-union test, so the groups need not share alpha."""
        wins, losses, ties = counts
        mixture = {self.margin / (self.margin + noise): weight for noise, weight in _NOISES.items()}
        return e_value(wins, losses, ties, -self.margin, mixture) >= self.profiles / ALPHA

    def shows_worse(self, counts: Tally) -> NDArray[np.bool_]:
        """Any group may show it, so the groups share alpha."""
        wins, losses, ties = counts
        return e_value(losses, wins, ties, 0, DIFFERENCE_MIXTURE) >= self.profiles * self.groups / ALPHA

    def verdicts(self, counts: Tally) -> NDArray[np.str_]:
        """The first thing shown stands, unless the difference over all the pairs has since come to contradict it.

        So it does not matter when rig looked, or that a few more pairs ended after a profile was stopped.
        """
        wins, losses, ties = counts[..., -1]
        is_within = wins - losses > -self.margin * (wins + losses + ties)
        no_worse = np.where(is_within, first_look(self.shows_no_worse(counts)), np.inf)
        worse = np.where(wins < losses, first_look(self.shows_worse(counts)), np.inf)
        return np.where(no_worse < worse, "no_worse", np.where(np.isfinite(worse), "worse", "undecided"))

    def verdict(self, leads: Sequence[int]) -> Verdict:
        return cast(Verdict, self.verdicts(tally(leads)).item()) if leads else "undecided"

    def projection(self, extremes: Sequence[Sequence[int]]) -> tuple[int, Verdict] | None:
        """How many more pairs give one verdict after each of these sequences, if they go as the old ones did."""
        more = np.unique(np.geomspace(1, 20_000, 200).round())
        so_far = np.array([tally(leads)[:, -1] for leads in extremes]).T[..., None]
        # A few imagined pairs keep a small sample from promising too much.
        rates = so_far.mean(axis=1, keepdims=True) + np.reshape([0.5, 0.5, 2], (3, 1, 1))
        counts = so_far + rates / rates.sum() * more
        no_worse, worse = (first_look(shows(counts).all(axis=0)) for shows in (self.shows_no_worse, self.shows_worse))
        if np.isinf(look := min(float(no_worse), float(worse))):
            return None
        return int(more[int(look) - 1]), "no_worse" if no_worse < worse else "worse"
