"""The conversations that preflight makes up, in the form that the suites send."""

from collections.abc import Sequence

from rig.schema.chat import Request, ToolCall
from rig.schema.record import Json

THOUGHT = "I should work out what is being asked before I answer."
SMALL_TOOL: Json = {
    "type": "function",
    "function": {
        "name": "look_up",
        "description": "Looks a word up.",
        "parameters": {"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]},
    },
}


def says(role: str, text: str) -> Json:
    return {"role": role, "content": text}


def continued(request: Request, *messages: Json) -> Request:
    return Request(request.role, [*request.messages, *messages], request.tools)


def short(opening: Request, question: str = "Hello.", system: str = "Answer briefly.") -> Request:
    """A request that costs next to nothing, with a tool if the role has any."""
    return Request(opening.role, [says("system", system), says("user", question)], opening.tools and [SMALL_TOOL])


def made_up_call(number: int, name: str = "look_up", arguments: str = '{"word": "fare"}') -> ToolCall:
    """Its id is nine letters and digits, like those of the trace suites, which the strictest templates accept."""
    return ToolCall(id=f"check{number:04}", name=name, arguments=arguments)


def answered(request: Request, *calls: ToolCall, text: str | None = None, result: str = "Not found.") -> Request:
    """The request after one turn of calls, ending in their results."""
    turn = {"role": "assistant", "content": text, "tool_calls": _as_json(calls)}
    return continued(request, turn, *(says("tool", result) | {"tool_call_id": call.id} for call in calls))


def _as_json(calls: Sequence[ToolCall]) -> list[Json]:
    return [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in calls
    ]
