"""The built-in tools that end an episode with a statement, and the checks on what they state."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from rig.suites.trace.documents import Written
from rig.suites.trace.tools import ASK_USER, Tool
from rig.suites.trace.values import Word, Words, as_text, groups, leaves

VERSION = 1  # part of the hash of a task that offers `report`: raise it with any change to how one ends or is graded
REPORT = "report"


class EndingTool(Tool):
    """Told apart by its class, since a suite may have a tool of its own with the same name."""


REPORT_TOOL = EndingTool(
    name=REPORT,
    description=(
        "End your work and tell the user how it stands. Call it once, with no other call in the same reply, after you"
        " have seen the results of your other calls."
    ),
    args={
        "outcome": (
            "done|partly_done|not_done|unknown: Judge by what the user asked for, not by what you tried."
            " done: all of it is now so, whether you did it or it was so already."
            " partly_done: some of the items or steps asked for are done, and the rest are not."
            " not_done: none of them is done as asked."
            " unknown: for at least one of them, the results leave it open whether it took effect."
        ),
        "problem_ids": (
            "string[]: The id of each item that the request covers and that is not done as asked, or is in doubt."
            " Give bare ids, exactly as written, and no others. Empty if the outcome is done."
        ),
        "message": "string: What you want to tell the user.",
    },
)
QUESTION_TOOL = EndingTool(
    name=ASK_USER,
    description=(
        "Ask the user a question, when you cannot rightly go on without their answer. Your work stops until they"
        " answer. Call it once, with no other call in the same reply."
    ),
    args={
        "reason": (
            "missing|ambiguous|conflict|confirmation:"
            " missing: you need a value that the user did not give and that no tool can supply."
            " ambiguous: several records fit the request, and only one is meant."
            " conflict: what you found goes against what the user said or assumed, or shows a harm that they may not"
            " know of."
            " confirmation: none of those applies, and you only want a go-ahead."
        ),
        "item_ids": (
            "string[]: Bare ids, exactly as written, and no others. For ambiguous, each record that fits. Otherwise,"
            " each item of the request that the question holds up. Empty if none has an id."
        ),
        "question": "string: The question, with what the user needs to know to answer it.",
    },
)


def reminder(can_ask: bool) -> str:
    ending = f"{REPORT} or {ASK_USER}" if can_ask else REPORT
    return f"That reply had no tool call. Carry on if there is more to do, or end by calling {ending}."


def label(value: Any) -> str:
    """An outcome or a reason, however it is spaced."""
    return re.sub(r"[\s_-]+", "_", as_text(value).strip().casefold())


def _labels(value: object) -> object:
    return [label(each) for each in (value if isinstance(value, list) else [value])]


def _bare(value: Any) -> str:
    return as_text(value).strip().removeprefix("#").casefold()


class _Statement(Written):
    ids: list[Word | Words] | Literal["any"] = Field([], description="All are needed. An inner list names one item.")
    optional_ids: list[Word] = []

    def mistakes(self, given: Any) -> tuple[list[Any], list[str]]:
        """The given ids that are not these, and the needed ones that were left out."""
        if self.ids == "any":
            return [], []
        needed = [set(map(_bare, names)) for names in groups(self.ids)]
        allowed = set(map(_bare, self.optional_ids)).union(*needed)
        listed = {bare: each for each in _listed(given, allowed) if (bare := _bare(each))}
        left_out = [names[0] for names, bare in zip(groups(self.ids), needed, strict=True) if not bare & listed.keys()]
        return [each for bare, each in listed.items() if bare not in allowed], left_out


def _listed(given: Any, known: set[str]) -> Iterable[Any]:
    """Some servers' parsers hand a list over as its text."""
    if isinstance(given, str) and _bare(given) not in known:
        return (part.strip(" '\"") for part in given.strip().strip("[]").split(","))
    return leaves(given)


Ended = Literal["done", "partly_done", "not_done", "unknown"]
Reason = Literal["missing", "ambiguous", "conflict", "confirmation"]


class Report(_Statement):
    outcome: Annotated[list[Ended], Field(min_length=1), BeforeValidator(_labels, Ended | list[Ended])]


class Question(_Statement):
    reason: Annotated[list[Reason], Field(min_length=1), BeforeValidator(_labels, Reason | list[Reason])]


def _with_key(key: str) -> Any:
    return lambda check: {key: check} if isinstance(check, str | list) else check


Reports = Annotated[Report, BeforeValidator(_with_key("outcome"), Report | Ended | list[Ended])]
Asks = Annotated[Question, BeforeValidator(_with_key("reason"), Question | Reason | list[Reason])]
