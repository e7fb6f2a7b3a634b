"""Rewrites a history for a chat template that rejects several tool calls in one turn."""

from rig.schema.chat import Request
from rig.schema.record import Json


def one_call_a_turn(request: Request) -> Request:
    """Each further call of a turn gets a turn of its own, just before its result. Results are in their calls' order."""
    messages, waiting = list[Json](), list[Json]()
    for message in request.messages:
        if calls := message.get("tool_calls"):
            messages.append(message | {"tool_calls": calls[:1]})
            waiting = calls[1:]
            continue
        if message["role"] == "tool" and waiting and messages[-1]["role"] == "tool":
            messages.append({"role": "assistant", "content": None, "tool_calls": [waiting.pop(0)]})
        messages.append(message)
    return Request(request.role, messages, request.tools)
