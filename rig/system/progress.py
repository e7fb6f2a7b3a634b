"""Progress, as log lines."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from rig.schema.units import duration, plain, size

log = logging.getLogger(__name__)
T = TypeVar("T")
EVERY_SECONDS = 5


class _PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return plain(super().format(record))


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(_PlainFormatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S %z"))
    logging.getLogger("rig").addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger("rig").removeHandler(handler)
        with suppress(OSError):  # a full disk has been reported already
            handler.close()


def counting(label: str, items: Iterable[T], total: int | None = None) -> Iterator[T]:
    reported = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - reported >= EVERY_SECONDS:
            reported = time.monotonic()
            log.info("%s: %s%s", label, f"{done:,}", f" of {total:,}" if total else "")
        yield item


class Progress:
    """The way through a large file."""

    def __init__(self, label: str, total: float) -> None:
        self._label, self._total, self._done, self._skipped = label, total, 0.0, 0.0
        self._began = self._reported = time.monotonic()

    def skip(self, count: float) -> None:
        """Count what an earlier attempt had done."""
        self._done += count
        self._skipped += count

    def advance(self, count: float) -> None:
        self._done += count
        now = time.monotonic()
        # Reports thin out, so that an hour's download is some fifty lines.
        if (
            count > 0
            and self._done > self._skipped
            and self._total
            and now - self._reported >= max(EVERY_SECONDS, (now - self._began) / 10)
        ):
            self._reported = now
            left = (self._total - self._done) * (now - self._began) / (self._done - self._skipped)
            log.info("%s: %s of %s, %s left", self._label, size(self._done), size(self._total), duration(left))
