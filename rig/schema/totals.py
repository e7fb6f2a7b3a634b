"""The running total of one role's calls."""

from collections.abc import Iterable
from typing import Any, NamedTuple, cast

from rig.schema.chat import Call, CountedBy
from rig.schema.hardware import Speeds


class Count(NamedTuple):
    """A sum that is unknown if a reply's share is, since a partial sum would look cheap."""

    known: int = 0
    counted: int = 0
    missing: int = 0

    @property
    def total(self) -> int | None:
        return self.known if self.counted and not self.missing else None


class Rate(NamedTuple):
    tokens: float = 0
    seconds: float = 0

    @property
    def per_second(self) -> float | None:
        return self.tokens / self.seconds if self.tokens and self.seconds else None


class UsageTotals(NamedTuple):
    calls: int = 0
    answers: int = 0
    seconds: float = 0
    thinking_seconds: float = 0
    prompt: Count = Count()
    cached: Count = Count()
    completion: Count = Count()
    reasoning: Count = Count()
    prefill: Rate = Rate()
    decode: Rate = Rate()
    first_token: Rate = Rate()  # one token a call
    repeated_prefill: int = 0  # prompt tokens that an earlier call had already processed
    truncated: int = 0
    leaks: int = 0
    reasoning_counted_by: frozenset[CountedBy] = frozenset()

    @classmethod
    def of(cls, call: Call, earlier_prompt: int | None = None) -> "UsageTotals":
        meter = call.meter

        def count(tokens: int | None) -> Count:
            return Count(tokens or 0, tokens is not None, tokens is None and call.fault is None)

        def rate(tokens: float | None, seconds: float | None) -> Rate:
            return Rate(tokens, seconds) if tokens and seconds else Rate()

        lost = 0 if meter.cached_tokens is None else (earlier_prompt or 0) - meter.cached_tokens
        return cls(
            calls=1,
            answers=int(call.is_answer),
            seconds=meter.seconds or 0,
            thinking_seconds=meter.thinking_seconds or 0,
            prompt=count(meter.prompt_tokens),
            cached=count(meter.cached_tokens),
            completion=count(meter.completion_tokens),
            reasoning=count(meter.reasoning_tokens),
            prefill=rate(meter.prefill_tokens, meter.prefill_seconds),
            decode=rate(meter.decode_tokens, meter.decode_seconds),
            first_token=rate(1, meter.first_token_seconds),
            repeated_prefill=max(0, min(lost, meter.prefill_tokens or 0)),
            truncated=int(call.reply.is_truncated),
            leaks=int(call.reply.leaks_markup),
            reasoning_counted_by=frozenset(filter(None, [meter.reasoning_counted_by])),
        )

    @classmethod
    def sum(cls, parts: Iterable["UsageTotals"]) -> "UsageTotals":
        def added(column: tuple[Any, ...]) -> Any:
            if isinstance(first := column[0], tuple):
                return cast(Any, first)._make(map(sum, zip(*column, strict=True)))
            return first.union(*column) if isinstance(first, frozenset) else sum(column)

        return cls(*map(added, zip(*parts, strict=True)))

    @property
    def speeds(self) -> Speeds:
        return Speeds(prefill_tps=self.prefill.per_second, decode_tps=self.decode.per_second)

    def seconds_at(self, speeds: Speeds) -> float | None:
        """How long the same tokens would take at other speeds."""
        if not speeds.decode_tps or self.completion.total is None:
            return None
        prefill = self.prefill.tokens / speeds.prefill_tps if speeds.prefill_tps else self.prefill.seconds
        return prefill + self.completion.total / speeds.decode_tps
