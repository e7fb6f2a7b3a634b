"""Why a tau2 episode failed, and why any episode ended without a grade."""

import random

import pytest

from rig.analysis.failures import decisive, explain
from rig.report.conversation import conversation_document, conversation_lines
from rig.schema.chat import Fault, Message, Reply, ToolCall
from rig.schema.episode import Check, Outcome
from rig.store.folder import RunFolder
from tests.support import recordings
from tests.support.failing import act, failed, says, tool_call
from tests.support.runs import call

WRITES = ("cancel", "move", "give_back", "toggle")
DATABASE = Check(name="database", passed=False, detail="The database ended up unlike the reference solution's.")
MATCHED = Check(name="database", passed=True)
UNSAID = Check(name="communicate", passed=False, detail="The agent never said '327'.")
JUDGED = Check(name="Agent gives the total.", passed=False, detail="It gave no total.")
STATE = Check(name="assert_can_send_mms", passed=False, detail='It did not hold for {"expected_status": true}.')
REQUIRED = Check(name="look", passed=False, detail='It was not called with {"order_id": "A"}.')
LOOK, CANCEL = tool_call("look", order_id="A"), tool_call("cancel", order_id="A", reason="late")
OPENING, BYE = says("user", "Cancel it."), says("user", "Thanks. ###STOP###")
CANCELS = act("cancel", order_id="A", reason="late")


def why(steps, checks=(DATABASE,), solution=(LOOK, CANCEL), writes=WRITES, **episode):
    return explain(*failed([*OPENING, *steps], checks, solution, writes, **episode))


@pytest.mark.parametrize(
    ("steps", "reason", "message", "kind"),
    [
        (
            act("cancel", order_id="A", reason="cost"),
            'The agent called cancel with the wrong reason: "cost", not "late".',
            1,
            "wrong write",
        ),
        (
            CANCELS + act("cancel", order_id="B", reason="late"),
            "The agent made an extra write: cancel for B.",
            3,
            "extra write",
        ),
        (CANCELS * 2, "The agent repeated a write: cancel for A.", 3, "extra write"),
        (
            act("toggle", "user"),
            "The customer made an extra write: toggle. Missing write: cancel for A.",
            1,
            "extra write",
        ),
        (
            act("cancel", order_id="A", reason="?", result="Error: Invalid reason"),
            "The agent called cancel, but the tool refused: Invalid reason.",
            1,
            "refused write",
        ),
        (says("agent", "I cannot.") + BYE, "Missing write: cancel for A.", None, "end"),
        (
            says("agent", "Shall I proceed?") + says("user", "No. ###STOP###"),
            "Missing write: cancel for A.",
            None,
            "end",
        ),
        (
            says("agent", "Shall I proceed?") + says("user", "Yes, please. ###STOP###"),
            "The customer agreed and left in one message, before the agent could act. Missing write: cancel for A.",
            2,
            "end",
        ),
        (
            act("transfer_to_human_agents") + BYE,
            "The agent transferred to a human. Missing write: cancel for A.",
            1,
            "transfer",
        ),
    ],
)
def test_a_database_that_differs_is_traced_to_a_write(steps, reason, message, kind):
    run, episode = failed([*OPENING, *steps], [DATABASE], [LOOK, CANCEL], WRITES)
    failure, point = explain(run, episode), decisive(run, episode)
    assert (failure.reason, failure.message, point.message, point.kind) == (reason, message, message, kind)


def test_a_reason_gives_both_values_or_neither():
    solution = [tool_call("cancel", order_id="A", reason="b" * 40), tool_call("move")]
    reason = why(act("cancel", order_id="A", reason="a" * 40), solution=solution).reason
    assert reason == "The agent called cancel with the wrong reason. Missing write: move."


@pytest.mark.parametrize(
    ("check", "reason"),
    [(UNSAID, "The agent never said '327'."), (JUDGED, "The judge found this unmet: Agent gives the total.")],
)
def test_words_left_unsaid_blame_no_message_and_no_write(check, reason):
    failure = why(act("cancel", order_id="A", reason="other") + act("toggle") + BYE, [MATCHED, check])
    assert (failure.reason, failure.message, failure.call) == (reason, None, None)


RECORD, MOVED = {"order_id": "A", "city": "Oslo"}, {"order_id": "A", "city": "Rome"}
RETURN = tool_call("give_back", order_id="C", items=["1", "2"], legs=[{"number": 7}], payment_id="card_1")


def gives_back(**changed):
    return act("give_back", **RETURN.parsed() | changed, result={"order_id": "C"})


@pytest.mark.parametrize(
    "harmless",
    [
        gives_back(items=["2", "1"]),
        gives_back(legs=[{"number": 7, "price": 90}]),
        gives_back(payment_id="card_2"),
        gives_back(items=["3"]) + gives_back(),
        act("move", order_id="Z", result="Error: No such order") + gives_back(),
        act("look", order_id="A", result=RECORD) + act("move", **RECORD, result=RECORD) + gives_back(),
        act("look", order_id="A", result=RECORD)
        + act("move", **MOVED, result=MOVED)
        + act("move", **RECORD, result=RECORD)
        + gives_back(),
    ],
    ids=["list order", "unknown field", "unused value", "overwritten", "refused", "no change", "undone"],
)
def test_a_write_that_left_no_difference_is_passed_over(harmless):
    failure = why(harmless + act("cancel", order_id="B"), solution=[RETURN])
    assert (failure.message, failure.reason) == (len(harmless) + 1, "The agent made an extra write: cancel for B.")


def test_an_order_of_items_is_blamed_only_when_nothing_else_is():
    failure = why(gives_back(items=["2", "1"]), solution=[RETURN])
    assert "items in another order" in failure.reason and failure.calls[0].differing == ("items",)
    assert why(gives_back(items=["2", "1"]), solution=[RETURN, CANCEL]).calls[0].status == "matched"


def test_a_missing_read_is_the_reason_only_where_actions_are_graded():
    assert "look" not in why(CANCELS).reason
    assert why(CANCELS, [MATCHED, REQUIRED]).reason == "Missing call: look for A."


def test_an_assertion_on_the_state_blames_what_is_missing_before_what_is_extra():
    failure = why(act("toggle", "user") + BYE, [STATE])
    assert (failure.reason, failure.message) == (
        'Missing write: cancel for A. The final state failed "can send mms".',
        None,
    )
    assert failure.problems == ('The final state failed the check "can send mms", with expected_status true.',)


def test_an_assertion_on_the_state_blames_an_extra_write_only_if_there_is_one():
    assert why(CANCELS + act("toggle", "user"), [STATE]).message == 3
    failure = why(CANCELS + act("toggle", "user") + act("move"), [STATE])
    assert (failure.reason, failure.message) == (
        'The final state failed "can send mms". Extra writes: toggle and move.',
        None,
    )


def test_a_missing_write_is_named_however_long_the_rest():
    failure = why(act("cancel", order_id="A", result="Error: " + "no " * 99), solution=[CANCEL, RETURN])
    assert failure.reason.endswith("… Missing write: give_back.") and len(failure.reason) <= 140


def test_a_customer_who_left_too_soon_is_marked():
    agrees = says("agent", "That failed. Shall I try again?") + says("user", "yes ###STOP###")
    assert why(act("cancel", order_id="A", result="Error") + agrees).message == 4
    failure = explain(*failed(says("agent", "Hi!") + says("user", "###STOP###"), [DATABASE], [CANCEL], WRITES))
    assert failure.message == 1 and failure.reason.startswith("The customer left before the agent's first reply.")


@pytest.mark.parametrize("ids", [("x", "y"), ("x", "x")])
def test_parallel_calls_get_their_own_results(ids):
    calls = [tool_call("cancel", ids[0], order_id="B"), tool_call("cancel", ids[1], order_id="C")]
    results = [
        Message(speaker="tool", content="Error", answers=ids[0], is_error=True),
        Message(speaker="tool", content="ok", answers=ids[1]),
    ]
    in_order = results if ids[0] == ids[1] else results[::-1]
    failure = why([Message(speaker="agent", tool_calls=calls), *in_order], solution=[])
    assert (failure.message, failure.call, [pair.status for pair in failure.calls]) == (1, 1, ["refused", "extra"])


def test_the_rows_follow_the_conversation_and_leave_out_other_reads():
    steps = act("look", order_id="Z") + act("toggle", "user") + act("cancel", order_id="A", reason="cost")
    rows = why(steps, solution=[LOOK, CANCEL, RETURN]).calls
    assert [(row.status, row.message, row.by, row.differing, row.is_write) for row in rows] == [
        ("missing", None, None, (), False),
        ("extra", 3, "user", (), True),
        ("differs", 5, "agent", ("reason",), True),
        ("missing", None, None, (), True),
    ]


def test_no_call_is_blamed_where_the_writes_or_the_checks_are_unknown():
    unknown = why(act("look", order_id="Z") + act("cancel", order_id="A", reason="cost"), writes=None)
    assert unknown.message is None and {pair.is_write for pair in unknown.calls} == {None}
    unchecked = why(act("toggle"), checks=[])
    assert unchecked.message is None and "did not record which check failed" in unchecked.reason


def test_a_loop_marks_the_first_repeat_and_lists_it_once():
    refused = act("cancel", order_id="B", result="Error: No such order")
    failure = why(CANCELS + refused * 10, outcome="loop", detail="the agent repeated itself 10 times in a row")
    assert failure.reason == "The agent made the same refused call of cancel 10 times."
    assert (failure.message, [pair.status for pair in failure.calls]) == (5, ["missing", "matched", "refused"])


def test_polling_and_repeats_that_ended_long_ago_are_not_marked():
    polls = [step for count in range(5) for step in act("look", result=str(count))]
    talk = [step for count in range(7) for step in says("agent", f"{count}?") + says("user", "Yes")]
    for steps in (polls, act("look") * 4 + talk):
        failure = why(steps, outcome="step_limit", detail="it used all 200 steps")
        assert (failure.reason, failure.message) == ("The episode reached its step limit: it used all 200 steps.", None)


def test_a_bad_reply_is_marked_only_if_it_is_in_the_conversation():
    broken = call(Reply(tool_calls=[LOOK, ToolCall(id="", name="cancel", arguments="{")]))
    ending = {"outcome": "bad_reply", "detail": "the agent's tool call could not be parsed"}
    failure = why([broken], **ending)
    assert (failure.reason, failure.message, failure.call) == ("The agent's tool call could not be parsed.", 1, 1)
    assert why([broken.model_copy(update={"fault": Fault(kind="unparsable", detail="")})], **ending).message is None


@pytest.mark.parametrize("outcome", Outcome)
def test_every_outcome_but_a_pass_has_a_reason(outcome):
    run, episode = failed([], outcome=outcome, detail="because " * 99)
    failure = explain(run, episode)
    assert (failure is None) == (outcome in ("passed", "not_run"))
    assert (decisive(run, episode) is None) == (failure is None or outcome.is_open)
    assert failure is None or (20 < len(failure.reason) <= 140 and failure.message is None and failure.problems)


def test_a_conversation_is_printed_with_its_scenario_and_only_messages_are_numbered():
    lost = call().model_copy(update={"fault": Fault(kind="transport", detail="reset")})
    run, episode = failed([*OPENING, lost, *act("cancel", order_id="A")], [DATABASE], [CANCEL], WRITES)
    run.tasks["t"] = run.tasks["t"].model_copy(update={"scenario": "You want order A cancelled."})
    lines = list(conversation_lines(run, episode))
    numbered = ["1. [user]", "2. [agent, scripted]  <- decisive", "3. [tool]"]
    assert [line for line in lines if line[:1].isdigit()] == numbered
    assert {"You want order A cancelled.", 'reason, reference: "late"', "reason, made:      left out"} <= {
        line.strip() for line in lines
    }
    assert conversation_document(run, episode)["scenario"] == "You want order A cancelled."


def test_each_reference_call_and_each_write_has_one_row():
    for seed in range(200):
        draw = random.Random(seed)
        drawn = [
            (draw.choice(["look", *WRITES]), {"order_id": draw.choice("AB"), "n": draw.randrange(2)}) for _ in range(9)
        ]
        solution = [tool_call(name, **arguments) for name, arguments in drawn[:4]]
        steps = [step for name, arguments in drawn[4:] for step in act(name, **arguments)]
        failure = why(steps, solution=solution)
        assert sorted(row.reference.canonical() for row in failure.calls if row.reference) == sorted(
            each.canonical() for each in solution
        )
        writes = [at for at, step in enumerate(steps, 1) if step.tool_calls and step.tool_calls[0].name in WRITES]
        assert [row.message for row in failure.calls if row.made and row.is_write] == writes
        assert failure.message in [None, *(row.message for row in failure.calls if row.status != "matched")]


@pytest.mark.recordings
@pytest.mark.parametrize("name", ["airline-qwen25_7b-ollama", "telecom-gpt41-sierra"])
def test_real_failures_follow_the_checks_that_failed(rig, name):
    rig("import", recordings.RECORDINGS / f"{name}.json.gz", "--out", "runs/a")
    run = (folder := RunFolder(rig.folder / "runs/a")).read()
    graded = [episode for episode in folder.conversations(run) if episode.outcome is Outcome.FAILED]
    assert graded
    for episode in graded:
        failure, names = explain(run, episode), {check.name for check in episode.grade.checks if not check.passed}
        assert len(failure.reason) <= 140 and "judge" not in failure.reason + "".join(failure.problems)
        assert names != {"communicate"} or (failure.message is None and "never said" in failure.reason)


@pytest.mark.recordings
def test_show_explains_a_real_failure(rig):
    rig("import", recordings.RECORDINGS / "airline-qwen25_7b-ollama.json.gz", "--out", "runs/a")
    shown = rig("show", "a", "--task", "3").out
    assert "Why: The agent made an extra write: send_certificate for anya_garcia_5901." in shown
    assert [line.split()[0] for line in shown.splitlines() if line.endswith("<- decisive")] == ["13.", "->"]
    [episode] = rig("show", "a", "--task", "3", "--json").json["episodes"]
    failure = episode["failure"]
    assert episode["messages"][failure["message"]]["tool_calls"][failure["call"]]["name"] == "send_certificate"
    assert ("extra", failure["message"]) in [(pair["status"], pair["message"]) for pair in failure["calls"]]
