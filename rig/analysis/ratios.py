"""An interval for the ratio of two totals, from a few paired rounds."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import fmean, stdev


def ratio_interval(pairs: Sequence[tuple[float, float]], alpha: float) -> tuple[float, float] | None:
    """Student's t on the logarithm of the ratio, by the delta method. One round shows no noise, so it has none."""
    if len(pairs) < 2:
        return None
    top, bottom = (fmean(column) for column in zip(*pairs, strict=True))
    error = stdev(a / top - b / bottom for a, b in pairs) / math.sqrt(len(pairs))
    factor = math.exp(min(critical_t(len(pairs) - 1, alpha) * error, 50))
    return top / bottom / factor, top / bottom * factor


@cache
def critical_t(freedom: int, alpha: float) -> float:
    """Two-sided. With t = sqrt(freedom) tan(angle), the angle's density is cos^(freedom - 1)."""
    low, high = 0.0, math.pi / 2
    wanted = (1 - alpha) * _cosine_integral(freedom - 1, high)
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if _cosine_integral(freedom - 1, middle) < wanted else (low, middle)
    return math.sqrt(freedom) * math.tan(high)


def _cosine_integral(power: int, angle: float) -> float:
    area = math.sin(angle) if power % 2 else angle
    for n in range(2 + power % 2, power + 1, 2):
        area = (math.cos(angle) ** (n - 1) * math.sin(angle) + (n - 1) * area) / n
    return area
