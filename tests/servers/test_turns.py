from hypothesis import given
from hypothesis import strategies as st

from rig.schema.chat import Request
from rig.servers.preflight.histories import answered, continued, made_up_call, says
from rig.servers.turns import one_call_a_turn
from tests.support.model_server import Raw
from tests.support.user import ROOT


@given(st.lists(st.integers(0, 4), max_size=5))
def test_a_split_history_is_the_one_that_calls_one_at_a_time_would_have_made(sizes):
    together = apart = Request("agent", [says("user", "Go.")])
    for turn, size in enumerate(sizes):
        if calls := [made_up_call(10 * turn + index) for index in range(size)]:
            together = answered(together, *calls, text="Let me see.")
            for call in calls:
                apart = answered(apart, call, text="Let me see." if call is calls[0] else None)
        else:
            together, apart = (
                continued(each, says("assistant", "So?"), says("user", "More.")) for each in (together, apart)
            )
    assert one_call_a_turn(together) == one_call_a_turn(apart) == apart


def test_a_template_that_rejects_several_calls_stops_no_run_and_is_named_beside_the_score(rig):
    def respond(asked):
        several = any(len(message.get("tool_calls", ())) > 1 for message in asked.messages)
        return Raw(400, "One call at a time") if several else "Okay."

    rig.serve(respond)
    suite = ROOT / "tests/store/format-1/tasks/selection"  # whose histories have several calls in a turn
    result = rig("run", "--profile", "model", "--suite", suite, "--json")
    assert (result.status, set(result.outcomes) - {"passed", "failed"}) == (0, set())
    assert any("one tool call a turn" in note for note in result.json["notes"])
