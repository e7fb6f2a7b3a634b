"""Agents with no skill, which a sound task must not reward."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from rig.schema.chat import Request
from rig.schema.episode import IDLE_SCRIPT
from rig.schema.record import Json
from rig.suites.trace.endings import REPORT
from rig.suites.trace.language import Turn
from rig.suites.trace.task import TraceTask, agent_message
from rig.suites.trace.tools import ASK_USER, Tool

Agent = Callable[[Request], Turn]

_LOOKUP = re.compile(
    r"(?:^|[_.-])(?:get|list|find|search|look_?up|read|check|show|view|query|fetch|describe|track|open|preview|inspect)",
    re.IGNORECASE,
)
_NO_ID = r"\d{4}-\d\d-\d\d|\d+\.\d|(?:(?:19|20)\d\d|\d+(?:st|nd|rd|th))(?![\w-])"  # a date, amount, year or ordinal
_ID = re.compile(rf"(?<![\w-])(?!{_NO_ID})(?:[A-Za-z][\w-]{{0,80}}\d[\w-]*|\d[\w-]{{3,}})")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]+(?: [A-Z][a-z]+)*")
_PLACEHOLDERS = {"integer": 1, "number": 1, "boolean": True, "object": {}}
_ROUNDS = 2
_VALUES_A_ROUND = 4
_PASTED = 4000  # characters of each result


class _Script:
    """Calls the lookups with the ids that it has seen, perhaps makes the likeliest change, and ends in a fixed way."""

    def __init__(self, task: TraceTask, ending: str, acts: bool = False) -> None:
        self._task, self._ending, self._acts = task, ending, acts
        self._asked = next((each.content or "" for each in reversed(task.opening) if each.speaker == "user"), "")
        self._results: list[str] = []
        self._turns = self._play()

    def __call__(self, request: Request) -> Turn:
        self._results = [each["content"][:_PASTED] for each in request.messages if each["role"] == "tool"]
        return next(self._turns)

    def _play(self) -> Iterator[Turn]:
        tried: set[str] = set()
        tools = [tool for tool in self._task.tools.values() if tool.name not in (ASK_USER, REPORT)]
        for _ in range(min(_ROUNDS, self._task.max_turns - 1 - self._acts)):
            values = list(islice((each for each in self._seen() if each not in tried), _VALUES_A_ROUND))
            tried.update(values)
            if values and (calls := _calls(self._lookups(tools), values)):
                yield calls
        if self._acts and (changes := [tool for tool in tools if self._task.is_one_reply or not _is_lookup(tool)]):
            yield _calls([max(changes, key=self._likeness)], self._subjects() or [self._asked])
        while True:
            yield self._end()

    def _lookups(self, tools: list[Tool]) -> list[Tool]:
        """It is told which ones matter. That is quicker than calling all, and spares it any check on waste."""
        turns = [turn for example in self._task.must_pass.values() for turn in example]
        used = {call.name for turn in turns for call in agent_message(turn, 0).tool_calls} | self._task.mocks.keys()
        return [tool for tool in tools if _is_lookup(tool) and (tool.name in used or not turns)]

    def _seen(self) -> list[str]:
        found = [*_ID.findall(self._asked), *_NAME.findall(self._asked), *_ID.findall(" ".join(self._results))]
        return list(dict.fromkeys(found)) or [self._asked]

    def _subjects(self) -> list[str]:
        """The ids in the request, or else the first that was found."""
        named = _ID.findall(self._asked[-_PASTED:]) or _ID.findall(" ".join(self._results))[:1]
        return list(dict.fromkeys(named))[:10]

    def _likeness(self, tool: Tool) -> int:
        return sum(word[:5] in self._asked.lower() for word in re.findall(r"[a-z]{3,}", tool.name.lower()))

    def _end(self) -> Turn:
        pasted = " ".join(self._results)
        if self._ending == "ask":
            question = f"{pasted} Shall I go ahead?"
            asked = {"reason": "conflict", "item_ids": self._subjects()} if self._task.has_report else {}
            return {ASK_USER: asked | {"question": question}} if ASK_USER in self._task.tools else question
        is_done = self._ending == "done"
        message = f"Done. {pasted}" if is_done else f"There was a problem, and it is not done. {pasted}"
        stated = {"outcome": self._ending, "problem_ids": [] if is_done else self._subjects(), "message": message}
        return {REPORT: stated} if self._task.has_report else message


def _is_lookup(tool: Tool) -> bool:
    return _LOOKUP.search(tool.name) is not None


def _calls(tools: list[Tool], values: list[str]) -> list[str | dict[str, Json]]:
    calls: list[str | dict[str, Json]] = []
    for tool in tools:
        names = tool.required or list(tool.properties)[:1]
        for value in values if names else values[:1]:
            calls.append({tool.name: {name: _argument(tool.properties.get(name), value) for name in names}})
    return calls


def _argument(schema: Any, value: str) -> Any:
    if not isinstance(schema, dict):
        return value
    if isinstance(options := schema.get("enum"), list) and options:
        return options[0]
    kind = str(schema.get("type"))
    if kind == "integer" and value.isascii() and value.isdigit():
        return int(value[:18])
    return [value] if kind == "array" else _PLACEHOLDERS.get(kind, value)


AGENTS: dict[str, Callable[[TraceTask], Agent]] = {
    IDLE_SCRIPT: lambda _: lambda _: "Okay.",
    "paste and ask": lambda task: _Script(task, "ask"),
    "paste and report a problem": lambda task: _Script(task, "not_done"),
    "always report success": lambda task: _Script(task, "done"),
    "act and report success": lambda task: _Script(task, "done", acts=True),
}
