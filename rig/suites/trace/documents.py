"""Reading a JSON file that a person wrote, and saying exactly where it is wrong."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter, ValidationError, model_validator
from pydantic_core import ErrorDetails

from rig.schema.errors import BadInput, choices
from rig.schema.record import Json, Record
from rig.system.files import read_text

MAX_BYTES = 8 * 2**20
MAX_DEPTH = 32

Place = tuple[str | int, ...]
Parsed = TypeVar("Parsed")

_TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels. Flatten it."
_REPEATED = object()
_IN_JSON_TERMS = {
    "missing": "it is missing. Add it.",
    "model_type": "it should be an object, in { }.",
    "dict_type": "it should be an object, in { }.",
    "list_type": "it should be a list, in [ ].",
    "string_type": "it should be text, in quotes.",
}


class Flaw(Exception):
    """Something wrong at a place in a document. `reading` adds the file and the task."""

    def __init__(self, place: Place, message: str) -> None:
        self.place, self.message = place, message


class Written(Record):
    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: object) -> object:
        if isinstance(data, dict) and cls.model_config["extra"] == "forbid":
            known = _keys(cls)
            for key in data:
                if key not in known:
                    raise ValueError(f"unknown key '{key}'. {choices(key, known)}")
        return data


@cache
def _keys(kind: type[Written]) -> list[str]:
    return [field.alias or name for name, field in kind.model_fields.items()]


@contextmanager
def reading(path: Path) -> Iterator[Any]:
    """The file's JSON. A Flaw raised while it is in use becomes a BadInput."""
    try:
        document = json.loads(read_text(path, MAX_BYTES), object_pairs_hook=_object)
    except ValueError as error:
        hint = 'JSON needs "straight quotes", and allows no comments or trailing commas.'
        raise BadInput(f"{path} is not valid JSON: {error}. {hint}") from None
    except RecursionError:
        raise BadInput(f"{path}: {_TOO_DEEP}") from None
    try:
        _inspect(document, ())
        yield document
    except Flaw as flaw:
        raise BadInput(f"{', '.join([str(path), *_locate(document, flaw.place)])}: {flaw.message}") from None


def _object(pairs: list[tuple[str, Any]]) -> Json:
    merged: Json = {}
    for key, value in pairs:
        merged[key] = _REPEATED if key in merged else value
    return merged


def with_sorted_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: with_sorted_keys(value[key]) for key in sorted(value)}
    return [with_sorted_keys(inner) for inner in value] if isinstance(value, list) else value


def _inspect(value: object, place: Place) -> None:
    if len(place) > MAX_DEPTH:
        raise Flaw(place[:4], _TOO_DEEP)
    if value is _REPEATED:
        raise Flaw(place, "this key appears twice. Keep one.")
    if isinstance(value, float) and not math.isfinite(value):
        raise Flaw(place, "it is not a finite number. Write it as text.")
    if isinstance(value, str) and value.encode(errors="replace").decode() != value:
        raise Flaw(place, "it holds half of a Unicode surrogate pair. Write the whole character.")
    if isinstance(value, dict):
        for key, inner in value.items():
            _inspect(key, place)
            _inspect(inner, (*place, key))
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            _inspect(inner, (*place, index))


def _locate(document: Any, place: Place) -> Iterator[str]:
    task, unnamed = document, ""
    if len(place) > 1 and place[0] == "tasks" and isinstance(place[1], int):
        task, unnamed, place = document["tasks"][place[1]], f"task number {place[1] + 1}", place[2:]
    name = task.get("id", task.get("task_id")) if isinstance(task, dict) else None
    if label := f"task '{name}'" if isinstance(name, str | int) else unnamed:
        yield label
    if place:
        yield f"field {field_name(place)}"


def field_name(place: Place) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in place).removeprefix(".")


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def parse(kind: type[Parsed], document: object, within: Place = ()) -> Parsed:
    try:
        return cast(Parsed, _adapter(cast(Any, kind)).validate_python(document))
    except ValidationError as error:
        found = [(_place_of(problem, document), problem) for problem in error.errors()]
    # A value with several allowed shapes fails once for each. The one that got furthest is the one that was meant.
    place, problem = found[0]
    for other_place, other in found:
        further = len(other_place) > len(place) or problem["type"].endswith("_type")
        if other_place[: len(place)] == place and further:
            place, problem = other_place, other
    message = _IN_JSON_TERMS.get(problem["type"]) or problem["msg"].removeprefix("Value error, ")
    raise Flaw((*within, *place), message.replace(" after validation", "").removesuffix(".") + ".")


def _place_of(problem: ErrorDetails, value: Any) -> Place:
    """The problem's location, without the names that pydantic gives to the members of a union."""
    place: list[str | int] = []
    key: Any
    for key in problem["loc"]:
        if (isinstance(value, dict) and key in value) or (isinstance(value, list) and isinstance(key, int)):
            place.append(key)
            value = value[key]
    return (*place, problem["loc"][-1]) if problem["type"] == "missing" else tuple(place)
