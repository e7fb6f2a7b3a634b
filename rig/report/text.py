"""Figures and tables as plain text. What is unknown is a dash."""

from collections.abc import Callable, Iterable, Sequence

from rig.schema import units

UNKNOWN = "-"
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


def table(header: Row, rows: Iterable[Row], left: int = 1) -> list[str]:
    """The first `left` columns hold words, and the rest figures."""
    cells = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligned = (
        (
            cell.ljust(width) if place < left else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in cells
    )
    return ["  ".join(row).rstrip() for row in aligned]


def labelled(pairs: Iterable[tuple[str, str]]) -> list[str]:
    rows = list(pairs)
    return table(rows[0], rows[1:], left=2) if rows else []
