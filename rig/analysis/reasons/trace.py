"""Why a trace-graded episode failed, from the checks that its grade holds."""

import re
from collections.abc import Sequence

from rig.analysis.reasons.causes import WIDTH, Cause, cut, line
from rig.schema.chat import Message
from rig.schema.episode import Check

_FIRST_SENTENCE = re.compile(r'(?:"(?:\\.|[^"\\])*"|[^"])*?\.(?= [A-Z]|$)')
_SHORT_NAME = 45
_SAYS_WHAT_WAS_WANTED = re.compile(r", (where the check has|but should not have named|but did not name|lacking) ")


def problem(check: Check) -> str:
    return f"{_named(check)} {check.detail}".rstrip()


def cause(failed: Sequence[Check], conversation: Sequence[Message]) -> Cause:
    """The check that was broken first leads. Grades of the first release hold no places, and so mark nothing."""
    placed = [check for check in failed if check.message is not None and check.message < len(conversation)]
    if not placed:
        return Cause(_reason(failed[0]))
    first = min(placed, key=lambda check: (check.message, check.call is None, check.call))
    return Cause(_reason(first), "broken check", first.message, first.call)


def _named(check: Check) -> str:
    return f"Failed check: {check.name.rstrip('.')}."


def _reason(check: Check) -> str:
    sentence = _FIRST_SENTENCE.match(check.detail)
    did, named = re.sub(r"^It\b", "The agent", sentence[0] if sentence else check.detail), _named(check)
    if _SAYS_WHAT_WAS_WANTED.search(did):
        return line(did, named)
    did = cut(did, WIDTH - 1 - min(len(named), _SHORT_NAME))
    return f"{did} {cut(named, WIDTH - 1 - len(did))}".strip()
