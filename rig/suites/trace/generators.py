"""The shape of each way to draw a value. `drawing` says what they mean."""

from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, Field, model_validator

from rig.suites.trace.documents import Written
from rig.suites.trace.expressions import MAX_NUMBER
from rig.suites.trace.functions import MAX_SEPARATOR

MAX_VARIABLES = 200
MAX_ITEMS = 10_000
MAX_TOKENS = 200_000

End = TypeVar("End", int, Decimal, date)


def _rising(ends: list[End]) -> list[End]:
    if len(ends) != 2 or ends[0] > ends[1]:
        raise ValueError("give [least, most]")
    return ends


def _few_places(amount: Decimal) -> Decimal:
    if amount.adjusted() < -6:
        raise ValueError("it is too fine. Give at most 6 decimal places")
    return amount


Name = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Variables = Annotated[dict[Name, Any], Field(max_length=MAX_VARIABLES)]
_Bounded = Field(ge=-MAX_NUMBER, le=MAX_NUMBER)


class Id(Written):
    pattern: str = Field(alias="$id", max_length=200)


class LookAlike(Written):
    original: str = Field(alias="$like", max_length=1000)


class InventedName(Written):
    kind: Literal["person", "full", "first", "last", "company", "place"] = Field(alias="$name")


class Pooled(Written):
    distinct: str | None = None  # values that share this label differ


class Integer(Pooled):
    ends: Annotated[list[Annotated[int, _Bounded]], AfterValidator(_rising)] = Field(alias="$int")
    step: int = Field(1, ge=1)


class Amount(Pooled):
    ends: Annotated[list[Annotated[Decimal, _Bounded, AfterValidator(_few_places)]], AfterValidator(_rising)] = Field(
        alias="$amount"
    )
    step: Decimal = Field(Decimal("0.01"), ge=Decimal("0.000001"), le=MAX_NUMBER)


class Day(Pooled):
    ends: Annotated[list[date], AfterValidator(_rising)] = Field(alias="$date")
    step: int = Field(1, ge=1)


class Choice(Pooled):
    options: list[Any] = Field(alias="$choice", min_length=1)


class Shuffle(Written):
    items: list[Any] = Field(alias="$shuffle")
    count: int | None = Field(None, ge=0)


class Sized(Written):
    count: int | None = Field(None, ge=0, le=MAX_ITEMS)
    tokens: int | None = Field(None, ge=1, le=MAX_TOKENS)
    insert: list[Any] = []
    at: Annotated[list[Annotated[Decimal, Field(ge=0, le=1)]], AfterValidator(_rising)] = [Decimal(0), Decimal(1)]
    join: str | None = Field(None, max_length=MAX_SEPARATOR)

    @model_validator(mode="after")
    def _one_size(self) -> Self:
        if (self.count is None) == (self.tokens is None):
            raise ValueError("give either count or tokens")
        return self


class Items(Sized):
    item: Any = Field(alias="$list")
    local: Variables = Field({}, alias="with")


class Filler(Sized):
    style: Literal["notes", "log"] = Field(alias="$filler")


class Each(Written):
    items: list[Any] = Field(alias="$each")
    name: Name = Field(alias="as")
    give: Any


GENERATORS: dict[str, type[Written]] = {
    "$id": Id,
    "$like": LookAlike,
    "$name": InventedName,
    "$int": Integer,
    "$amount": Amount,
    "$date": Day,
    "$choice": Choice,
    "$shuffle": Shuffle,
    "$list": Items,
    "$filler": Filler,
}
