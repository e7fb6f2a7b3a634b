"""Errors that reach the user as one message, without a traceback."""

import difflib
from collections.abc import Iterable


class RigError(Exception):
    """The work could not be done. The message names the cause and the remedy."""

    exit_status = 1


class BadInput(RigError):
    """Something that the user typed or wrote is wrong."""

    exit_status = 2


def choices(wanted: str, known: Iterable[str], most: int = 24) -> str:
    """A sentence that points from a wrong name to the right ones."""
    names = list(known)
    listed = ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
    close = difflib.get_close_matches(wanted, names, n=1, cutoff=0.7)
    guess = f"Did you mean '{close[0]}'? " if close else ""
    return f"{guess}Choose from: {listed}." if names else "There are none."
