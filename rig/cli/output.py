"""Standard output and error. Whatever is printed stays text, and a closed terminal stops nothing."""

import io
import json
import logging
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TextIO

from rig.report.text import wrapped
from rig.schema.units import plain


class _Forgiving(io.FileIO):
    def write(self, data: Any) -> int:
        with suppress(OSError):
            return super().write(data)
        return len(data)


def _forgiving(stream: TextIO) -> TextIO:
    raw = io.BufferedWriter(_Forgiving(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(raw, stream.encoding, errors="backslashreplace", line_buffering=True)


def open_streams() -> None:
    sys.stderr = _forgiving(sys.stderr)
    if sys.stdout.isatty() or not sys.stdout.seekable():  # a result that a file did not take is still an error
        sys.stdout = _forgiving(sys.stdout)


class _ToCurrentStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(plain(record.getMessage()), file=sys.stderr)  # which the live display swaps while it is up


def log_to_stderr() -> None:
    logging.raiseExceptions = False  # a full disk is reported once, by the journal
    logger = logging.getLogger("rig")
    logger.setLevel(logging.DEBUG)
    logger.addHandler(_ToCurrentStderr(logging.INFO))
    logger.propagate = False


def say(lines: Iterable[str]) -> None:
    print(plain("\n".join(lines)), flush=True)


def present(document: Any, as_json: bool, lines: Callable[[Any], Iterable[str]]) -> None:
    say([json.dumps(document, allow_nan=False)] if as_json else wrapped(lines(document)))


def complain(message: str) -> None:
    print(plain(f"error: {message}"), file=sys.stderr)
