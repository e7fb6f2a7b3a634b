"""A task's reference calls, each beside the call of the conversation that comes nearest to it."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any, Literal

from pydantic_core import from_json

from rig.schema.chat import Message, ToolCall
from rig.schema.record import Json

Status = Literal["matched", "differs", "missing", "extra", "refused"]


@dataclass(frozen=True, eq=False)
class MadeCall:
    call: ToolCall
    by: str
    message: int
    index: int  # among that message's calls
    result: Message | None

    @property
    def place(self) -> tuple[int, int]:
        return self.message, self.index

    @property
    def is_refused(self) -> bool:
        return bool(self.result and self.result.is_error)

    @cached_property
    def arguments(self) -> Json:
        return arguments_of(self.call)


@dataclass(frozen=True, eq=False)
class Row:
    reference: ToolCall | None
    made: MadeCall | None
    is_write: bool | None
    differing: tuple[str, ...] = ()
    reordered: tuple[str, ...] = ()  # lists of plain values that differ only in order, which most tools ignore

    @property
    def call(self) -> ToolCall:
        call = self.reference or (self.made and self.made.call)
        assert call
        return call

    @property
    def status(self) -> Status:
        if self.made is None:
            return "missing"
        if self.made.is_refused:
            return "refused"
        return "extra" if self.reference is None else "differs" if self.differing else "matched"


def made_calls(conversation: Sequence[Message]) -> Iterator[MadeCall]:
    for place, message in enumerate(conversation):
        calls = message.tool_calls
        results = list(takewhile(lambda each: each.speaker == "tool", conversation[place + 1 : place + 1 + len(calls)]))
        by_id = {result.answers: result for result in results}
        has_ids = len({call.id for call in calls}) == len(calls) and by_id.keys() <= {call.id for call in calls}
        for index, call in enumerate(calls):  # a server may give two calls one id
            result = by_id.get(call.id) if has_ids else results[index] if index < len(results) else None
            yield MadeCall(call, message.speaker, place, index, result)


def arguments_of(call: ToolCall) -> Json:
    return {name: _value(argument) for name, argument in (call.parsed() or {}).items()}


def _value(argument: Any) -> Any:
    """Banking passes a tool's arguments as JSON inside a string."""
    with suppress(ValueError):
        return from_json(argument) if isinstance(argument, str) and argument.lstrip().startswith("{") else argument
    return argument


def subject(arguments: Json) -> str | None:
    """The argument that names the record acted on. tau2's tools take it first, though a model may not write it so."""
    ids = (name for name in arguments if name.endswith("_id") and "payment" not in name)
    return next(ids, next(iter(arguments), None))


def paired(solution: Sequence[ToolCall], made: Sequence[MadeCall], writes: Collection[str] | None) -> list[Row]:
    """In the order of the conversation. Reads that the reference lacks are left out, as are calls that never ran."""
    made = [each for each in made if each.result]
    candidates = [
        (cost, at, row)
        for at, reference in enumerate(solution)
        for cost, row in _candidates(reference, made, _is_write(reference, writes))
    ]
    chosen: dict[int, Row] = {}
    taken: set[MadeCall | None] = set()
    for _, at, row in sorted(candidates, key=lambda each: each[:2]):
        if at not in chosen and row.made not in taken:
            chosen[at] = row
            taken.add(row.made)
    placed, latest = [], (-1, 0)
    for at, reference in enumerate(solution):
        row = chosen.get(at) or Row(reference, None, _is_write(reference, writes))
        latest = max(latest, row.made.place) if row.made else latest
        placed.append((row.made.place if row.made else latest, row))  # a missing call follows those before it
    placed += [(each.place, Row(None, each, _is_write(each.call, writes))) for each in _unpaired(made, taken, writes)]
    return [row for _, row in sorted(placed, key=lambda each: each[0])]


def _is_write(call: ToolCall, writes: Collection[str] | None) -> bool | None:
    return None if writes is None else call.name in writes


def _candidates(
    reference: ToolCall, made: Sequence[MadeCall], is_write: bool | None
) -> Iterator[tuple[tuple[int, ...], Row]]:
    """Each call that could stand for the reference's, with a cost that is lowest for the likeliest."""
    wanted, same_tool = arguments_of(reference), [each for each in made if each.call.name == reference.name]
    key = subject(wanted) or ""
    acted_on = [each.arguments.get(key) for each in same_tool if not each.is_refused]
    for each in same_tool:
        unlike = [name for name, value in wanted.items() if not agrees(value, each.arguments.get(name))]
        reordered = tuple(name for name in unlike if _is_unordered_match(wanted[name], each.arguments.get(name)))
        differing = tuple(name for name in unlike if name not in reordered)
        if is_write is False and differing and len(differing) == len(wanted):
            continue  # a look at another record
        if each.is_refused and key in differing and each.arguments.get(key) in acted_on:
            continue  # an attempt at another record, which then worked
        is_exact = not differing and not each.is_refused
        # Of equal calls the first counts. Of inexact ones the last does, since it left the record as it is.
        cost = (not is_exact, key in differing, each.is_refused, len(differing), each.message * (1 if is_exact else -1))
        yield cost, Row(reference, each, is_write, differing, reordered)


def _unpaired(
    made: Sequence[MadeCall], taken: Collection[MadeCall | None], writes: Collection[str] | None
) -> Iterator[MadeCall]:
    """A loop's repeats are listed once, unless each of them wrote."""
    seen = {(each.call.canonical(), True) for each in taken if each and each.is_refused}
    for each in made:
        if each not in taken and (is_write := _is_write(each.call, writes)) is not False:
            key = each.call.canonical(), each.is_refused
            if key not in seen or (is_write and not each.is_refused):
                yield each
            seen.add(key)


def agrees(wanted: Any, given: Any) -> bool:
    """tau2's tools drop the fields that they do not know, such as a price beside a flight's number and date."""
    if isinstance(wanted, dict) and isinstance(given, dict):
        return all(agrees(value, given.get(name)) for name, value in wanted.items())
    if isinstance(wanted, list) and isinstance(given, list):
        return len(wanted) == len(given) and all(map(agrees, wanted, given))
    return bool(wanted == given)


def _is_unordered_match(wanted: Any, given: Any) -> bool:
    if not isinstance(wanted, list) or not isinstance(given, list) or any(isinstance(each, dict) for each in wanted):
        return False
    return sorted(map(json.dumps, wanted)) == sorted(map(json.dumps, given))
