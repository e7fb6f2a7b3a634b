"""Progress, and the forecast."""

import logging
import time
from collections.abc import Sequence

from rig.schema.drift import Answer, Cost
from rig.schema.record import Json
from rig.schema.units import duration, plural
from rig.workflows.drift.sample import GENERATED_TOKENS, PREFILL_TOKENS, Budget

log = logging.getLogger(__name__)
EVERY_SECONDS = 30
FORECAST_TURNS = 3


def pass_seconds(answers: Sequence[Answer]) -> float:
    """What forcing one profile through these takes, at the baseline's speeds."""
    cost = sum((each.cost for each in answers), Cost())
    prefill = sum(each.prefill_tokens for each in answers) * cost.prefill_seconds / max(1, cost.prefill_tokens)
    return prefill + sum(len(each.tops) for each in answers) * cost.decode_seconds / max(1, cost.decode_tokens)


class Progress:
    def __init__(self, name: str, tokens: int) -> None:
        self._name, self._tokens, self._reported = name, tokens, time.monotonic()

    def answered(self, answers: Sequence[Answer], seen: float, others: int) -> None:
        """`seen` is the share of the turns that has had its chance, as they can run out before the budget does."""
        left = Budget.after(self._tokens, answers)
        least = min(left.forced, left.prefill / PREFILL_TOKENS, left.generated / GENERATED_TOKENS)
        done, seconds = min(1, max(seen, 1 - least / self._tokens)), sum(each.cost.seconds for each in answers)
        if len(answers) == FORECAST_TURNS:
            log.info(
                "Forecast: up to %s more for the baseline, then up to %s for %s, besides loading.",
                duration(seconds / done - seconds),
                duration(pass_seconds(answers) / done),
                f"each of {plural(others, 'profile')}" if others > 1 else "a profile",
            )
        elif self._is_due():
            turns, remaining = plural(len(answers), "turn"), duration(seconds / done - seconds)
            log.info("%s: answered %s, up to %s left", self._name, turns, remaining)

    def forced(self, so_far: Json) -> None:
        if so_far["tokens"] and self._is_due():
            log.info("%s: KL %.2g after %s of %s tokens", self._name, so_far["kl"], so_far["tokens"], self._tokens)

    def _is_due(self) -> bool:
        if is_due := time.monotonic() - self._reported >= EVERY_SECONDS:
            self._reported = time.monotonic()
        return is_due
