"""Matchers: what a task may demand of an argument's value."""

import json
import re
from decimal import Decimal
from typing import Annotated, Any, Self, Union

from pydantic import Discriminator, Field, Tag, model_validator
from typing_extensions import TypeAliasType

from rig.suites.trace.documents import Written
from rig.suites.trace.matching import unmatched
from rig.suites.trace.patterns import Pattern, found

Word = Annotated[str, Field(pattern=r"\S", coerce_numbers_to_str=True)]
Words = Annotated[list[Word], Field(min_length=1)]
# Every entry is needed. An inner list means any one of its words.
Keywords = Annotated[list[Word | Words], Field(min_length=1)]

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,4})?", re.ASCII)


class Operators(Written):
    """Conditions on one value. All that are given must hold."""

    exact: Any = Field(None, alias="$exact")
    strict: Any = Field(None, alias="$strict")
    keywords: Keywords | None = Field(None, alias="$keywords")
    pattern: Pattern | None = Field(None, alias="$pattern")
    least: float | None = Field(None, alias="$min")
    most: float | None = Field(None, alias="$max")
    includes: "list[Matcher] | None" = Field(None, alias="$includes", min_length=1)
    any_of: "list[Matcher] | None" = Field(None, alias="$any", min_length=1)
    negated: "Matcher" = Field(None, alias="$not")

    @model_validator(mode="after")
    def _no_null_conditions(self) -> Self:
        if any(getattr(self, name) is None for name in self.model_fields_set - {"exact", "strict", "negated"}):
            raise ValueError("only $exact, $strict and $not take null. Give the operator a value")
        return self

    def accept(self, value: Any) -> bool:
        stated, amount = self.model_fields_set, number(value)
        text = "" if value is None else as_text(value)
        return (
            ("exact" not in stated or same(self.exact, value))
            and ("strict" not in stated or strictly_same(self.strict, value))
            and all(any(word.casefold() in text.casefold() for word in words) for words in groups(self.keywords or []))
            and (self.pattern is None or (value is not None and found(self.pattern, text)))
            and (self.least is None or (amount is not None and float(amount) >= self.least))
            and (self.most is None or (amount is not None and float(amount) <= self.most))
            and (not self.includes or (isinstance(value, list) and not unmatched(self.includes, value, matches)))
            and (not self.any_of or any(matches(option, value) for option in self.any_of))
            and ("negated" not in stated or not matches(self.negated, value))
        )


def _shape(value: object) -> str:
    if isinstance(value, Operators) or (isinstance(value, dict) and any(key.startswith("$") for key in value)):
        return "<operators>"
    return "<object>" if isinstance(value, dict) else "<list>" if isinstance(value, list) else "<plain>"


Matcher = TypeAliasType(
    "Matcher",
    Annotated[
        Union[  # noqa: UP007
            Annotated[Operators, Tag("<operators>")],
            Annotated["dict[str, Matcher]", Tag("<object>")],
            Annotated["list[Matcher]", Tag("<list>")],
            Annotated[str | bool | int | float | None, Tag("<plain>")],
        ],
        Discriminator(_shape),
    ],
)


def matches(matcher: Matcher, value: Any) -> bool:
    """An absent value is None."""
    if isinstance(matcher, Operators):
        return matcher.accept(value)
    if isinstance(matcher, dict):
        fields = {} if value is None else value
        return isinstance(fields, dict) and all(matches(inner, fields.get(key)) for key, inner in matcher.items())
    if isinstance(matcher, list):
        return isinstance(value, list) and len(value) == len(matcher) and not unmatched(matcher, value, matches)
    return same(matcher, value)


def same(first: Any, second: Any) -> bool:
    """Equal but for case, outer spaces, the order of lists, and how a number is written."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(same(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and not unmatched(first, second, same)
    if any(each is None or isinstance(each, dict | list) for each in (first, second)):
        return first is second
    # Two texts stay texts: "007" and "7" are different ids.
    if not (isinstance(first, str) and isinstance(second, str)) and number(first) is not None:
        return number(first) == number(second)
    return _folded(first) == _folded(second)


def strictly_same(first: Any, second: Any) -> bool:
    """Equal but for the case of texts and keys, and the order of lists. Only two numbers are compared by value."""
    if isinstance(first, dict) and isinstance(second, dict):
        return len(first) == len(second) and not unmatched([*first.items()], [*second.items()], _same_field)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and not unmatched(first, second, strictly_same)
    if any(each is None or isinstance(each, dict | list) for each in (first, second)):
        return first is second
    if {type(first), type(second)} <= {int, float}:
        return bool(first == second)
    return as_text(first).casefold() == as_text(second).casefold()


def _same_field(first: tuple[str, Any], second: tuple[str, Any]) -> bool:
    return first[0].casefold() == second[0].casefold() and strictly_same(first[1], second[1])


def number(value: Any) -> Decimal | None:
    text = _folded(value)
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def _folded(value: Any) -> str:
    return as_text(value).strip().casefold()


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def groups(keywords: Keywords) -> list[list[str]]:
    return [[entry] if isinstance(entry, str) else entry for entry in keywords]


def leaves(value: Any) -> list[Any]:
    if isinstance(value, dict | list):
        return [leaf for inner in (value.values() if isinstance(value, dict) else value) for leaf in leaves(inner)]
    return [] if value is None else [value]


def as_written(model: Written) -> Any:
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True)


def shown(value: Any, width: int = 160) -> str:
    """A value as JSON, cut to fit in a sentence."""
    if isinstance(value, str):
        return json.dumps(value if len(value) <= width else f"{value[: width - 3]}...", ensure_ascii=False)
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= width else f"{text[: width - 3]}..."
