"""Durations, sizes and text, as people type and read them."""

import re

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?)\s*")


def parse_duration(text: object) -> float:
    """Seconds in '90m' or '1h30m'. A bare number is refused, since its unit would be a guess."""
    typed = str(text).strip().lower()
    seconds = sum(float(amount) * _SECONDS[unit[0]] for amount, unit in _DURATION_PART.findall(typed))
    if seconds <= 0 or _DURATION_PART.sub("", typed):
        raise ValueError(f"'{text}' is not a duration; write it with a unit, like 30s, 90m or 1h30m")
    return seconds


def parse_tokens(value: object) -> object:
    """'32k' is 32,768 tokens, as model cards mean it."""
    if isinstance(value, bool):
        raise ValueError("give a number of tokens, like 32768")
    match = re.fullmatch(r"(\d+)\s*k", value.strip().lower()) if isinstance(value, str) else None
    return int(match[1]) * 1024 if match else value


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes:02d} min" if hours else f"{minutes} min"


def size(count: float) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def plain(text: str) -> str:
    """Text with the characters that drive a terminal, or reverse its lines, written out."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))
