"""The calls that an agent made, and the specs by which a check picks some of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple, TypeVar

from pydantic import AfterValidator, Field
from typing_extensions import TypeAliasType

from rig.schema.record import Json
from rig.suites.trace.values import Matcher, matches

ANY_TOOL = "*"
Arguments = TypeVar("Arguments")


def one_tool(call: dict[str, Arguments]) -> dict[str, Arguments]:
    if len(call) != 1:
        raise ValueError('write one call as {"TOOL": {"ARGUMENT": value}}, and several as a list')
    return call


ONE_KEY = Field(json_schema_extra={"minProperties": 1, "maxProperties": 1})
WithArguments = Annotated[dict[str, dict[str, Matcher]], AfterValidator(one_tool), ONE_KEY]
# A tool's name, a tool with matchers for some arguments, or a list of alternatives.
Spec = TypeAliasType("Spec", str | WithArguments | Annotated[list[str | WithArguments], Field(min_length=1)])


class Position(NamedTuple):
    """Of a message in the conversation, and of a call in that message."""

    message: int
    call: int | None = None


@dataclass(frozen=True)
class Made:
    tool: str
    arguments: Json
    turn: int
    position: Position
    results_seen: int  # how many tool results the agent had when it made this call
    rejected: bool  # an unknown tool or a missing argument, so nothing ran
    failed: bool
    is_ending: bool = False  # a report or a question, in a task that offers the built-in report


@dataclass(frozen=True)
class Trace:
    attempts: list[Made]
    final: str  # the last turn's text, and its question to the user
    told: list[str]  # the system prompt and the user's messages
    results: list[str]
    last_turn: list[Made]
    final_position: Position
    is_one_reply: bool
    accepted: list[Spec]  # the calls that some check asks for or allows

    @property
    def calls(self) -> list[Made]:
        return [call for call in self.attempts if not call.rejected]

    @property
    def work(self) -> list[Made]:
        return [call for call in self.attempts if not call.is_ending]

    @property
    def ending(self) -> Made | None:
        """The report or question, if it was made alone."""
        return self.last_turn[0] if len(self.last_turn) == 1 and self.last_turn[0].is_ending else None


def alternatives(spec: Spec) -> list[tuple[str, dict[str, Matcher]]]:
    listed = spec if isinstance(spec, list) else [spec]
    return [(each, {}) if isinstance(each, str) else next(iter(each.items())) for each in listed]


def fits(spec: Spec, call: Made) -> bool:
    names = (call.tool,) if call.is_ending else (call.tool, ANY_TOOL)
    return any(tool in names and matches(wanted, call.arguments) for tool, wanted in alternatives(spec))


def fitting(spec: Spec, calls: Sequence[Made]) -> list[Made]:
    return [call for call in calls if fits(spec, call)]
