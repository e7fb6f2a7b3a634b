"""Append-only files of JSON lines that survive being cut off at any byte."""

import mmap
import os
from collections.abc import Iterator
from pathlib import Path

from pydantic_core import from_json


def read_lines(path: Path) -> Iterator[bytes]:
    """Every line, damaged or not. A torn last line is a write that never finished, and is passed over."""
    if not path.exists():
        return
    with path.open("rb") as file:
        left = _whole_length(file.fileno())
        while left > 0 and (line := file.readline(left)):
            left -= len(line)
            if line.strip():
                yield line


def _whole_length(descriptor: int) -> int:
    if not os.fstat(descriptor).st_size:
        return 0
    with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as data:
        end = data.rfind(b"\n") + 1
        try:
            from_json(data[end:])
        except ValueError:
            return end
        return len(data)  # the last line lacks only its line end, as some editors leave it


class Appender:
    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o644)
        self._length = _whole_length(self._descriptor)
        os.ftruncate(self._descriptor, self._length)
        if self._length and os.pread(self._descriptor, 1, self._length - 1) != b"\n":
            self.append(b"")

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
