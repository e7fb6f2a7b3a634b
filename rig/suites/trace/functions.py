"""The functions of an expression, and how drawn values are written. Nothing here depends on the locale."""

import math
import re
from collections.abc import Callable
from datetime import date, timedelta
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from rig.schema.errors import choices
from rig.suites.trace.values import as_text

_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
MAX_SEPARATOR = 20


def plain(value: Any) -> Any:
    """As JSON. While they are drawn, amounts are Decimals and dates are dates."""
    if isinstance(value, dict):
        return {key: plain(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [plain(inner) for inner in value]
    if isinstance(value, Decimal):
        return float(value) if "." in f"{value:f}" else int(value)
    return value.isoformat() if isinstance(value, date) else value


def written(value: Any) -> str:
    """Inside a text. An amount keeps its decimal places, and a list of plain values is parted by commas."""
    if isinstance(value, list) and not any(isinstance(inner, dict | list) for inner in value):
        return ", ".join(map(written, value))
    return f"{value:f}" if isinstance(value, Decimal) else as_text(plain(value))


def field_of(value: Any, name: str) -> Any:
    if isinstance(value, list):
        return [field_of(inner, name) for inner in value]
    if not isinstance(value, dict):
        raise ValueError(f"only a record has a field like '{name}'")
    if name not in value:
        raise ValueError(f"the record has no field '{name}'. {choices(name, value)}".rstrip("."))
    return value[name]


def _rounded(number: int | Decimal, places: int = 0) -> int | Decimal:
    if not 0 <= places <= 12:
        raise ValueError("round to between 0 and 12 places")
    rounded = Decimal(number + 0).quantize(Decimal(1).scaleb(-places), ROUND_HALF_UP)
    return rounded if places else int(rounded)


def _formatted(day: date, form: str) -> str:
    month, weekday = _MONTHS[day.month - 1], _DAYS[day.weekday()]
    parts = {"Y": f"{day.year:04}", "m": f"{day.month:02}", "d": f"{day.day:02}", "-m": str(day.month)}
    parts |= {"-d": str(day.day), "B": month, "b": month[:3], "A": weekday, "a": weekday[:3]}
    if not set(re.findall(r"%(-?.?)", form)) <= parts.keys():
        raise ValueError(f"a date's format may use only {', '.join(f'%{code}' for code in parts)}")
    return re.sub(r"%(-?.)", lambda code: parts[code[1]], form)


def _month_start(day: date, months_later: int = 0) -> date:
    year, month = divmod(day.year * 12 + day.month - 1 + months_later, 12)
    return date(year, month + 1, 1)


def _joined(items: list[Any], separator: str = ", ") -> str:
    if len(separator) > MAX_SEPARATOR:
        raise ValueError(f"a separator has at most {MAX_SEPARATOR} characters")
    return separator.join(map(written, items))


def _sorted(items: list[Any], field: str | None = None) -> list[Any]:
    return sorted(items, key=lambda item: item if field is None else field_of(item, field))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "len": len,
    "sum": lambda numbers: sum(numbers),
    "min": min,
    "max": max,
    "abs": abs,
    "round": _rounded,
    "floor": math.floor,
    "ceil": math.ceil,
    "sorted": _sorted,
    "reversed": lambda items: items[::-1],
    "join": _joined,
    "text": written,
    "upper": str.upper,
    "lower": str.lower,
    "money": lambda amount: f"{_rounded(amount, 2):,f}",
    "clock": lambda minutes: f"{minutes // 60 % 24:02d}:{minutes % 60:02d}",
    "date": date.fromisoformat,
    "format": _formatted,
    "week_start": lambda day: day - timedelta(day.weekday()),
    "month_start": _month_start,
}
