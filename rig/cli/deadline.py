"""When the night must be over."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime, timedelta

from rig.schema.errors import BadInput
from rig.schema.units import parse_duration

GRACE_MINUTES = 60  # a time that passed so lately is more likely missed than meant for tomorrow
_TIME_OF_DAY = re.compile(r"(\d{1,2})(?:[:.](\d\d))?(?::(\d\d))?\s*(am|pm)?")


def parse_deadline(until: str | None, budget: str | None, now: float) -> float | None:
    """The earlier of the two, as a moment. It is fixed once, so a change of daylight saving cannot move it."""
    moments = [_next(until, now, is_capped=bool(budget))] if until else []
    try:
        moments += [now + parse_duration(budget)] if budget else []
    except ValueError as error:
        raise BadInput(f"--for: {error}.") from None
    return min(moments, default=None)


def _next(until: str, now: float, is_capped: bool) -> float:
    match = _TIME_OF_DAY.fullmatch(until.strip().lower())
    try:
        if not match or not (match[2] or match[4]) or (match[4] and int(match[1]) > 12):
            raise ValueError
        hour = int(match[1]) % 12 + 12 * (match[4] == "pm") if match[4] else int(match[1])
        today = datetime.fromtimestamp(now).replace(
            hour=hour, minute=int(match[2] or 0), second=int(match[3] or 0), microsecond=0
        )
    except ValueError:
        raise BadInput(f"--until: '{until}' is not a time of day; write it like 07:00.") from None
    # When the clocks go back, a time comes twice.
    moments = [(today + timedelta(days)).replace(fold=fold).timestamp() for days in (-1, 0, 1) for fold in (0, 1)]
    last, coming = max(each for each in moments if each <= now), min(each for each in moments if each > now)
    if not is_capped and now - last < GRACE_MINUTES * 60 and coming - last > 12 * 3600:
        raise BadInput(
            f"--until: {until.strip()} passed less than {GRACE_MINUTES} minutes ago, so the run would last until that"
            " time tomorrow. Give a later time, or say how long with --for, like --for 24h."
        )
    return coming


@asynccontextmanager
async def until(deadline: float | None) -> AsyncIterator[asyncio.Timeout]:
    """Cancels its body early enough to stop the servers and write the results. `expired()` tells if it did."""
    left = None if deadline is None else deadline - time.time()
    timeout = asyncio.timeout(None if left is None else left - min(60, max(3, left / 10), left / 2))
    try:
        async with timeout:
            yield timeout
    except TimeoutError:
        if not timeout.expired():
            raise
