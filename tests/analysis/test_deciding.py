"""Which profiles `--until-decided` goes on playing."""

import pytest

from rig.analysis.deciding import undecided
from rig.schema.episode import Episode, Limit, Outcome, Task
from rig.schema.run import Run
from tests.support.runs import OUTCOMES, manifest


def run(name, *trials, temperature=0, new=()):
    """A letter for each task of each trial. Later trials repeat the first, except for the episodes in `new`."""
    found = Run(name, manifest(name, temperature=temperature))
    found.tasks = {str(task): Task(id=str(task)) for task in range(len(trials[0]))}
    for trial, row in enumerate(trials):
        for task, letter in enumerate(row):
            said = f"{task} {trial if (task, trial) in new else 0}"
            found.episodes[str(task), trial] = Episode(
                str(task), trial, Outcome(OUTCOMES[letter]), transcript=said, limit=Limit.users(60), charged_seconds=60
            )
    return found


def going_on(*runs, entered=None, task_timeout=None):
    return "".join(each.path for each in undecided(runs, 0.1, entered or len(runs), task_timeout))


@pytest.mark.parametrize("letter", "TESI")
def test_a_comparison_goes_on_while_its_open_episodes_could_change_the_verdict(letter):
    a = run("a", "P" * 11 + letter * 4)
    assert going_on(a, run("b", "F" * 11 + "P" * 4)) == "ab"
    assert going_on(a, run("b", "F" * 15)) == ""


@pytest.mark.parametrize("order", ["abc", "cba"])
def test_a_profile_that_has_lost_is_dropped_though_it_is_undecided_against_another(order):
    runs = {"a": run("a", "P" * 16), "b": run("b", "PF" * 8), "c": run("c", "F" * 16)}
    assert sorted(going_on(*map(runs.get, order))) == ["a", "b"]


def test_equivalent_profiles_stop_unless_a_third_is_still_to_be_compared():
    a, b = run("a", "PF" * 50), run("b", "PF" * 50)
    assert (going_on(a, b), going_on(a, b, run("c", "PF" + "-" * 98))) == ("", "abc")


def test_a_profile_that_never_started_keeps_the_winner_playing_and_shares_the_error_rate():
    assert going_on(run("a", "P" * 16), run("b", "F" * 16), entered=3) == "a"
    close = run("a", "P" * 10), run("b", "F" * 10)
    assert (going_on(*close), going_on(*close, entered=3)) == ("", "ab")


@pytest.mark.parametrize(("temperatures", "left"), [((0, 0), ""), ((0, 1), ""), ((1, 0), ""), ((1, 1), "ab")])
def test_repeats_end_a_comparison_only_if_a_side_is_greedy(temperatures, left):
    assert going_on(*(run(name, "PF", "PF", temperature=t) for name, t in zip("ab", temperatures, strict=True))) == left


@pytest.mark.parametrize(("repeats", "left"), [(0, "ab"), (4, "ab"), (5, "")])
def test_it_takes_five_repeats_in_a_row(repeats, left):
    trials = "P" * 12, ("P" * repeats).ljust(12, "-")
    assert going_on(run("a", *trials), run("b", *trials)) == left


def test_greedy_trials_that_mostly_vary_go_on():
    trials, new = ["PF"] * 6, [(task, trial) for task in (0, 1) for trial in range(1, 5)]
    assert going_on(run("a", *trials, new=new), run("b", *trials, new=new)) == "ab"


def test_profiles_with_no_pair_yet_go_on():
    assert going_on(run("a", "P-"), run("b", "--")) == "ab"


@pytest.mark.parametrize(("task_timeout", "left"), [(60, ""), (120, "ab")])
def test_repeats_do_not_end_a_comparison_whose_open_episodes_can_continue(task_timeout, left):
    assert going_on(run("a", "TPF", "TPF"), run("b", "PPF", "PPF"), task_timeout=task_timeout) == left
