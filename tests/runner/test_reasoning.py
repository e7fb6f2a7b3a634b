import pytest

from tests.support.model_server import Says
from tests.support.user import chat, fresh_words


def thinker(asked):
    return Says(fresh_words(asked.turn), reasoning=f"{asked.role} thought {asked.turn}")


@pytest.mark.parametrize("sent", [False, True])
def test_earlier_reasoning_goes_back_only_where_it_is_pinned_and_the_result_says_if_not(rig, sent):
    respond = chat(3, agent=thinker, user=lambda asked: thinker(asked) if asked.turn < 3 else None)
    server = rig.serve(respond, settings=f"agent.send_reasoning = {str(sent).lower()}")
    summary = rig.run("--limit", "1").json

    last = server.asked("agent")[-1]
    own = [message.get("reasoning_content") for message in last.messages if message["role"] == "assistant"]
    assert own == ([None, "agent thought 0", "agent thought 1"] if sent else [None] * 3)
    assert "send_reasoning" not in last.body and "thought" not in str(server.asked("user")[-1].messages)
    assert summary["pins"]["agent"]["settings"]["agent"].get("send_reasoning") is (sent or None)
    assert any("not sent back" in note for note in summary["notes"]) is not sent


def test_reasoning_effort_also_reaches_the_template(rig):
    server = rig.serve(chat(), settings="agent.reasoning_effort = 'High'")
    rig.run("--limit", "1")
    body = server.asked("agent")[0].body
    assert (body["reasoning_effort"], body["chat_template_kwargs"]) == ("high", {"reasoning_effort": "high"})
