"""The time of day, on a clock that never steps while rig runs."""

import time

_OFFSET = time.time() - time.monotonic()


def now() -> float:
    return round(_OFFSET + time.monotonic(), 4)
