"""Which episodes make a pair, and which pairs are tested."""

import pytest

from rig.analysis.pairing import Pairing
from rig.analysis.pooling import Side
from rig.analysis.sequential import Counts
from rig.schema.episode import Episode, Outcome
from rig.schema.run import Run
from tests.support.runs import OUTCOMES, manifest


def run(*tasks, said="abcdef", **details):
    """For each task, a letter for each trial's outcome. `said` has one for each trial's conversation."""
    found = Run(str(details), manifest(**{"temperature": 1} | details))
    for task, letters in enumerate(tasks):
        for trial, letter in enumerate(letters):
            found.episodes[str(task), trial] = Episode(
                str(task), trial, Outcome(OUTCOMES[letter]), transcript=said[trial]
            )
    return found


def paired(a, b):
    return Pairing(Side("a", [a]), Side("b", [b]))


def test_an_open_episode_of_either_side_is_counted_both_ways():
    assert paired(run("T", "P"), run("F", "T")).extremes() == [Counts(ties=2), Counts(wins=2)]
    assert paired(run("T"), run("T")).extremes() == [Counts(losses=1), Counts(wins=1)]


def test_episodes_pair_by_seed_then_in_order_and_none_is_used_twice():
    pairing = paired(run("-PP-PP"), run("PP-P"))
    assert [(pair.a.trial, pair.b.trial) for pair in pairing.pairs] == [(1, 1), (2, 0), (4, 3)]
    assert pairing.unpaired == (1, 0)


@pytest.mark.parametrize(("a", "b"), [("PPPFP", "PFFFT"), ("PPPFF", "PFFFT"), ("PPPFT", "PFFF-")])
def test_the_estimate_leaves_out_both_halves_of_an_open_pair_and_any_open_episode(a, b):
    unknown = ("T" * 5,) * 2  # these leave room for any estimate
    pairing = paired(run(a, *unknown), run(b, *unknown))
    assert pairing.difference(pairing.tasks).difference == 3 / 4 - 1 / 4


@pytest.mark.parametrize(
    ("a", "b", "tested"),
    [
        ({"said": "aaaaa", "temperature": 0}, {"temperature": 0}, 1),
        ({"said": "aabbc", "temperature": 0}, {}, 3),
        ({"said": "aaaab", "temperature": 0}, {}, 2),
        ({"temperature": 0}, {"said": "aaaaa"}, 5),
    ],
)
def test_the_greedy_side_that_varies_least_sets_how_many_trials_are_tested(a, b, tested):
    assert [pair.a.trial for pair in paired(run("PPPPP", **a), run("FFFFF", **b)).distinct] == [*range(tested)]


@pytest.mark.parametrize(("temperatures", "still_open"), [((0, 0), 0), ((0, 1), 1), ((1, 1), 1)])
def test_a_later_trial_stands_for_a_broken_one_only_if_both_sides_are_greedy(temperatures, still_open):
    a, b = (run(row, said="aaa", temperature=each) for row, each in zip(("EPP", "FFF"), temperatures, strict=True))
    assert (len(paired(a, b).open), len(paired(a, b).distinct)) == (still_open, 1 - still_open)


def test_a_broken_trial_stays_open_where_greedy_trials_vary():
    pairing = paired(run("EPPP", said="xaab", temperature=0), run("FFFF", temperature=0))
    assert [pair.a.trial for pair in pairing.open] == [0]


def test_timeouts_that_were_cut_at_different_places_are_not_variation():
    a = run("PPTTT", said="aabcd", temperature=0)
    assert len(paired(a, run("FFFFF")).distinct) == 1
