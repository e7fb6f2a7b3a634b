"""Progress through a large file, as occasional log lines."""

import logging
import time

from rig.protocol.units import duration, size

log = logging.getLogger(__name__)
EVERY_SECONDS = 5


class Progress:
    def __init__(self, label: str, total: float, done: float = 0) -> None:
        self._label, self._total, self._done, self._resumed_at = label, total, done, done
        self._began = self._reported = time.monotonic()

    def advance(self, count: float) -> None:
        self._done += count
        now = time.monotonic()
        # Reports thin out, so that an hour's download is some fifty lines.
        if count and self._total and now - self._reported >= max(EVERY_SECONDS, (now - self._began) / 10):
            self._reported = now
            left = (self._total - self._done) * (now - self._began) / (self._done - self._resumed_at)
            log.info("%s: %s of %s, %s left", self._label, size(self._done), size(self._total), duration(left))
