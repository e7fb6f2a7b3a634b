"""What stands beside the pass rate."""

import pytest

from rig.analysis.intervals import pass_interval
from rig.analysis.score import baseline, group_scores, repeated_trials, score, unjudged_tasks, was_answered
from rig.schema.episode import Episode, Outcome, Task
from rig.schema.run import Run
from rig.schema.totals import UsageTotals
from tests.support.runs import OUTCOMES, manifest


def run(letters, tasks=None, answered=(), **details):
    found, totals = Run("a", manifest(**details)), dict.fromkeys(answered, UsageTotals(answers=1))
    for task, letter in enumerate(letters):
        found.tasks[str(task)] = Task(id=str(task), **(tasks[task] if tasks else {}))
        found.episodes[str(task), 0] = Episode(str(task), 0, Outcome(OUTCOMES[letter]), role_totals=totals)
    return found


@pytest.mark.parametrize(
    ("letters", "answered", "simulator", "expected"),
    [
        ("ET", [], None, False),
        ("EF", [], None, True),
        ("ET", ["user"], None, True),
        ("ET", ["user"], "another", False),
        ("ET", ["agent"], "another", True),
    ],
)
def test_only_the_profiles_own_server_counts_as_having_answered(letters, answered, simulator, expected):
    assert was_answered(run(letters, answered=answered, simulator=simulator)) == expected


def test_errors_score_zero_only_if_the_server_answered():
    episodes = list(run("EE").episodes.values())
    zero, none = score(episodes), score(episodes, answered=False)
    assert (zero.pass_rate, zero.interval[0], zero.pass_k) == (0, 0, {1: 0})
    assert (none.pass_rate, none.interval, none.pass_k) == (None, None, {})


@pytest.mark.parametrize(("idle", "rate"), [([True, False, False], 1 / 3), ([True, False, None], None)])
def test_the_do_nothing_score_is_unknown_if_one_tasks_is(idle, rate):
    played = run("PPF", [{"passes_idle": each} for each in idle])
    assert baseline(played.episodes.values(), played.tasks).pass_rate == rate


def test_tasks_are_unjudged_if_they_were_played_with_assertions_and_no_judge():
    played = run("PPFF-", [{"assertions": count} for count in (1, 3, 1, 0, 1)])
    assert unjudged_tasks(played) == 3
    pins = played.pins.model_copy(update={"judge": played.pins.agent})
    played.manifest = played.manifest.model_copy(update={"pins": pins})
    assert unjudged_tasks(played) == 0


def test_each_group_is_scored_on_its_own_tasks():
    found = group_scores(run("PFT", [{"groups": {"family": name}} for name in "xxy"]))
    assert {name: each.pass_rate for name, each in found["family"].items()} == {"x": 0.5, "y": 0}


def test_only_finished_trials_of_one_task_repeat_each_other():
    played = [("1", "P", "x"), ("1", "P", "x"), ("1", "F", "y"), ("1", "T", "x"), ("2", "P", "x"), ("3", "E", "")]
    episodes = [Episode(task, 0, Outcome(OUTCOMES[letter]), transcript=said) for task, letter, said in played]
    assert repeated_trials(episodes) == (1, 2)


def test_an_interval_reaches_an_end_only_if_every_trial_is_there():
    assert (pass_interval([(0, 1)] * 3)[0], pass_interval([(1, 1)] * 3)[1], pass_interval([(0, 0)])) == (0, 1, None)
    # For many tasks of one trial it is close to the normal approximation: 1.96 standard errors each way.
    assert pass_interval([(1, 1), (0, 1)] * 200) == pytest.approx((0.451, 0.549), abs=0.003)
