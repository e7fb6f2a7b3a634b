"""How a pass is going, as log lines."""

import logging
import time

from rig.schema.judging import Answered
from rig.schema.profile import Profile
from rig.schema.units import duration, plural

log = logging.getLogger(__name__)
EVERY_SECONDS = 30
FORECAST_ANSWERS = 16  # for each slot. The first ones find no cache, so fewer would mislead
UNUSABLE_IN_A_ROW = 20


class Progress:
    def __init__(self, judge: Profile, total: int, deadline: float | None) -> None:
        self._name, self._slots, self._total, self._deadline = judge.name, judge.slots, total, deadline
        self._began = self._reported = 0.0
        self.done, self._conversations, self._unusable, self._has_forecast = 0, 0, 0, False

    def conversation_began(self) -> None:
        """The clock starts at the first that has something to ask: passing over the others takes time too."""
        if not self._began:
            self._began = self._reported = time.monotonic()

    def answered(self, answer: Answered, is_usable: bool) -> None:
        self.done, self._unusable = self.done + 1, 0 if is_usable else self._unusable + 1
        if self._unusable == UNUSABLE_IN_A_ROW and (call := answer.call):
            said = call.fault.detail if call.fault else call.reply.content or call.reply.reasoning or ""
            log.warning(
                "'%s' gave no yes or no %d times in a row, the last time with: %.200r\nIf that is its thinking, set"
                " `thinking` under [judge]. If the prompt does not fit, raise `context`.",
                self._name,
                self._unusable,
                said,
            )
        # Reports thin out, so that a night's pass is some fifty lines.
        is_due = time.monotonic() - self._reported >= max(EVERY_SECONDS, (self._reported - self._began) / 10)
        if is_due and (self._has_forecast or self.done >= FORECAST_ANSWERS * self._slots):
            self._report()

    def conversation_ended(self) -> None:
        """A whole one has the mix of cached and new prompts that the rest will have. It takes one for each slot."""
        self._conversations += 1
        if self._conversations >= self._slots and 0 < self.done < self._total and not self._has_forecast:
            self._report()

    def _report(self) -> None:
        self._reported = time.monotonic()
        each, left = (self._reported - self._began) / self.done, max(0, self._total - self.done)
        if self._has_forecast:
            log.info(
                "'%s' has answered %s of %s, about %s left",
                self._name,
                f"{self.done:,}",
                f"{self._total:,}",
                duration(each * left),
            )
            return
        self._has_forecast, room = True, self._deadline and max(0, self._deadline - time.time()) / each
        cut = f" The deadline leaves time for about {int(room):,} of them." if room is not None and room < left else ""
        log.info("Forecast: about %s for the other %s.%s", duration(each * left), plural(left, "question"), cut)
