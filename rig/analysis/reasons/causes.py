"""The cause of a failure, as each kind of analysis states it."""

from dataclasses import dataclass
from textwrap import shorten

from rig.analysis.reasons.reference_calls import MadeCall

WIDTH = 140  # of a reason, which is one row of a list


@dataclass(frozen=True)
class Cause:
    reason: str
    kind: str = "end"
    message: int | None = None
    call: int | None = None
    stopped_as_it_confirmed: bool = False

    @classmethod
    def at(cls, made: MadeCall, kind: str, reason: str) -> "Cause":
        return cls(reason, kind, made.message, made.index)


def cut(text: str, width: int = WIDTH) -> str:
    return shorten(text[: 4 * width], width, placeholder="…")


def line(lead: str, *more: str) -> str:
    """The lead, and each further sentence that fits whole."""
    text = cut(lead)
    for sentence in filter(None, more):
        text = longer if len(longer := f"{text} {' '.join(sentence.split())}") <= WIDTH else text
    return text


def speaker(by: str) -> str:
    return "The customer" if by == "user" else "The agent"
