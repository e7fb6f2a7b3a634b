"""Finding the files that a run names, after its project was moved or copied."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from rig.schema.record import Record
from rig.schema.run import Run

R = TypeVar("R", bound=Record)
_PATHS = ("suite", "tools", "tau2", "source", "weights", "template", "binary")


def relocated(stored: R, run: Run) -> R:
    """A run's options or one of its profiles, with each path as it is today. The pins vouch for what is found."""
    folder = Path(run.path).resolve()
    paths = {key: Path(value) for key in _PATHS if (value := getattr(stored, key, None)) and Path(value).is_absolute()}
    found = {
        key: str(next((each for each in _candidates(path, run.manifest.folder, folder) if each.exists()), path))
        for key, path in paths.items()
    }
    return stored.model_copy(update=found)


def found_in(folder: Path, path: str) -> str | None:
    """Where a file is, now that it has moved into this folder."""
    return next((str(each) for each in _endings(Path(path), [folder]) if each.exists()), None)


def _endings(path: Path, roots: list[Path]) -> Iterator[Path]:
    return (root.joinpath(*path.parts[start:]) for start in range(1, len(path.parts)) for root in roots)


def _candidates(path: Path, created_in: str | None, folder: Path) -> Iterator[Path]:
    if created_in:  # what has moved along with the run wins, since a copy leaves the original behind
        old, new = Path(created_in), folder
        while old.name and old.name == new.name:
            old, new = old.parent, new.parent
        if path.is_relative_to(old):
            yield new / path.relative_to(old)
    yield path
    # The first release did not record where a run was: the longest ending of the path that is found in the project.
    yield from _endings(path, [*folder.parents[:3], Path.cwd()])
