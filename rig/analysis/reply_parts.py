"""Which tokens of a raw reply are thinking, prose and tool calls, and which of them are worth forcing."""

import random
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from rig.schema.chat import THINKING_MARKUP, TOOL_MARKUP
from rig.schema.drift import Window

WINDOW_TOKENS, WINDOWS = 48, 2  # of each long stretch of thinking or prose
_CLOSES_THINKING = re.compile(r"/|<channel\|>|END_|suffix|close|final", re.IGNORECASE)
_BARE_CALL = re.compile(r'\s*\[?\s*\{\s*"(?:name|type)"\s*:')  # Llama 3 has no marker
_CHANNEL, _ANALYSIS, _END = "<|channel|>", "<|channel|>analysis", "<|end|>"  # gpt-oss


def reply_parts(prompt_ending: str, pieces: Sequence[str]) -> list[Window]:
    """A marker belongs to the part that it opens or closes. All of a reply's calls are one part."""
    text, ends = "".join(pieces), list(accumulate(map(len, pieces)))
    thought = _thinking_length(prompt_ending, text)
    markers = (each.start() for each in TOOL_MARKUP.finditer(text, thought) if each[0] != _CHANNEL)
    called = thought if _BARE_CALL.match(text, thought) else next(markers, None)
    prose = min(len(pieces), bisect_left(ends, thought) + 1) if thought else 0
    calls = len(pieces) if called is None else max(prose, bisect_right(ends, called))
    parts = [Window("thinking", 0, prose), Window("prose", prose, calls), Window("tool_calls", calls, len(pieces))]
    return [part for part in parts if part.start < part.end]


def _thinking_length(prompt_ending: str, text: str) -> int:
    if text.startswith(_ANALYSIS):
        return text.index(_END) + len(_END) if _END in text else len(text)
    if closing := next((each for each in THINKING_MARKUP.finditer(text) if _CLOSES_THINKING.search(each[0])), None):
        return closing.end()
    prompted = [each[0] for each in THINKING_MARKUP.finditer(prompt_ending) if not prompt_ending[each.end() :].strip()]
    is_open = THINKING_MARKUP.match(text.lstrip()) or (prompted and not _CLOSES_THINKING.search(prompted[0]))
    return len(text) if is_open else 0


def choose_windows(parts: Sequence[Window], draws: random.Random) -> Iterator[Window]:
    """Calls are forced whole, as one token can change them. A long part gets a window in each of its halves."""
    for part, start, end in parts:
        if part == "tool_calls" or end - start <= WINDOWS * WINDOW_TOKENS:
            yield Window(part, start, end)
            continue
        stretch = (end - start) // WINDOWS
        for number in range(WINDOWS):
            first = start + number * stretch + draws.randint(0, stretch - WINDOW_TOKENS)
            yield Window(part, first, first + WINDOW_TOKENS)
