"""Events as the lines of a journal, and back."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from rig.schema.errors import RigError
from rig.schema.events import Event, MessageEvent, ModelCallEvent

_SEQ, _NUMBERS = b'"seq":', re.compile(rb"\s*\[(\d{1,12}),\s*(\d{1,12})\]")
# Where an event begins inside a damaged line. The verdicts within a `regraded` event are not such places.
_EVENT_START = re.compile(rb'(?<!"verdicts":\[)(?<!\},)(?=\{"(?:at|event)":)')
_UNKNOWN_VALUES = ("enum", "literal_error")


class Seq(NamedTuple):
    """How many lines came before one, which shows when any has gone. The first release wrote none."""

    journal: int
    episode: int


class Line(NamedTuple):
    event: Event
    seq: Seq | None


class NewerRig(RigError):
    def __init__(self, path: object, unknown: str) -> None:
        super().__init__(
            f"{path} is from a newer rig: this one does not know {unknown}. Upgrade rig to open it. Nothing in it was"
            " changed."
        )


@cache
def _events() -> TypeAdapter[Event]:
    return TypeAdapter(Event)


def encode(event: Event, seq: Seq) -> bytes:
    text = event.model_dump_json(exclude_none=isinstance(event, MessageEvent | ModelCallEvent)).encode()
    return b"%s,%s[%d,%d]}" % (text[:-1], _SEQ, *seq)


def decode(text: bytes, path: object) -> Iterator[Line | None]:
    """The events of one line, with None for each part that cannot be read. A damaged line may hold whole ones."""
    if line := _line(text, path):
        yield line
    else:
        yield from (_line(part.strip(b"\0\n"), path) for part in _EVENT_START.split(text) if part)


def _line(text: bytes, path: object) -> Line | None:
    head, found, tail = text.rpartition(_SEQ)
    seq = None
    if found and (numbers := _NUMBERS.match(tail)):
        text, seq = head.rstrip(b", ") + tail[numbers.end() :], Seq(int(numbers[1]), int(numbers[2]))
    try:
        return Line(_events().validate_json(text), seq)
    except ValidationError as error:
        refuse_if_newer(error, path)
        return None


def refuse_if_newer(error: ValidationError, path: object) -> None:
    """Damage breaks the JSON or loses a field. A newer rig only adds names: of fields, events or outcomes."""
    names = []
    for problem in error.errors():
        if problem["type"] == "extra_forbidden":
            names.append(problem["loc"][-1])
        elif problem["type"] == "union_tag_invalid":
            names.append(problem["ctx"]["tag"])
        elif problem["type"] in _UNKNOWN_VALUES:
            names.append(problem["input"])
        else:
            return
    if all(re.fullmatch(r"\w{1,60}", str(name), re.ASCII) for name in names):
        raise NewerRig(path, f"'{names[0]}'") from None
