"""Regular expressions from task files, which may neither hang a run nor fill its memory."""

import math
import re
from typing import Annotated

import regex
from pydantic import AfterValidator, Field

from rig.schema.episode import EpisodeOver, Outcome

SECONDS = 1.0
MAX_LENGTH = 1000
MAX_COPIES = 100_000
_FLAGS = regex.IGNORECASE | regex.DOTALL


def _compiles(pattern: str) -> str:
    # Compiling writes a repeated part out once more than its least count, and has no timeout.
    counts = re.findall(r"\{(\d+)|\)\+", re.sub(r"\s", "", pattern))
    if math.prod(int(count or 1) + 1 for count in counts) > MAX_COPIES:
        raise ValueError(f"its repeat counts multiply to more than {MAX_COPIES:,}. Use * in place of some")
    try:
        regex.compile(pattern, _FLAGS)
    except (regex.error, RecursionError, ValueError, KeyError, OverflowError) as error:
        raise ValueError(f"it is not a valid pattern: {error}. To match a symbol, put \\\\ before it") from None
    return pattern


Pattern = Annotated[str, Field(min_length=1, max_length=MAX_LENGTH), AfterValidator(_compiles)]


def found(pattern: str, text: str) -> bool:
    try:
        return regex.search(pattern, text, _FLAGS, timeout=SECONDS) is not None
    except (TimeoutError, MemoryError):
        raise EpisodeOver(
            Outcome.GRADER_ERROR, f"the pattern /{pattern}/ ran for more than {SECONDS:g} s; remove its nested repeats"
        ) from None
