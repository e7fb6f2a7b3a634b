"""KL divergence from two lists of likeliest tokens, and intervals for its mean. docs/drift.md has the method."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rig.schema.drift import Prediction, Top

Floats = NDArray[np.float64]
LEAST_REST = 1e-5  # a server's probabilities add up to 1 only this closely
LEAST_CONVERSATIONS = 3
FIRST_FEW, EM_STEPS = 4, 20
_Z = np.linspace(-8, 8, 641)
_HAZARD = np.array([math.sqrt(2 / math.pi) * math.exp(-z * z / 2) / math.erfc(z / math.sqrt(2)) for z in _Z])
_STUDENTS_T = (1.59, 2.556, 2.823, 2.372, 1.96)  # its 97.5% quantile, as a series in 1 / degrees of freedom


def prediction(baseline: Top, own: Top) -> Prediction:
    best, logprobs = next(iter(own)), list(own.values())
    return Prediction([own.get(token) for token in baseline], best, logprobs[0], logprobs[-1])


def divergence(tops: Sequence[Top], predictions: Sequence[Prediction]) -> tuple[Floats, Floats, Floats]:
    """At each position: the estimate, the least that the lists allow, and the baseline's probability in its list."""
    p = np.exp([list(top.values()) for top in tops])
    listed = np.exp(np.array([each.logprobs for each in predictions], dtype=float))  # None becomes NaN
    most = np.exp([[each.last_logprob] for each in predictions])
    p_rest = np.maximum(1 - p.sum(1, keepdims=True), LEAST_REST)
    q, q_rest = _closest(p, p_rest, listed, most)
    least = _terms(p, q).sum(1) + _terms(p_rest, q_rest)[:, 0]
    # Inside the rest, log-probabilities are taken to scatter as those in the list do, after its first few.
    scatter = _variance(np.log(p / listed)[:, FIRST_FEW:], np.log(p / most)[:, FIRST_FEW:])
    return least + p_rest[:, 0] * scatter / 2, least, 1 - p_rest[:, 0]


def _variance(values: Floats, least: Floats) -> Floats:
    """Of each row, where a NaN is known only to be above `least`: the EM fit of a censored normal distribution.

    Leaving those out would drop just the tokens that moved furthest.
    """
    if not values.shape[1]:
        return np.zeros(len(values))
    is_censored = np.isnan(values)
    filled, doubt = np.where(is_censored, least, values), np.zeros(values.shape)
    for _ in range(EM_STEPS if is_censored.any() else 0):
        mean = filled.mean(1, keepdims=True)
        deviation = np.sqrt(filled.var(1, keepdims=True) + doubt.mean(1, keepdims=True)) + 1e-9
        z = np.clip((least - mean) / deviation, -8, 8)
        hazard = np.interp(z, _Z, _HAZARD)
        filled = np.where(is_censored, np.maximum(least, mean + deviation * hazard), values)
        doubt = is_censored * deviation**2 * np.maximum(1 + z * hazard - hazard**2, 0)
    return np.asarray(filled.var(1) + doubt.mean(1))


def _terms(p: Floats, q: Floats) -> Floats:
    """In the form in which none is negative, so that rounding in a server's sums cannot make a divergence."""
    return np.maximum(p * np.log(p / q) - p + q, 0)


def _closest(p: Floats, p_rest: Floats, listed: Floats, most: Floats) -> tuple[Floats, Floats]:
    """The profile's unlisted probability, shared out as like the baseline's as it can be with no token above `most`."""
    is_unlisted, is_capped = np.isnan(listed), np.zeros(p.shape, bool)
    left = np.maximum(1 - np.nansum(listed, 1, keepdims=True), LEAST_REST)
    while True:
        free = np.maximum(left - most * is_capped.sum(1, keepdims=True), LEAST_REST)
        scale = free / (p_rest + np.sum(p, 1, keepdims=True, where=is_unlisted & ~is_capped))
        if not (over := is_unlisted & ~is_capped & (p * scale > most)).any():
            return np.where(is_capped, most, np.where(is_unlisted, p * scale, listed)), p_rest * scale
        is_capped |= over


def agrees(top: Top, predicted: Prediction) -> bool:
    """Whether a likeliest token is the same. In bfloat16, several can tie for that."""
    best = max(top.values())
    return any(
        own == predicted.best_logprob for own, its in zip(predicted.logprobs, top.values(), strict=True) if its == best
    )


def mean_interval(sums: Floats, counts: Floats) -> tuple[float, float] | None:
    """The 95% interval of a mean a token, from each conversation's sum and tokens.

    A jackknife on the log scale, since a few tokens hold much of the divergence.
    """
    if (n := len(sums)) < LEAST_CONVERSATIONS:
        return None
    if not (mean := sums.sum() / counts.sum()):
        return 0.0, 0.0
    without_each = (sums.sum() - sums) / (counts.sum() - counts)
    spread = np.exp(np.polyval(_STUDENTS_T, 1 / (n - 1)) * np.sqrt((n - 1) * without_each.var()) / mean)
    return float(mean / spread), float(mean * spread)
