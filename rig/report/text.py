"""Figures and tables as plain text. What is unknown is a dash."""

import shutil
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence

from rig.schema import units

UNKNOWN = "-"
WIDE = 80
GROUPS = {"trace": "trace-graded", "tau2": "tau2"}
Row = Sequence[str]


def _known(format_value: Callable[[float], str]) -> Callable[[float | None], str]:
    return lambda value: UNKNOWN if value is None else format_value(value)


percent = _known(lambda share: f"{share:.1%}")
points = _known(lambda share: f"{share * 100:+.1f}")
count = _known(lambda value: f"{value:,.0f}")
figure = _known(lambda value: f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}")
duration = _known(units.duration)
size = _known(units.size)


def interval(bounds: Sequence[float] | None) -> str:
    return f"{bounds[0]:.0%} to {bounds[1]:.0%}" if bounds else UNKNOWN


def shortened(text: str, width: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= width else f"{line[: width - 1]}…"


def narrow_width() -> int | None:
    """The terminal's columns, if it has too few for tables, as on a phone."""
    columns = shutil.get_terminal_size().columns
    return max(columns, 20) if columns < WIDE else None


def wrapped(lines: Iterable[str]) -> Iterator[str]:
    """A wide terminal wraps lines by itself, which keeps a command whole when it is copied."""
    width = narrow_width()
    for line in (each for text in lines for each in text.split("\n")):
        indent = " " * (len(line) - len(line.lstrip(" -")))
        yield from (
            (textwrap.wrap(line, width, subsequent_indent=indent, break_on_hyphens=False) or [""]) if width else [line]
        )


def table(header: Row, rows: Iterable[Row], left: int = 1) -> list[str]:
    """The first `left` columns hold words, and the rest figures. Where that is too wide, each row is a paragraph."""
    lines = _aligned([header, *(rows := list(rows))], left)
    if _fits(lines):
        return lines
    named = (
        [f"{name} {cell}".strip() for name, cell in zip(header, row, strict=True) if cell != UNKNOWN] for row in rows
    )
    return _paragraphs(named)


def labelled(pairs: Iterable[tuple[str, str]]) -> list[str]:
    return listed(list(pairs))


def listed(rows: Sequence[Row]) -> list[str]:
    """Rows of words, with no header."""
    lines = _aligned(rows, left=len(rows[0])) if rows else []
    return lines if _fits(lines) else _paragraphs(rows)


def _fits(lines: list[str]) -> bool:
    return (width := narrow_width()) is None or all(len(line) <= width for line in lines)


def _paragraphs(rows: Iterable[Row]) -> list[str]:
    return [line for first, *rest in rows for line in (first, f"  {'; '.join(filter(None, rest))}") if line.strip()]


def _aligned(cells: Sequence[Row], left: int) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligned = (
        (
            cell.ljust(width) if place < left else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in cells
    )
    return ["  ".join(row).rstrip() for row in aligned]
