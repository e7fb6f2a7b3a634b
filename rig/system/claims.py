"""Claims on things that two rigs must not share, such as a GPU. The kernel drops them when rig dies."""

import asyncio
import fcntl
import logging
import os
import re
import shlex
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TextIO

from rig.schema.errors import RigError
from rig.system.notifying import own_command
from rig.system.places import user_path

log = logging.getLogger(__name__)


@asynccontextmanager
async def claim(path: Path, what: str, wait: bool) -> AsyncIterator[None]:
    with _claim_file(path) as file:
        for pause in _pauses_until_held(file, what, wait):
            await asyncio.sleep(pause)
        yield


@contextmanager
def blocking_claim(path: Path, what: str) -> Iterator[None]:
    """For a thread, which waits its turn."""
    with _claim_file(path) as file:
        for pause in _pauses_until_held(file, what, wait=True):
            time.sleep(pause)
        yield


def _claim_file(path: Path) -> TextIO:
    try:
        return os.fdopen(_open(path), "r+", errors="replace")
    except OSError as error:
        raise RigError(
            f"Cannot write {path}, which keeps other rigs off what this one uses: {error.strerror}. "
            "Make its folder writable. RIG_CLAIMS moves the claims on GPUs and servers to another folder."
        ) from None


def _pauses_until_held(file: TextIO, what: str, wait: bool) -> Iterator[float]:
    for attempt in count():
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        file.seek(0)
        taken = f"{what} is in use by another rig, {file.read(2000).strip()}."
        if not wait:
            raise RigError(f"{taken} Add --wait to start when it ends.")
        if not attempt:
            log.info("%s Waiting for it to end.", taken)
        yield 0.5
    file.seek(0)
    file.truncate()
    print(f"process {os.getpid()}: {shlex.join(own_command())}", file=file, flush=True)


def machine_wide(name: str) -> Path:
    """The same place for every user and cache on this box, which TMPDIR need not be."""
    return user_path(os.environ.get("RIG_CLAIMS") or "/tmp") / f"rig-{re.sub(r'[^A-Za-z0-9.]+', '-', name)}.claim"


def _open(path: Path) -> int:
    with suppress(FileExistsError):  # if it is a file, opening says so more clearly
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
        os.fchmod(descriptor, 0o666)
        return descriptor
    except FileExistsError:  # Linux refuses O_CREAT on another user's file in /tmp
        return os.open(path, os.O_RDWR | os.O_NOFOLLOW)


def is_claimed(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        pass
    return False
