"""How a run or study is going, as text."""

from collections.abc import Iterator

from rig.report import text
from rig.schema.record import Json


def standing(progress: Json) -> str:
    """`progress` has the keys `state`, `idle_seconds` and `seconds_left`."""
    if progress["state"] == "complete":
        return "complete"
    idle, left = progress["idle_seconds"], progress["seconds_left"]
    parts = [progress["state"]]
    parts += [f"last active {text.duration(idle)} ago"] if idle is not None else []
    parts += [f"about {text.duration(left)} left"] if left else []
    return ", ".join(parts)


def progress_lines(progress: Json) -> Iterator[str]:
    if progress.get("state") not in (None, "complete"):
        yield from (f"It is {standing(progress)}.", "")
