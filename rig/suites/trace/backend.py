"""The mock backend. A result depends only on the task and on the calls made so far."""

import re
from typing import Any

from rig.schema.chat import Message, ToolCall
from rig.schema.record import Json
from rig.suites.trace.task import TraceTask
from rig.suites.trace.values import as_text, matches

_PLACEHOLDER = re.compile(r"\{\{([\w.-]+)\}\}")


def rejection(task: TraceTask, name: str, arguments: Json) -> str | None:
    """Why a call cannot run at all."""
    if name not in task.tools:
        return f"Unknown tool: {name}"
    missing = [each for each in task.tools[name].required if arguments.get(each) is None]
    return f"Missing required arguments: {', '.join(missing)}" if missing else None


class Backend:
    def __init__(self, task: TraceTask) -> None:
        self._task = task
        self._ran: dict[str, list[Json]] = {}

    def answer(self, call: ToolCall) -> Message:
        result, error = self._run(call.name, call.parsed() or {})
        content = as_text(result if error is None else {"error": error})
        return Message(speaker="tool", content=content, answers=call.id, is_error=error is not None)

    def _run(self, name: str, arguments: Json) -> tuple[Any, Any]:
        if reason := rejection(self._task, name, arguments):
            return None, reason
        if name not in self._task.mocks:
            return _filled(self._task.tools[name].result, arguments), None
        ran = self._ran.setdefault(name, [])
        ran.append(arguments)
        for rule in self._task.mocks[name]:
            if matches(rule.when, arguments) and rule.call in (None, sum(matches(rule.when, each) for each in ran)):
                return _filled(rule.result, arguments), _filled(rule.error, arguments)
        return None, "Nothing matches these arguments"


def _filled(reply: Any, arguments: Json) -> Any:
    """The reply with each {{name}} replaced by that argument."""
    if isinstance(reply, dict):
        return {key: _filled(value, arguments) for key, value in reply.items()}
    if isinstance(reply, list):
        return [_filled(value, arguments) for value in reply]
    if isinstance(reply, str):
        return _PLACEHOLDER.sub(lambda match: as_text(arguments.get(match[1], "")), reply)
    return reply
