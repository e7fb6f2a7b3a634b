"""How much faster one profile is than another, from the turns that both played. docs/bench.md has the method."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from rig.analysis.ratios import ratio_interval
from rig.analysis.score import ratio
from rig.analysis.usage import Telemetry
from rig.schema.bench import Choice, Failure, Plan, Stage, Timing, TurnTiming, Written
from rig.schema.chat import CallMetrics
from rig.schema.hardware import Sample
from rig.schema.measurement import Measurement
from rig.schema.record import Json

ALPHA = 0.03  # shared among the rows. It is under 1 in 20 because timing noise is not normal
LEAST_STEPS = 8  # a shorter reply gives no decoding rate of its own
FIRST_DEPTH = 2048


@dataclass(frozen=True)
class Paired:
    """The seconds that the first profile and another would need for the same tokens, in each round."""

    rounds: list[tuple[float, float]]
    turns: int

    @property
    def speedup(self) -> float | None:
        return ratio(sum(first for first, _ in self.rounds), sum(other for _, other in self.rounds))

    @property
    def seconds_per_turn(self) -> float | None:
        return ratio(sum(first for first, _ in self.rounds), self.turns)


class _Cost(NamedTuple):
    before_reply: float
    per_token: float


def timings_of(timings: Iterable[Timing], profile: str, *stages: Stage) -> list[Timing]:
    return [each for each in timings if each.profile == profile and each.stage in stages]


def paired(first: Sequence[Timing], other: Sequence[Timing]) -> Paired:
    """Both are charged for the first one's reply lengths, so that a short reply does not pass for speed."""
    rounds, turns = [], 0
    for a, b in ((a, b) for a in first for b in other if a.round == b.round):
        both = _costs(a), _costs(b)
        lengths = {
            turn.turn: turn.whole_tokens - 1  # the first token comes out of the prefill
            for turn in a.turns
            if turn.whole_tokens and all(turn.turn in costs for costs in both)
        }
        ours, theirs = (
            sum(costs[turn].before_reply + steps * costs[turn].per_token for turn, steps in lengths.items())
            for costs in both
        )
        if ours and theirs:
            rounds.append((ours, theirs))
            turns += len(lengths)
    return Paired(rounds, turns)


def verdict(interval: tuple[float, float] | None) -> str | None:
    return interval and ("faster" if interval[0] > 1 else "slower" if interval[1] < 1 else "noise")


def _costs(timing: Timing) -> dict[str, _Cost]:
    shares = _shares(timing.turns)
    valid = [turn for turn in timing.turns if turn.is_valid and turn.meter.seconds]
    decoded = [turn for turn in valid if turn.meter.decode_tokens]
    usual = ratio(sum(shares[turn.turn][1] for turn in decoded), sum(t.meter.decode_tokens or 0 for t in decoded))
    if usual is None:
        return {}
    costs = {}
    for turn in valid:
        (waiting, decoding), steps = shares[turn.turn], turn.meter.decode_tokens or 0
        if steps or turn.meter.completion_tokens == 1:  # or its decoding cannot be told from its prefill
            per_token = decoding / steps if steps >= LEAST_STEPS else usual
            costs[turn.turn] = _Cost(waiting * (1 - _needless_share(turn)), per_token)
    return costs


def _phases(turn: TurnTiming) -> tuple[float, float, float]:
    """When it was sent, began to decode, and ended. A parser can hold the first token back, so count from the end."""
    ended = turn.began + (turn.meter.seconds or 0)
    return turn.began, max(turn.began, ended - (turn.meter.decode_seconds or 0)), ended


def _shares(turns: Sequence[TurnTiming]) -> dict[str, list[float]]:
    """Each turn's seconds before and while decoding. Turns played at once divide the time, and prefill goes first."""
    phases = {turn.turn: _phases(turn) for turn in turns}
    shares = {turn: [0.0, 0.0] for turn in phases}
    for start, end in pairwise(sorted({moment for each in phases.values() for moment in each})):
        for phase in (0, 1):
            if busy := [turn for turn, each in phases.items() if each[phase] <= start < each[phase + 1]]:
                for turn in busy:
                    shares[turn][phase] += (end - start) / len(busy)
                break
    return shares


def _needless_share(turn: TurnTiming) -> float:
    """Of the wait for the first token, what went on the recorded reply, which a real run has in its cache."""
    meter, (began, decoding, _) = turn.meter, _phases(turn)
    if not (turn.new_tokens and meter.prefill_tokens and meter.prefill_seconds and decoding > began):
        return 0
    return max(0, 1 - turn.new_tokens / meter.prefill_tokens) * min(1, meter.prefill_seconds / (decoding - began))


def _by_depth(meters: Iterable[CallMetrics]) -> list[Json]:
    bands = defaultdict[int, list[CallMetrics]](list)
    for meter in meters:
        if meter.prompt_tokens:
            bands[max(FIRST_DEPTH, 1 << (meter.prompt_tokens - 1).bit_length())].append(meter)

    def rate(parts: Iterable[tuple[float | None, float | None]]) -> float | None:
        known = [(tokens, seconds) for tokens, seconds in parts if tokens and seconds]
        return ratio(sum(tokens for tokens, _ in known), sum(seconds for _, seconds in known))

    return [
        {
            "up_to_tokens": depth,
            "turns": len(band),
            "prefill_tps": rate((meter.prefill_tokens, meter.prefill_seconds) for meter in band),
            "decode_tps": rate((meter.decode_tokens, meter.decode_seconds) for meter in band),
        }
        for depth, band in sorted(bands.items())
    ]


def _greedy_replies(first: Iterable[Timing], other: Iterable[Timing]) -> Json | None:
    ours, theirs = (
        {(timing.round, turn.greedy[0]): turn.greedy[1] for timing in timings for turn in timing.turns if turn.greedy}
        for timings in (first, other)
    )
    shared = ours.keys() & theirs.keys()
    return {"compared": len(shared), "changed": sum(ours[key] != theirs[key] for key in shared)} if shared else None


def _own_figures(timings: Sequence[Timing], telemetry: Telemetry) -> Json:
    played = [turn for timing in timings for turn in timing.turns]
    turns = [turn for turn in played if turn.is_valid]
    usage = telemetry.during([(None, turn.began, _phases(turn)[2]) for turn in played])
    lengths = [turn.meter.completion_tokens for turn in turns if turn.meter.completion_tokens]
    counted = [turn.meter for turn in turns if turn.meter.cached_tokens is not None]
    return {
        "concurrency": timings[0].concurrency if timings else None,
        "turns": len(turns),
        "turns_left_out": len(played) - len(turns),
        "replies_cut": sum(turn.is_cut for turn in turns),
        "reply_tokens": fmean(lengths) if lengths else None,
        "cached_share": ratio(sum(m.cached_tokens or 0 for m in counted), sum(m.prompt_tokens or 0 for m in counted)),
        "mean_power_w": usage.mean_power_w,
        "disturbed": bool(usage.shared or usage.throttled),
        "by_depth": _by_depth(turn.meter for turn in turns),
    }


def summary(stored: Measurement, samples: Iterable[Sample], names: Sequence[str]) -> Json:
    """`names` are the rows, of which the first is the reference."""
    timings, telemetry = stored.results(Timing), Telemetry(samples)
    plan = next(iter(stored.results(Plan)), Plan(turns_per_episode=0))
    choice, written = next(iter(stored.results(Choice)), None), stored.results(Written)
    errors = {failure.profile: failure.error for failure in stored.results(Failure)}
    # A search tests only its choice, and only on rounds that had no part in choosing it.
    alpha = ALPHA / (max(1, len(names) - 1) if plan.offered is None else 1)

    def row(name: str) -> Json:
        stage: Stage = "measure" if timings_of(timings, name, "measure") else "screen"
        first, own = (timings_of(timings, each, stage) for each in (names[0], name))
        is_first = name == names[0]
        pair = paired(first[:1], own[:1]) if is_first and stage == "screen" else paired(first, own)
        interval = ratio_interval(pair.rounds, alpha) if stage == "measure" and not is_first else None
        greedy = (timings_of(timings, each, stage, "greedy") for each in (names[0], name))
        return {
            "profile": name,
            "seconds_per_episode": pair.seconds_per_turn,
            "speedup": None if name in errors else pair.speedup,
            "interval": None if name in errors else interval,
            "verdict": "failed" if name in errors else verdict(interval),
            "stage": stage if own else None,
            "rounds": len(pair.rounds) if stage == "measure" else 0,
            "error": errors.get(name),
            "greedy_replies": None if is_first else _greedy_replies(*greedy),
            **_own_figures(own, telemetry),
        }

    rows = list(map(row, names))
    typical = rows[0]["seconds_per_episode"] and rows[0]["seconds_per_episode"] * plan.turns_per_episode
    for each in rows:
        seconds, watts = ratio(typical, each["speedup"]), each["mean_power_w"]
        each |= {
            "seconds_per_episode": seconds,
            "energy_wh": None if None in (seconds, watts) else watts * seconds / 3600,
        }
    search = {"chosen": choice and choice.profile, "written": written[-1].path if written else None}
    return {
        "turns_per_episode": plan.turns_per_episode or None,
        "profiles": rows,
        "search": None if plan.offered is None else search,
    }
