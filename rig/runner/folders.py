"""Choosing a run's folder, and holding it against other rigs."""

import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import date
from itertools import count
from pathlib import Path

from rig.runner.spec import RunSpec
from rig.schema.errors import BadInput
from rig.store.comparison import ComparisonFolder
from rig.store.folder import RUNS, RunFolder
from rig.system.claims import claim, is_claimed
from rig.system.progress import logging_to


def new_folder(specs: Sequence[RunSpec], out: str | None, label: str = "") -> Path:
    """For one run, or for the runs of a comparison."""

    def is_free(folder: RunFolder) -> bool:
        return folder.is_vacant and not any(map(is_claimed, folder.claims()))

    if out is None:
        benchmark = Path(specs[0].options.domain or specs[0].options.suite or "").stem
        name = "-".join(
            filter(None, [str(date.today()), label, "-vs-".join(each.agent.name for each in specs), benchmark])
        )
        paths = (RUNS / (name[:200] if number == 1 else f"{name[:200]}-{number}") for number in count(1))
        return next(path for path in paths if is_free(RunFolder(path)))
    folder = RunFolder(Path(out).expanduser())
    if folder.is_vacant or any(map(is_claimed, folder.claims())):  # the claim will name the other rig
        return folder.path
    if folder.holds_run or ComparisonFolder(folder.path).holds_comparison:
        raise BadInput(f"{out} already holds a run. Continue it with `rig resume {out}`, or choose another --out.")
    raise BadInput(f"{out} exists and is not empty. Choose another --out.")


@asynccontextmanager
async def occupying(folder: RunFolder, wait: bool) -> AsyncIterator[None]:
    """Hold a folder. If no run comes of it, it is kept only for the log of a server that failed."""
    existed, held_run = folder.path.exists(), folder.holds_run
    folder.path.mkdir(parents=True, exist_ok=True)
    async with claim(folder.claim, f"The run {folder.path}", wait):
        if folder.holds_run and not held_run:
            raise BadInput(f"{folder.path} now holds another rig's run. Choose another --out.")
        try:
            with logging_to(folder.log("rig")):
                yield
        finally:
            if not existed and not folder.holds_run and not any(folder.path.glob("server*.log")):
                shutil.rmtree(folder.path, ignore_errors=True)
                with suppress(OSError):
                    RUNS.rmdir()
