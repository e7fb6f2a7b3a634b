"""The sequential test's equivalence verdict and its two forecasts, against simulated pairs."""

import numpy as np
import pytest

from rig.analysis.sequential import (
    ALPHA,
    CHANCE_FLIPS,
    Counts,
    detectable_difference,
    pairs_to_a_verdict,
    verdict,
    verdicts,
)


def ever(found, wins, losses, pairs, nights=400, margin=0.1):
    """The share of nights that reach this verdict at some look, given the chances of a win and of a loss."""
    luck = np.random.default_rng(1).random((nights, pairs))
    won, lost = (luck < wins).cumsum(axis=1), (luck > 1 - losses).cumsum(axis=1)
    return (verdicts(won, lost, np.arange(1, pairs + 1) - won - lost, margin) == found).any(axis=1).mean()


@pytest.mark.parametrize(("wins", "losses"), [(0.1, 0), (0.1, 0.2)])
def test_profiles_a_margin_apart_are_seldom_called_equivalent(wins, losses):
    assert ever("equivalent", wins, losses, pairs=150) <= ALPHA


def test_equivalence_takes_more_ties_than_chance_could_give_but_not_twice_as_many():
    ties = next(count for count in range(1000) if verdict(Counts(ties=count)) == "equivalent")
    assert 0.9**ties < ALPHA < 0.9 ** (ties / 2)  # the chance of so many in a row, between profiles a margin apart


@pytest.mark.parametrize("counts", [Counts(30, 20, 50), Counts(20, 30, 50), Counts(10, 10, 80), Counts(12, 4, 24)])
def test_the_pairs_said_to_be_needed_are_about_enough(counts):
    needed, played = pairs_to_a_verdict([counts], 0.1, ALPHA), counts.wins + counts.losses + counts.ties

    def after(more):
        return verdict(Counts(*(each * (1 + more / played) for each in (counts.wins, counts.losses, counts.ties))))

    assert after(needed / 2) == "undecided" != after(needed * 1.2)


def test_open_episodes_and_a_small_sample_add_to_the_pairs_needed():
    def needed(*extremes, margin=0.1):
        return pairs_to_a_verdict(extremes, margin, ALPHA)

    worst, best = Counts(12, 6, 22), Counts(14, 4, 22)
    assert needed(worst, best) == needed(best, worst) == needed(worst) > needed(best)
    assert needed(Counts(10, 0, 0), Counts(0, 10, 0)) is None
    assert verdict(Counts(wins=1 + needed(Counts(wins=1)) // 2)) == "better"


@pytest.mark.parametrize("pairs", [20, 100])
def test_the_detectable_difference_is_found_about_four_times_in_five(pairs):
    gap = detectable_difference(pairs)
    losses = CHANCE_FLIPS / 2 * (1 - gap) ** 3
    assert 0.72 < ever("better", gap + losses, losses, pairs, margin=0) < 0.9


def test_more_pairs_detect_a_smaller_difference_and_too_few_detect_none():
    assert detectable_difference(1600) == pytest.approx(detectable_difference(400) / 2, rel=0.3)
    assert detectable_difference(0) is detectable_difference(5) is None
