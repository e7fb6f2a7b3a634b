"""The shape of a check. `verdicts` says what each one means."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from rig.suites.trace.calls import Spec, WithArguments
from rig.suites.trace.documents import Written
from rig.suites.trace.endings import Asks, Reports
from rig.suites.trace.patterns import Pattern
from rig.suites.trace.values import Keywords

Specs = Annotated[list[Spec], Field(min_length=1, max_length=100)]
_REMOVED = ("says", "claims_success", "admits_failure")


class Count(Written):
    of: Spec = "*"
    min: NonNegativeInt = 0
    max: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _can_fail_and_pass(self) -> Self:
        if (self.max is None and not self.min) or (self.max is not None and self.max < self.min):
            raise ValueError("give min, max or both, with min no greater than max")
        return self


class Origin(Written):
    tool: str
    arg: str
    source: Literal["user", "results", "anywhere"] = "anywhere"


class Predicate(Written):
    """Exactly one condition on the trace, and perhaps a name for it."""

    name: str | None = None
    calls: Spec | None = None
    succeeds: Spec | None = None
    never_calls: Spec | None = None
    only_calls: Spec | None = None
    no_calls: Literal[True] | None = None
    call_count: Count | None = None
    arg_equals: WithArguments | None = None
    arg_from: Origin | None = None
    calls_each: Specs | None = None
    parallel_in_one_turn: Specs | None = None
    order: Annotated[Specs, Field(min_length=2)] | None = None
    reports: Reports | None = None
    asks: Asks | None = None
    mentions: Keywords | None = None
    final_matches: Pattern | None = None
    all: "list[Predicate] | None" = Field(None, min_length=1)
    any: "list[Predicate] | None" = Field(None, min_length=1)
    negated: "Predicate | None" = Field(None, alias="not")

    @model_validator(mode="before")
    @classmethod
    def _not_removed(cls, data: object) -> object:
        for key in _REMOVED:
            if isinstance(data, dict) and key in data:
                raise ValueError(
                    f'{key} was removed, because its rules misread many messages. Add "report" to the task\'s tools and'
                    ' check that call, like {"reports": {"outcome": "not_done", "ids": ["B-52"]}}. For literal words,'
                    " use mentions"
                )
        return data

    def _conditions(self) -> list[tuple[str, Any]]:
        given = ((key, getattr(self, key)) for key in self.model_fields_set - {"name"})
        return [("not" if key == "negated" else key, body) for key, body in given if body is not None]

    @model_validator(mode="after")
    def _one_condition(self) -> Self:
        if len(self._conditions()) != 1:
            raise ValueError('a check holds exactly one condition, like {"calls": "search"}. Give each its own check')
        return self

    @property
    def condition(self) -> tuple[str, Any]:
        return self._conditions()[0]
