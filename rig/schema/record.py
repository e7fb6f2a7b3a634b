"""The base of everything that rig validates or stores."""

import hashlib
import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict

Json = dict[str, Any]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    def pinned(self, first_release: Collection[str], labels: Collection[str] = ()) -> Json:
        """The fields that a series is hashed from. One added later counts only once it leaves its default."""
        defaults = {name: field.default for name, field in type(self).model_fields.items()}
        return {
            name: value
            for name, value in self.model_dump(mode="json", exclude=set(labels)).items()
            if name in first_release or getattr(self, name) != defaults[name]
        }


def digest(value: object) -> str:
    """The SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def flattened(nested: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of a nested mapping, by its dotted key."""
    for key, value in nested.items():
        yield from flattened(value, f"{path}{key}.") if isinstance(value, Mapping) else [(f"{path}{key}", value)]


def nested(dotted: Mapping[str, Any]) -> Json:
    """The reverse of `flattened`, for one level of tables."""
    tables: Json = {}
    for key, value in dotted.items():
        table, _, name = key.partition(".")
        tables[table] = (
            {**(tables[table] if isinstance(tables.get(table), dict) else {}), name: value} if name else value
        )
    return tables


def describe_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    before, after = dict(flattened(old)), dict(flattened(new))
    changed = (key for key in before | after if before.get(key) != after.get(key))
    return "\n".join(f"  {key}: {json.dumps(before.get(key))} -> {json.dumps(after.get(key))}" for key in changed)
