"""Events as the lines of a journal, and back.

A line ends with `"seq":[its place in the journal, its place in its episode, a checksum]`. The first release wrote none.
"""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cache, reduce
from operator import getitem, ne
from typing import NamedTuple
from zlib import crc32

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from rig.schema.errors import RigError
from rig.schema.events import Event, MessageEvent, ModelCallEvent
from rig.schema.record import Json

_SEQ, _NUMBERS = b'"seq":', re.compile(rb"\s*\[(\d{1,12}),\s*(\d{1,12})(?:,\s*(\d{1,12}))?\]")
# Where an event begins inside a damaged line, or ends before zeros. The verdicts within a `regraded` event begin none.
_EVENT_EDGE = re.compile(rb'(?<!"verdicts":\[)(?<!\},)(?=\{"(?:at|event)":)|(?<=\})(?=\0)')
_STEP = re.compile(rb'\{"at":[^,]+,"task":"[^"]*","trial":\d+,"event":"(?:called|noted)"')
_UNKNOWN_VALUES = ("enum", "literal_error")


class Seq(NamedTuple):
    """How many lines came before one, which shows when any has gone."""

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
    return (head := _head(text, seq)) + _ending(head, seq.journal)


def _head(event: bytes, seq: Seq) -> bytes:
    return b"%s,%s[%d,%d" % (event[:-1], _SEQ, *seq)


def _ending(head: bytes, place: int) -> bytes:
    """The CRC starts from the line's place, so that one check shows both that it is whole and that none is missing."""
    return b",%d]}" % crc32(head, place)


def without_steps(texts: Iterable[bytes]) -> list[Event] | None:
    """All but the calls and messages, which are not even decoded. None unless checksums show every line to be there."""
    events = []
    for place, text in enumerate(texts):
        if not text.startswith(_ending(head := text[: text.rfind(b",")], place), len(head)):
            return None
        if not _STEP.match(text):
            try:
                events.append(_events().validate_json(head.rpartition(b"," + _SEQ)[0] + b"}"))
            except ValidationError:
                return None
    return events


def decode(text: bytes, path: object) -> Iterator[Line | None]:
    """The events of one line, with None for each part that cannot be read. A damaged line may hold whole ones."""
    if line := _line(text, path):
        yield line
    else:
        yield from (_line(part.strip(b"\0\n"), path) for part in _EVENT_EDGE.split(text) if part)


def _line(text: bytes, path: object) -> Line | None:
    head, found, tail = text.rpartition(_SEQ)
    seq, checksum, is_intact = None, None, False
    if found and (numbers := _NUMBERS.match(tail)):
        seq, checksum = Seq(int(numbers[1]), int(numbers[2])), numbers[3]
        is_intact = bool(checksum) and int(checksum) == crc32(text[: len(head + found) + numbers.end(2)], seq.journal)
        text = head.rstrip(b", ") + tail[numbers.end() :]
    try:
        event = _events().validate_json(text)
    except ValidationError as error:
        if is_intact:
            is_newer = True
        elif seq and checksum:
            is_newer = _only_adds_fields(text, error, seq, int(checksum))
        else:
            is_newer = not any(map(_is_misspelt, _unknown_names(error)))
        if is_newer:
            refuse_if_newer(error, path)
        return None
    is_damaged = not is_intact and seq and checksum and not _has_checksum(json.loads(text), seq, int(checksum))
    return None if is_damaged else Line(event, seq)


def _has_checksum(fields: Json, seq: Seq, checksum: int) -> bool:
    """Whether these are the fields that were written, however their line has been laid out since."""
    return crc32(_head(to_json(fields), seq), seq.journal) == checksum


def _only_adds_fields(text: bytes, error: ValidationError, seq: Seq, checksum: int) -> bool:
    if any(problem["type"] != "extra_forbidden" for problem in error.errors()):
        return False
    fields = json.loads(text)
    for problem in error.errors():
        _, *parents, name = problem["loc"]  # it begins with the kind of event
        reduce(getitem, parents, fields).pop(name, None)
    return _has_checksum(fields, seq, checksum)


@cache
def _known_names() -> set[str]:
    return {"seq", *re.findall(r'"([a-z_0-9]+)"', json.dumps(_events().json_schema()))}


def _is_misspelt(name: str) -> bool:
    """One letter away from a known name. Without a checksum, that is all that tells damage from a newer rig."""
    is_near = (len(known) == len(name) and sum(map(ne, known, name)) == 1 for known in _known_names())
    return name == "seq" or any(is_near)  # that field is left over only when its numbers are broken


def _unknown_names(error: ValidationError) -> list[str]:
    """Of fields, events or outcomes, which is all that a newer rig adds. Empty if anything else is wrong."""
    names = []
    for problem in error.errors():
        if problem["type"] == "extra_forbidden":
            names.append(str(problem["loc"][-1]))
        elif problem["type"] == "union_tag_invalid":
            names.append(str(problem["ctx"]["tag"]))
        elif problem["type"] in _UNKNOWN_VALUES:
            names.append(str(problem["input"]))
        else:
            return []
    return names if all(re.fullmatch(r"\w{1,60}", name, re.ASCII) for name in names) else []


def refuse_if_newer(error: ValidationError, path: object) -> None:
    if names := _unknown_names(error):
        raise NewerRig(path, f"'{names[0]}'") from None
