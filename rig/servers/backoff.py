"""Waiting for a server that is away, busy or full."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from email.utils import mktime_tz, parsedate_tz

import httpx

from rig.schema.units import duration
from rig.servers.errors import BUSY

log = logging.getLogger(__name__)
OUTAGE_SECONDS = 1800
_FIRST_PAUSE = 0.25
_LEAST_PAUSES = 2
_REPORT_SECONDS = 60
_CALLS_TO_WIDEN = 50
_BRIEF_SECONDS = 60
_is_brief = ContextVar("is_brief", default=False)


@contextmanager
def brief_waits() -> Iterator[None]:
    """For a command that only looks at a server: an outage is its result, and no night depends on it."""
    token = _is_brief.set(True)
    try:
        yield
    finally:
        _is_brief.reset(token)


def retry_after(response: httpx.Response | None) -> float | None:
    """The seconds that a response asks its client to wait."""
    value = response.headers.get("retry-after", "") if response is not None else ""
    with suppress(ValueError, OverflowError):
        seconds = mktime_tz(date) - time.time() if (date := parsedate_tz(value)) else float(value)
        return max(0, seconds) if math.isfinite(seconds) else None
    return None


def describe_pause(asked: float | None) -> str:
    return f" It asks for a pause of {duration(asked)}." if asked else ""


class Backoff:
    """The pauses of one outage. They double, and each is at least what the server asks for."""

    def __init__(self, profile: str, stall_timeout: float | None, longest_pause: float) -> None:
        self._profile, self._longest_pause = profile, longest_pause
        self._limit = min(OUTAGE_SECONDS, stall_timeout or OUTAGE_SECONDS)
        self._began: float | None = None
        self._pauses, self._reported = 0, -math.inf

    @property
    def waited(self) -> float:
        return 0 if self._began is None else time.monotonic() - self._began

    @property
    def is_spent(self) -> bool:
        return self.waited >= (self._limit if self._pauses >= _LEAST_PAUSES else OUTAGE_SECONDS)

    def is_futile(self, status: int | None, asked: float | None) -> bool:
        """Whether an error with this status and Retry-After ends the wait early."""
        if (asked or 0) > OUTAGE_SECONDS:
            return True
        if status is None or not _is_brief.get():
            return False
        return self.waited >= _BRIEF_SECONDS if status in BUSY else self._pauses >= _LEAST_PAUSES

    async def pause(self, why: str, asked: float | None = None, least: float = 0) -> None:
        now = time.monotonic()
        self._began = self._began or now
        doubled = min(_FIRST_PAUSE * 2 ** min(self._pauses, 20), self._longest_pause, self._limit)
        seconds = min(max(doubled, least, asked or 0), OUTAGE_SECONDS - self.waited)
        if now - self._reported >= _REPORT_SECONDS:
            self._reported = now
            limit = min(self._limit, _BRIEF_SECONDS) if _is_brief.get() else self._limit
            left = duration(max(seconds, limit - self.waited))
            log.warning(
                "Waiting up to %s for the server of '%s': %s.%s", left, self._profile, why, describe_pause(asked)
            )
        self._pauses += 1
        await asyncio.sleep(seconds)


class Throttle:
    """How many calls a server gets at once: fewer when its KV cache fills, and slowly more again."""

    def __init__(self) -> None:
        self.in_flight = 0
        self._limit, self._since_narrowed, self._not_before = math.inf, 0, 0.0
        self._company: dict[object, int] = {}  # for each running call, the most that ran at once
        self._freed = asyncio.Event()

    def hold(self, seconds: float) -> None:
        """A pause that one call was asked for is kept by all."""
        self._not_before = max(self._not_before, time.monotonic() + min(seconds, OUTAGE_SECONDS))

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[object]:
        while (pause := self._not_before - time.monotonic()) > 0 or self.in_flight >= self._limit:
            self._freed.clear()
            await (asyncio.sleep(pause) if pause > 0 else self._freed.wait())
        turn = object()
        self.in_flight += 1
        self._company = {each: max(most, self.in_flight) for each, most in (self._company | {turn: 1}).items()}
        try:
            yield turn
        finally:
            del self._company[turn]
            self.in_flight -= 1
            self._since_narrowed += 1
            self._limit += self._since_narrowed % _CALLS_TO_WIDEN == 0
            self._freed.set()

    def narrow(self, turn: object) -> int | None:
        """The new limit, after this call found the cache full. None if it ran alone, so that nothing would help."""
        if (company := self._company[turn]) == 1:
            return None
        self._limit, self._since_narrowed = (limit := int(min(self._limit, company // 2))), 0
        return limit
