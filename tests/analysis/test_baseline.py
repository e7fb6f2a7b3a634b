"""Verdicts against a baseline, and their promises on a smaller sample of scripts/simulate_baseline.py."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest

from rig.analysis.baseline import AgainstBaseline
from rig.analysis.noninferiority import BaselineTest, balanced_order
from rig.analysis.outlook import outlook
from rig.schema.episode import Episode, Outcome, Task
from rig.schema.errors import BadInput
from rig.schema.run import Run
from scripts import simulate_baseline as simulate
from tests.support.runs import OUTCOMES, manifest

ONE = {"airline": "tau2"}
DOMAINS = {"airline": "tau2", "retail": "tau2"}
BOTH = {"tooltrap": "trace", "airline": "tau2"}
SAME, LOST, ALL = "PF" * 30, "FF" * 30, "PP" * 30


def run(*trials, **details):
    """A string for each trial, with a letter for each task's outcome."""
    episodes = {
        (str(task), trial): Episode(str(task), trial, Outcome(OUTCOMES[letter]), transcript=str(trial))
        for trial, row in enumerate(trials)
        for task, letter in enumerate(row)
    }
    tasks = {task: Task(id=task) for task, _ in episodes}
    return Run("run", manifest(**{"temperature": 1} | details), tasks, len(trials), episodes)


def entry(groups, *rows):
    """One trial of each benchmark, in order. None is one with no run yet."""
    return {name: run(row) for name, row in zip(groups, rows, strict=True) if row}


def judged(baseline, own, groups=ONE, rivals=0):
    others = {"q": own} | {f"rival {number}": {} for number in range(rivals)}
    return AgainstBaseline(baseline, others, groups, 0.1).results()[0]


@pytest.mark.parametrize(
    ("theirs", "ours", "verdict", "difference", "needs"),
    [
        (SAME, SAME, "no_worse", 0, None),
        (SAME, ALL, "no_worse", 0.5, None),
        (SAME, LOST, "worse", -0.5, None),
        ("PF" * 10, "PF" * 10, "undecided", 0, "more pairs on airline would show it no worse"),
        ("PF" * 4, "FF" * 4, "undecided", -0.5, "more pairs on airline would show it worse"),
        (SAME, "PF" * 10 + "EF" * 5 + "PF" * 15, "undecided", 0, "depends on 5 pairs on airline"),
        (SAME, "TF" * 30, "undecided", 0, "depends on 30 pairs on airline"),
        (SAME, "FF" * 25 + "TF" * 5, "worse", -25 / 55, None),
        (ALL, "P" * 50 + "F" * 10, "worse", -1 / 6, None),  # it was cleared at first, but is behind by over the margin
    ],
)
def test_verdicts(theirs, ours, verdict, difference, needs):
    found = judged(entry(ONE, theirs), entry(ONE, ours))
    assert (found["verdict"], found["difference"]) == (verdict, pytest.approx(difference))
    assert found["interval"][0] <= difference <= found["interval"][1]
    assert (found["pairs"] + found["open_pairs"], found["open_pairs"]) == (len(ours), sum(map(ours.count, "ET")))
    assert needs in found["needs"] if needs else found["needs"] is None
    assert found["benchmarks"]["airline"]["interval"] == found["groups"]["tau2"]["interval"] == found["interval"]
    json.dumps(found, allow_nan=False)


def test_a_profile_that_has_not_played_has_no_figures():
    found = judged(entry(BOTH, SAME, SAME), {}, BOTH)
    assert [found[key] for key in ("verdict", "pairs", "difference", "interval")] == ["undecided", 0, None, None]
    assert found["needs"] == "It has no pair yet on tooltrap and airline."


@pytest.mark.parametrize(
    ("trace", "tau2", "verdict", "needed"),
    [
        (SAME, SAME, "no_worse", []),
        (SAME, None, "undecided", ["airline"]),
        (None, SAME, "undecided", ["tooltrap"]),
        (None, None, "undecided", ["tooltrap", "airline"]),
        (LOST, None, "worse", []),
        (ALL, LOST, "worse", []),
    ],
)
def test_no_worse_takes_every_group_and_worse_takes_one(trace, tau2, verdict, needed):
    baseline, own = entry(BOTH, SAME, SAME), entry(BOTH, trace, tau2)
    assert judged(baseline, own, BOTH)["verdict"] == verdict
    assert AgainstBaseline(baseline, {"q": own}, BOTH, 0.1).still_needed() == {
        (who, name) for who in ("q", None) for name in needed
    }


def test_the_baseline_plays_while_any_profile_needs_it():
    others = {"lost": entry(BOTH, LOST, None), "kept": entry(BOTH, ALL, None)}
    assert AgainstBaseline(entry(BOTH, SAME, None), others, BOTH, 0.1).still_needed() == {
        ("kept", "airline"),
        (None, "airline"),
    }


def test_profiles_share_the_error_rate_and_groups_share_that_of_worse():
    ties = "P" * 50
    assert [judged(entry(ONE, ties), entry(ONE, ties), rivals=n)["verdict"] for n in (0, 1)] == [
        "no_worse",
        "undecided",
    ]
    assert judged(entry(BOTH, ties, ties), entry(BOTH, ties, ties), BOTH)["verdict"] == "no_worse"
    baseline, own = entry(ONE, "P" * 9), entry(ONE, "F" * 9)
    assert judged(baseline, own)["verdict"] == "worse"
    assert judged(baseline, own, BOTH)["verdict"] == judged(baseline, own, rivals=1)["verdict"] == "undecided"


def test_benchmarks_of_a_group_pool_their_pairs():
    both = entry(DOMAINS, "PF" * 15, "PF" * 15)
    assert judged(both, both)["verdict"] == "undecided"
    assert [judged(both, both, DOMAINS)[key] for key in ("verdict", "pairs")] == ["no_worse", 60]


@pytest.mark.parametrize(("first", "second"), [(ALL, LOST), (LOST, ALL)])
@pytest.mark.parametrize("played", [0, 2, 30])
def test_the_benchmark_that_went_first_does_not_decide_its_group(first, second, played):
    baseline = entry(DOMAINS, SAME, SAME)
    found = judged(baseline, entry(DOMAINS, first, second[:played].ljust(60, "-")), DOMAINS)
    assert (found["verdict"], found["difference"]) == ("undecided", 0 if played else None)
    assert found["unbalanced_pairs"] == 60 - played
    assert abs(found["benchmarks"]["airline"]["difference"]) == 0.5


def test_it_names_the_benchmark_that_holds_its_group_back():
    found = judged(entry(DOMAINS, SAME, SAME), entry(DOMAINS, SAME, "PF" * 8 + "-" * 44), DOMAINS)
    assert found["needs"].startswith("More pairs on retail")


def test_a_benchmark_with_one_trial_does_not_hold_back_one_with_more():
    runs = {"fixed": run("PF" * 5), "fresh": run(*["PF" * 10] * 4)}
    found = judged(runs, runs, dict.fromkeys(runs, "trace"))
    assert (found["verdict"], found["pairs"], found["unbalanced_pairs"]) == ("no_worse", 90, 0)


def test_further_pairs_only_extend_a_balanced_order():
    chance = random.Random(0)
    for _ in range(100):
        tasks = {name: chance.randint(1, 40) for name in "abc"}
        whole = balanced_order({name: (3 * count, count) for name, count in tasks.items()})
        part = balanced_order({name: (chance.randint(0, 3 * count), count) for name, count in tasks.items()})
        assert len(whole) == 3 * sum(tasks.values()) and part == whole[: len(part)]
        played = [(sum(name == own for own, _ in part), count) for name, count in tasks.items()]
        assert max((n - 0.5) / count for n, count in played) <= min((n + 0.5) / count for n, count in played)


def test_a_verdict_outlasts_what_the_baseline_plays_for_others():
    own, later = run("T" * 12), run("P" * 12, "P" * 12)
    own.episodes = {key: replace(each, turns=160) for key, each in own.episodes.items()}
    later.episodes["0", 1] = replace(later.episodes["0", 1], turns=500)  # which would raise the allowance
    before, after = (judged({"airline": baseline}, {"airline": own}) for baseline in (run("P" * 12), later))
    assert before == after and before["verdict"] == "worse"


def test_a_verdict_outlasts_the_rest_of_a_block():
    own = entry(ONE, "P" * 50 + "FFF")
    assert {judged(entry(ONE, "P" * 50 + rest), own)["verdict"] for rest in ("---", "PPP")} == {"no_worse"}


def test_an_earlier_baseline_pairs_by_task_whatever_its_seed_and_trials():
    own = {"airline": run(*["PF" * 15] * 3)}
    found = [judged({"airline": run(*["PF" * 15] * trials, seed=7)}, own) for trials in (1, 2, 5)]
    assert [(each["verdict"], each["pairs"]) for each in found] == [
        ("undecided", 30),
        ("no_worse", 60),
        ("no_worse", 90),
    ]


def test_greedy_repeats_are_no_evidence():
    greedy = run(*["PF" * 10] * 4, temperature=0)
    greedy.episodes = {key: replace(each, transcript="the same") for key, each in greedy.episodes.items()}
    assert [judged({"airline": greedy}, {"airline": greedy})[key] for key in ("verdict", "pairs")] == ["undecided", 20]


@pytest.mark.parametrize("function", [AgainstBaseline.results, AgainstBaseline.still_needed])
def test_runs_that_were_not_graded_alike_are_refused(function):
    with pytest.raises(BadInput, match="not graded alike"):
        function(AgainstBaseline({"airline": run(SAME, data="2")}, {"q": entry(ONE, SAME)}, ONE, 0.1))


def test_no_ending_of_the_open_episodes_changes_a_verdict():
    chance, seen = random.Random(0), set()
    for _ in range(50):
        theirs = [chance.choices("PF", k=tasks) for tasks in (30, 70)]
        loses, wins = chance.choice([0, 0.15, 0.5]), chance.choice([0, 0.2])
        ours = [
            ["F" if chance.random() < loses else "P" if chance.random() < wins else x for x in row] for row in theirs
        ]
        opened = [
            [[chance.choice("TESI") if chance.random() < 0.02 else each for each in row] for row in side]
            for side in (theirs, ours)
        ]
        before, after = (
            judged(*(entry(DOMAINS, *rows) for rows in sides), DOMAINS) for sides in (opened, (theirs, ours))
        )
        seen.add(before["verdict"])
        assert before["verdict"] in ("undecided", after["verdict"])
        assert before["interval"][0] <= after["difference"] <= before["interval"][1]
    assert seen == {"no_worse", "worse", "undecided"}


def test_the_outlook_promises_nothing_from_too_few_pairs():
    assert outlook({"tau2": 50}, 1, 0.1)["fewest_pairs"] == 48
    assert [judged(*[entry(ONE, "P" * n)] * 2)["verdict"] for n in (47, 48)] == ["undecided", "no_worse"]
    found = outlook({"trace": 500, "tau2": 0}, 1, 0.1)
    assert [(each["chance"], each["smallest_margin"]) for each in found["equal"]] == [(0, None)] * 2
    assert outlook({"tau2": 3}, 1, 0.1)["detectable_loss"] is None


@pytest.mark.parametrize(("pairs", "profiles"), [(100, 1), (300, 4)])
def test_the_outlook_agrees_with_the_simulation(pairs, profiles):
    found = outlook({"tau2": pairs}, profiles, 0.1)

    def share(verdict, theirs, ours, margin=0.1):
        counts = next(simulate.play(theirs, ours, 1, pairs, 1000, np.random.default_rng(0)))
        return (BaselineTest(margin, profiles).verdicts(counts) == verdict).mean()

    for each in found["equal"]:
        rates = simulate.tuning_difficulties(each["flips"])
        assert each["chance"] == pytest.approx(share("no_worse", rates, rates), abs=0.08)
        assert each["median_pairs"] == pytest.approx(simulate.pairs_to_clear(rates, profiles, 500), rel=0.15)
        assert 0.45 < share("no_worse", rates, rates, each["smallest_margin"]) < 0.72
    assert 0.7 < share("worse", *simulate.crossed(simulate.tuning_difficulties(0.3), found["detectable_loss"], 0)) < 0.9


@pytest.mark.recordings
def test_an_equal_quant_is_cleared_sooner_than_by_a_plain_mixture():
    found = simulate.table(simulate.recorded_difficulties, 2000)
    assert all(pairs < plain for pairs, plain in zip(found.values(), (189, 274, 75), strict=True))


@pytest.mark.recordings
@pytest.mark.parametrize(("gap", "quants"), [(0.1, 1), (0.1, 4), (0, 1), (0, 4)])
def test_false_verdicts_are_rare(gap, quants):
    assert 0.02 < max(simulate.false_verdicts(gap, quants, pairs=400, studies=2000).values()) <= 0.05


@pytest.mark.recordings
@pytest.mark.parametrize("gap", [0, 0.1])
def test_uneven_blocks_and_open_episodes_mislead_the_control_alone(gap):
    found = simulate.false_verdicts_in_studies(simulate.Scenario(gap, apart=0.4, faults=0.3), 10)
    assert found["rig"] <= 0.05 < found["control"]
    assert not found["changed after stopping"]
