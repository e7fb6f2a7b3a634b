"""Files in the public tool-selection format, translated into rig's predicates."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, model_validator
from pydantic import Json as JsonText

from rig.schema.record import Json
from rig.suites.trace.documents import Flaw, Place, Written, parse, with_sorted_keys
from rig.suites.trace.language import MAX_TASKS, Line, TaskId
from rig.suites.trace.predicates import Predicate
from rig.suites.trace.references import Tools, verify_call
from rig.suites.trace.task import opening_of
from rig.suites.trace.template import Template
from rig.suites.trace.values import Operators, as_text, as_written

_OPERATORS = {"exact": "$strict", "keywords": "$keywords"}


class _Open(Written):
    """Sets add notes of their own. Only in a spec could an unknown key loosen a check."""

    model_config = ConfigDict(extra="ignore")


class _Call(_Open):
    name: str
    arguments: Json | JsonText[Json] = {}

    @model_validator(mode="before")
    @classmethod
    def _unwrap(cls, call: object) -> object:
        return call.get("function", call) if isinstance(call, dict) else call


class _Message(_Open):
    role: Literal["system", "user", "assistant", "tool"]
    content: Any = None
    tool_calls: list[_Call] | None = None

    @property
    def text(self) -> str:
        return "" if self.content is None else as_text(self.content)


class _Argument(Written):
    type: Literal["exact", "keywords"]
    value: Any


class _Spec(Written):
    tool: str
    args: dict[str, _Argument] = {}
    alternatives: "list[_Spec]" = []


class _Task(_Open):
    task_id: TaskId
    scenario_id: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    messages: list[_Message]
    expected: _Spec | None = None
    expected_alternatives: list[_Spec] | None = None
    expected_parallel: list[_Spec] | None = Field(None, max_length=100)


class _File(_Open):
    tasks: list[_Task] = Field(max_length=MAX_TASKS)


def is_public(document: object) -> bool:
    tasks = document.get("tasks") if isinstance(document, dict) else None
    return isinstance(tasks, list) and any(isinstance(task, dict) and "task_id" in task for task in tasks)


def translate(document: object, tools: Tools) -> Iterator[tuple[Place, Template]]:
    for index, task in enumerate(parse(_File, with_sorted_keys(document)).tasks):
        place, history = ("tasks", index), ("tasks", index, "messages")
        system = [message.text for message in task.messages if message.role == "system"]
        lines = [_line(message, (*history, at)) for at, message in enumerate(task.messages)]
        opening_of(lines, [], history)  # to name any fault by its place in the file
        groups = {"chain": task.scenario_id} if task.scenario_id else {}
        body = {
            "system": "\n\n".join(system),
            "messages": [as_written(line) for line in _one_call_a_turn([line for line in lines if line])],
            "checks": [as_written(_check(task, tools, place))],
        }
        yield place, Template(task.task_id, dict(tools), 1, groups, body).validated(place)


def _one_call_a_turn(lines: list[Line]) -> Iterator[Line]:
    """Some chat templates refuse a turn of several calls, and others drop all but the first."""
    waiting: list[Any] = []
    for line in lines:
        if isinstance(parts := line.agent, list):
            first = next((at for at, part in enumerate(parts) if isinstance(part, dict)), len(parts))
            waiting = parts[first + 1 :]
            yield Line(agent=parts[: first + 1])
        else:
            yield line
            if waiting:
                yield Line(agent=waiting.pop(0))


def _line(message: _Message, place: Place) -> Line | None:
    if message.role == "system":
        return None
    if message.role == "tool":
        return Line(tool=message.text)
    parts: list[str | dict[str, Json]] = [message.text] if message.text.strip() else []
    if message.role == "assistant":
        parts += [{call.name: call.arguments} for call in message.tool_calls or []]
    if not parts:
        raise Flaw((*place, "content"), "it is blank. Write what is said, or remove the message.")
    return Line(agent=parts) if message.role == "assistant" else Line(user=message.text)


def _check(task: _Task, tools: Tools, place: Place) -> Predicate:
    if task.expected and not task.expected_parallel:
        options = _options(task.expected, tools, (*place, "expected"))
        for index, other in enumerate(task.expected_alternatives or []):
            options += _options(other, tools, (*place, "expected_alternatives", index))
        return Predicate(calls=[*options])
    if task.expected or not task.expected_parallel:
        raise Flaw((*place, "expected"), "give either expected or expected_parallel.")
    if task.expected_alternatives:
        raise Flaw((*place, "expected_alternatives"), "with expected_parallel, give each spec its own alternatives.")
    specs = enumerate(task.expected_parallel)
    return Predicate(
        parallel_in_one_turn=[[*_options(spec, tools, (*place, "expected_parallel", at))] for at, spec in specs]
    )


def _options(spec: _Spec, tools: Tools, place: Place) -> list[dict[str, Any]]:
    wanted = {}
    for name, argument in spec.args.items():
        try:
            wanted[name] = parse(Operators, {_OPERATORS[argument.type]: argument.value})
        except Flaw:
            raise Flaw((*place, "args", name, "value"), 'write keywords like ["roof", ["tile", "slate"]].') from None
    verify_call(spec.tool, wanted, tools, place)
    others = [_options(other, tools, (*place, "alternatives", at)) for at, other in enumerate(spec.alternatives)]
    return [{spec.tool: wanted}, *(option for options in others for option in options)]
