"""Append-only files of JSON lines that survive being cut off at any byte."""

import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from rig.protocol.errors import RigError

T = TypeVar("T")


def read_lines(
    path: Path, kind: TypeAdapter[T], skip_damaged: bool = False, passing_over: tuple[bytes, ...] = ()
) -> Iterator[T]:
    """Every whole line. A torn last line is a write that never finished, and is passed over."""
    if not path.exists():
        return
    with path.open("rb") as file:
        end = _whole_length(file.fileno())
        for number, line in enumerate(file, 1):
            end -= len(line)
            if end < 0:
                return
            if any(mark in line for mark in passing_over):
                continue
            try:
                yield kind.validate_json(line)
            except ValidationError:
                if not skip_damaged and line.strip():
                    raise RigError(
                        f"Line {number} of {path} is damaged. Restore the file, or delete the lines from there on: "
                        "`rig resume` plays again what they held."
                    ) from None


def _whole_length(descriptor: int) -> int:
    if not os.fstat(descriptor).st_size:
        return 0
    with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as data:
        end = data.rfind(b"\n") + 1
        last = data.rfind(b"\n", 0, max(end - 1, 0)) + 1
        # After a power cut, a block that never reached the disk reads as zeros.
        return last if data.find(b"\0", last, end) >= 0 else end


class Appender:
    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o644)
        self._length = _whole_length(self._descriptor)
        os.ftruncate(self._descriptor, self._length)

    def append(self, line: bytes, durable: bool = False) -> None:
        rest = memoryview(line + b"\n")
        try:
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
        except OSError:
            os.ftruncate(self._descriptor, self._length)  # or a later line would be glued to this one's start
            raise
        self._length += len(line) + 1
        if durable:
            os.fdatasync(self._descriptor)

    def close(self) -> None:
        os.close(self._descriptor)
