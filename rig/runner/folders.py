"""A study's folders: choosing a new one, and holding one against other rigs."""

import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import date
from itertools import count
from pathlib import Path

from rig.schema.errors import BadInput
from rig.store.folder import RUNS, RunFolder
from rig.system.claims import claim, is_claimed


def new_folder(profiles: Sequence[str], benchmarks: Sequence[str], out: str | None, label: str = "") -> Path:
    if out is None:
        name = "-".join(
            filter(None, [str(date.today()), label, "-vs-".join(profiles)[:150], "-".join(benchmarks)[:50]])
        )
        folders = (RunFolder(RUNS / (name if number == 1 else f"{name}-{number}")) for number in count(1))
        return next(folder.path for folder in folders if folder.is_vacant and not is_claimed(folder.claim))
    folder = RunFolder(Path(out).expanduser())
    if folder.is_vacant or is_claimed(folder.claim):  # the claim will name the other rig
        return folder.path
    raise BadInput(f"{out} exists and is not empty. Choose another --out.")


@asynccontextmanager
async def occupying(folder: RunFolder, wait: bool) -> AsyncIterator[None]:
    """Hold a folder. If no run comes of it, it is kept only for the log of a server that failed."""
    existed, was_vacant = folder.path.exists(), folder.is_vacant
    folder.path.mkdir(parents=True, exist_ok=True)
    async with claim(folder.claim, f"The run {folder.path}", wait):
        if was_vacant and not folder.is_vacant:
            raise BadInput(f"{folder.path} now holds another rig's run. Choose another --out.")
        try:
            yield
        finally:
            if not existed and folder.is_vacant and not any(folder.path.rglob("server*.log")):
                shutil.rmtree(folder.path, ignore_errors=True)
                with suppress(OSError):
                    RUNS.rmdir()
