"""Profiles' names where there is little room."""

import re
from collections.abc import Sequence
from itertools import takewhile

FITS = 16


def short_names(names: Sequence[str]) -> dict[str, str]:
    """A long name loses the start and the end that it shares with its like, so what is left tells them apart."""
    words = {name: re.findall(r"[^-_/ ]+|[-_/ ]+", name) for name in names}
    short = {name: name if len(name) <= FITS else _differing(name, words) for name in names}
    return short if len(set(short.values())) == len(short) else {name: name for name in names}


def _differing(name: str, words: dict[str, list[str]]) -> str:
    own = words[name]
    like = [other for other in words.values() if other[:1] == own[:1]]
    if len(like) < 2:
        return name
    start = min(_shared(like), min(map(len, like)) - 1)
    end = min(_shared([other[::-1] for other in like]), min(map(len, like)) - start - 1)
    return "…" * bool(start) + "".join(own[start : len(own) - end]).strip("-_/ ") + "…" * bool(end)


def _shared(names: Sequence[list[str]]) -> int:
    return len(list(takewhile(lambda column: len(set(column)) == 1, zip(*names, strict=False))))
