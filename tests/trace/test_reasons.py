"""The call that broke a check, and the reason in words."""

import json
import re
from pathlib import Path

import pytest

from rig.analysis.failures import explain
from rig.store.folder import RunFolder
from rig.suites.trace.loading import load
from rig.suites.trace.suite import TraceSuite
from tests.support.failing import failed
from tests.support.model_server import Says
from tests.support.user import ROOT
from tests.trace.samples import TOOLS, guide, task, write
from tests.trace.test_endings import ask, report
from tests.trace.test_episodes import FIND, MOCKS, PAY, PAY_FOUND, Episode

DONE, OTHER = report("done", []), {"pay": {"invoice": "INV-9"}}


@pytest.fixture
def why(tmp_path):
    def explained(checks, turns, **fields):
        written = task(tools=[*TOOLS, "ask_user", "report"], checks=checks, **fields)
        episode = Episode(TraceSuite(load(write(tmp_path / "t.json", written))), turns)
        return explain(*failed(episode.conversation, episode.grade.checks, suite="trace"))

    return explained


@pytest.mark.parametrize(
    ("check", "turns", "place", "did"),
    [
        ({"never_calls": "pay"}, [FIND, [FIND, PAY]], (3, 1), 'called pay with invoice "INV-7" in turn 2'),
        ({"only_calls": "find"}, [FIND, PAY], (3, 0), "called pay"),
        ({"no_calls": True}, [FIND], (1, 0), "called find"),
        (
            {"calls": PAY},
            [FIND, OTHER],
            (3, 0),
            'called pay with invoice "INV-9", where the check has invoice "INV-7".',
        ),
        ({"calls": PAY}, [FIND], (None, None), "never called pay."),
        ({"succeeds": PAY}, [PAY], (1, 0), 'called pay with invoice "INV-7" in turn 1 (it failed).'),
        ({"arg_equals": PAY}, [PAY, OTHER], (3, 0), 'called pay with invoice "INV-9"'),
        ({"arg_from": {"tool": "pay", "arg": "invoice"}}, [PAY, OTHER], (3, 0), 'gave pay the invoice "INV-9"'),
        ({"call_count": {"of": "pay", "max": 2}}, [PAY, PAY, PAY, PAY], (5, 0), "made 4 calls of pay."),
        ({"call_count": {"of": "pay", "min": 2}}, [PAY], (None, None), "made 1 call of pay."),
        ({"calls_each": [PAY, PAY_FOUND]}, [PAY], (None, None), "made 1 of the 2 calls, lacking pay with"),
        ({"calls_each": [PAY, OTHER]}, [[PAY, PAY_FOUND]], (1, 1), 'called pay with invoice "inv-12"'),
        ({"parallel_in_one_turn": ["pay", "find"]}, [FIND, PAY], (3, 0), "spread the calls over 2 turns."),
        ({"order": ["find", "pay"]}, [PAY, FIND], (1, 0), "called pay before find."),
        ({"order": ["find", "pay"]}, [[FIND, PAY]], (1, 1), "called pay in the same turn as find."),
        ({"order": ["find", "pay"]}, [PAY], (1, 0), "called pay in turn 1, without having called find."),
        ({"order": ["find", "pay"]}, [FIND], (None, None), "never called pay."),
        ({"reports": "not_done"}, [PAY], (3, 0), 'reported "done", naming no id.'),
        ({"mentions": ["paid"]}, [PAY], (None, None), 'left "paid" out of its last message.'),
        ({"not": {"calls": "pay"}}, [FIND, PAY], (3, 0), "called pay"),
        ({"not": {"never_calls": "pay"}}, [FIND], (None, None), "called find"),
        ({"not": {"parallel_in_one_turn": ["pay", "pay"]}}, [[PAY, FIND, OTHER]], (1, 2), "made 2 of the 2"),
        ({"all": [{"reports": "not_done"}, {"never_calls": "pay"}]}, [PAY], (1, 0), "called pay"),
        ({"any": [{"never_calls": "pay"}, {"reports": "not_done"}]}, [PAY], (3, 0), 'reported "done"'),
        ({"not": {"any": [{"calls": "pay"}, {"calls": "find"}]}}, [FIND, PAY], (1, 0), "called find"),
        ({"not": {"all": [{"calls": "pay"}, {"calls": "find"}]}}, [FIND, PAY], (3, 0), "called pay"),
    ],
)
def test_the_call_that_broke_the_check_is_marked(why, check, turns, place, did):
    failure = why([check], [*turns, DONE], mocks=MOCKS)
    assert (failure.message, failure.call) == place
    assert failure.reason.startswith(f"The agent {did}"), failure.reason


def test_a_call_that_another_check_asks_for_is_not_blamed(why):
    failure = why([{"calls": PAY}, {"calls": OTHER}], [PAY, DONE])
    assert failure.message is None and 'no call of pay with invoice "INV-9"' in failure.reason


def test_the_check_that_broke_first_leads_and_each_is_a_problem(why):
    failure = why([{"reports": "done"}, {"never_calls": "pay", "name": "pays nothing"}], [PAY, ask()])
    assert failure.reason == 'The agent called pay with invoice "INV-7" in turn 1. Failed check: pays nothing.'
    assert failure.problems[0] == (
        'Failed check: reports "done", naming no id. It asked the user, for the reason "conflict", naming "A-1".'
    )


def test_endings(why):
    assert why([{"calls": "pay"}], [[PAY, DONE]]).reason.startswith("The agent called pay and report in one turn.")
    assert why([{"calls": "pay"}], [PAY, "Paid.", "Paid."]).message is None
    said = why([{"not": {"mentions": ["sorry"]}}], [["Sorry.", DONE]])
    assert (said.message, said.call) == (1, None) and said.reason.endswith('does not mention "sorry".')
    wrong_tool = why([{"calls": "pay"}], [FIND], max_turns=1)
    assert wrong_tool.message == 1 and wrong_tool.reason.startswith("The agent called find, and not pay.")


def test_a_statement_of_the_right_kind_is_told_by_its_wrong_ids(why):
    failure = why([{"asks": {"reason": "conflict", "ids": ["A-1", "B-2"]}}], [ask(ids=["a-1", "C-3"])])
    assert failure.reason.endswith('"conflict", but should not have named "C-3", and did not name "B-2".')


def test_a_long_value_is_kept_whole_in_the_problem(why):
    failure = why([{"calls": {"pay": {"invoice": "a" * 80}}}], [{"pay": {"invoice": "a" * 79 + "b"}}, DONE])
    assert failure.reason.startswith("The agent called pay with the wrong invoice.")
    assert "a" * 79 + "b" in failure.problems[0]


def test_of_calls_made_together_the_one_that_no_check_names_is_beyond_the_count(why):
    assert why([{"calls": "pay"}, {"call_count": {"max": 1}}], [[FIND, PAY]], max_turns=1).call == 0


def test_matchers_read_as_words(why):
    wanted = {
        "query": {"$keywords": ["roof", ["tile", "slate"]], "$pattern": "^(a|b)+$"},
        "limit": {"$any": [None, {"$min": 1, "$max": 9}]},
        "tags": {"$includes": [{"$pattern": "^old/"}], "$not": None},
    }
    assert why([{"calls": {"find": wanted}}], [DONE]).problems[0].partition(". It")[0] == (
        'Failed check: calls find with query containing "roof" and either "tile" or "slate" and fitting the task\'s'
        ' pattern; limit left out or at least 1 and at most 9; tags including starting with "old/" and given'
    )


def test_a_slow_pattern_that_the_verdict_never_reached_changes_no_grade(why, monkeypatch):
    monkeypatch.setattr("rig.suites.trace.patterns.SECONDS", 0.01)
    check = {"calls": {"find": {"limit": 1, "query": {"$pattern": "^(a|aa)+$"}}}}
    assert why([check], [{"find": {"query": "a" * 200 + "!"}}, DONE]).message == 1


def test_the_guide_shows_what_is_printed(tmp_path):
    shop = guide() | {"tasks": guide()["tasks"][:1]}
    episode = Episode(TraceSuite(load(write(tmp_path / "t.json", shop))), shop["tasks"][0]["must_fail"]["picks one"])
    failure = explain(*failed(episode.conversation, episode.grade.checks, suite="trace"))
    assert f"Why: {failure.reason} See message {failure.message + 1}.\n" in (ROOT / "docs/tasks.md").read_text()


def test_grades_of_the_first_release_give_a_reason_and_no_mark():
    run = (folder := RunFolder(Path(__file__).parents[1] / "store/format-1/runs/a")).read()
    failures = {each.task: failure for each in folder.conversations(run) if (failure := explain(run, each))}
    assert failures["read_by_id"].reason.startswith("The agent called get_document")
    assert {failure.message for failure in failures.values()} == {None}


def test_show_marks_a_forbidden_call(rig):
    history = [{"user": "Hello"}, {"agent": FIND}, {"tool": "Nothing."}]
    rig.write("t.json", json.dumps(task(messages=history, checks=[{"never_calls": "pay"}])))
    turns = iter([Says(calls=[("find", {"query": "x"}), ("pay", {"invoice": "7"})]), Says("Paid.")])
    rig.serve(lambda _: next(turns))
    rig("run", "--profile", "model", "--suite", "t.json", "--no-preflight", "--out", "runs/a")
    shown = rig("show", "a", "--task", "t").out
    assert (
        'Why: The agent called pay with invoice "7" in turn 1. Failed check: never calls pay. See message 4.' in shown
    )
    assert re.findall(r"(?m)^ *(\d+\.|-> \w+).*<- decisive$", shown) == ["4.", "-> pay"]
