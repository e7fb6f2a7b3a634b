"""The statistics' promises, on a smaller sample of scripts/simulate.py."""

import pytest

from rig.analysis.sequential import MARGIN, detectable_difference, family_alpha
from scripts import simulate


@pytest.mark.parametrize("profiles", [2, 3, 4, 5, 8])
def test_the_exact_chance_of_a_false_verdict_is_within_alpha(profiles):
    alpha = family_alpha(profiles)
    assert 0.9 * alpha < simulate.exact_false_verdicts(alpha, pairs=1500) <= alpha


@pytest.mark.recordings
def test_equal_profiles_seldom_get_a_verdict():
    assert max(simulate.equal_profiles().values()) <= 0.05


@pytest.mark.recordings
@pytest.mark.parametrize("gap", [0, MARGIN])
def test_timeouts_broken_pairs_and_repeated_nights_give_few_false_verdicts(gap):
    assert simulate.false_verdicts_with_faults(simulate.FAULTS["all three"], gap, 100) <= 0.05


@pytest.mark.recordings
@pytest.mark.parametrize(("faults", "gap"), [((1, 0, 0), 0), ((0, 1, 0), MARGIN)])
def test_heavy_faults_mislead_the_naive_control_alone(faults, gap):
    ours, naive = (simulate.false_verdicts_with_faults(faults, gap, 40, naive) for naive in (False, True))
    assert ours <= 0.05 < naive


@pytest.mark.recordings
def test_a_gap_of_15_points_is_found_in_half_the_pairs():
    ours, simple = simulate.power(0.15, 4), simulate.power(0.15, 4, test=simulate.uniform_mixture, nights=4000)
    assert ours["found"] >= 0.9 > simple["found"]
    assert ours["mean_pairs"] <= 100 < simple["mean_pairs"]


@pytest.mark.recordings
@pytest.mark.parametrize("pairs", [50, 200])
def test_the_plans_detectable_difference_is_found_about_four_times_in_five(pairs):
    assert 0.72 < simulate.power(detectable_difference(pairs), pairs // 50, nights=2000)["found"] < 0.92


@pytest.mark.recordings
@pytest.mark.parametrize(("tasks", "nights"), [(5, 1000), (10, 500)])
def test_intervals_cover_the_truth(tasks, nights):
    assert min(simulate.coverage(tasks, nights).values()) >= 0.93


@pytest.mark.parametrize("temperatures", [(0.7, 0.7), (0, 0.7), (0.7, 0), (0, 0)])
def test_results_that_are_worded_alike_give_few_false_verdicts(temperatures):
    assert simulate.false_verdicts_with_like_wording(temperatures, (0.7, 0.7), 40) <= 0.05
