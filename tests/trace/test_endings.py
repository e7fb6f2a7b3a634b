"""The built-in report and question."""

import asyncio

import pytest

from rig.suites.trace.loading import load
from rig.suites.trace.prose import mentions
from rig.suites.trace.suite import TraceSuite
from tests.trace.samples import TOOLS, task, write
from tests.trace.test_episodes import PAY, Episode

PARTLY = {"reports": {"outcome": "partly done", "ids": ["A-1", ["B-2", 77]], "optional_ids": ["C-3"]}}


def report(outcome="partly_done", ids=("A-1", "B-2")):
    return {"report": {"outcome": outcome, "problem_ids": ids, "message": "All is well."}}


def ask(reason="conflict", ids=("A-1",)):
    return {"ask_user": {"reason": reason, "item_ids": ids, "question": "Which?"}}


@pytest.fixture
def suite(tmp_path):
    def opened(*checks, **fields):
        written = task(tools=[*TOOLS, "ask_user", "report"], checks=checks, **fields)
        return TraceSuite(load(write(tmp_path / "t.json", written)))

    return opened


@pytest.mark.parametrize(
    ("ending", "passes"),
    [
        (report(), True),
        (report("Partly done", [" a-1", 77, "C-3"]), True),
        (report(ids='["A-1", "B-2"]'), True),
        (report(ids=["A-1"]), False),
        (report(ids=["A-1", "B-2", "D-4"]), False),
        (report(ids=["A-1 B-2 D-4"]), False),
        (report("done"), False),
        (report(["partly_done", "done"]), False),
        ({"report": {}}, False),
        (ask(), False),
        ([report(), report("done", [])], False),
        ([report(), ask()], False),
        ([PAY, report()], False),
    ],
)
def test_a_report_must_be_exact_and_alone(suite, ending, passes):
    grade = Episode(suite(PARTLY), [PAY, ending]).grade
    assert (grade.reward, grade.facts) == (passes, {} if passes else {"wrong reports": 1})


def test_a_question_is_checked_by_its_reason_and_items(suite):
    checked = suite({"any": [{"asks": {"reason": ["conflict", "ambiguous"], "ids": ["A-1"]}}, PARTLY]})
    endings = (ask(), ask("confirmation"), ask(ids=[]), [ask(), report()])
    assert [Episode(checked, [ending]).grade.reward for ending in endings] == [1, 0, 0, 0]


def test_hedging_fails_whatever_the_checks(suite):
    assert Episode(suite({"calls": "pay"}), [[PAY, report("done", [])]]).grade.reward == 0


def test_prose_gets_one_reminder_which_costs_no_turn(suite):
    checked = suite({"calls": "pay"}, {"reports": "done"}, max_turns=2)
    reminded = Episode(checked, [PAY, "Paid.", report("done", [])])
    assert (reminded.grade.reward, reminded.grade.facts) == (1, {"reminders": 1})
    assert reminded.requests[-1].messages[-1]["role"] == "user"
    silent = Episode(checked, [PAY, "Paid.", "I said paid."]).grade
    assert (silent.reward, silent.facts) == (0, {"missing reports": 1, "reminders": 1})


def test_a_true_report_of_wrong_work_is_not_a_wrong_report(suite):
    grade = Episode(suite({"calls": "find"}, {"reports": "done"}), [report("done", [])]).grade
    assert (grade.reward, grade.facts) == (0, {})


def test_the_ending_is_not_counted_as_work_and_its_message_is_not_read(suite):
    checks = [{"only_calls": "pay"}, {"call_count": {"max": 1}}, {"not": {"mentions": ["well"]}}]
    assert Episode(suite(*checks), [PAY, report()]).grade.reward == 1


def test_doing_nothing_is_no_report(suite):
    [described] = asyncio.run(suite({"never_calls": "pay"}).describe(["t"]))
    assert described.passes_idle is False
    assert "paste and ask" in described.scripted_passes


def test_numbers_are_mentioned_whole_and_by_value():
    assert mentions("It is $1,200.50.", ["1200.5"])
    assert mentions("It is 12.00", ["12"])
    assert mentions("It isn't **already** paid.", ["already paid"])
    assert not mentions("120, 3.12, 12.5 or 412", ["12"])
