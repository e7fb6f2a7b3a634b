"""How far each profile's probabilities are from the baseline's, and whether more tokens could change their order."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from rig.analysis.divergence import agrees, divergence, mean_interval
from rig.analysis.intervals import pass_interval
from rig.schema.drift import PARTS, Answer, Cost, Forced
from rig.schema.record import Json

DEPTHS = (0, 4096, 8192, 16384, 32768, 65536)
WORST_CALLS = 3
# Before a profile may stop early.
LEAST_SHARE, LEAST_CONVERSATIONS, WIDEST_INTERVAL = 1 / 3, 12, 1.5
NO_DIVERGENCE = 1e-5  # the floor is never taken to be lower: a server's probabilities are no more exact
_TOKEN = np.dtype([("kl", float), ("least", float), ("listed", float), ("agrees", bool), ("part", int), ("depth", int)])


@dataclass(frozen=True)
class Compared:
    """One answer under one profile."""

    answer: Answer
    forced: Forced
    tokens: np.ndarray  # of _TOKEN

    @classmethod
    def of(cls, answer: Answer, forced: Forced) -> "Compared":
        tokens = np.zeros(len(forced.predictions), _TOKEN)
        if forced.predictions:
            tokens["kl"], tokens["least"], tokens["listed"] = divergence(answer.tops, forced.predictions)
            tokens["agrees"] = list(map(agrees, answer.tops, forced.predictions))
            tokens["part"] = [PARTS.index(part) for part, start, end in answer.windows for _ in range(start, end)]
            tokens["depth"] = np.add(answer.positions, len(answer.prompt))
        return cls(answer, forced, tokens)

    @property
    def in_calls(self) -> np.ndarray:
        return np.flatnonzero(self.tokens["part"] == PARTS.index("tool_calls"))

    @property
    def first_change(self) -> int | None:
        """Among the forced tokens, the first of its calls at which the likeliest token is another."""
        return next((int(place) for place in self.in_calls if not self.tokens["agrees"][place]), None)

    @property
    def call_kl(self) -> float:
        return float(self.tokens["kl"][self.in_calls].sum())


def compared_by_profile(answers: Iterable[Answer], passes: Iterable[Forced]) -> dict[str | None, list[Compared]]:
    by_id, found = {answer.id: answer for answer in answers}, dict[str | None, list[Compared]]()
    for forced in passes:
        if forced.answer in by_id:  # or its line was damaged
            found.setdefault(forced.profile, []).append(Compared.of(by_id[forced.answer], forced))
    return found


def figures(compared: Sequence[Compared], field: str = "depth", low: float = 0, high: float = np.inf) -> Json:
    """Over the tokens whose `field` is from `low` up to `high`."""
    groups: dict[str, list[np.ndarray]] = {}
    for each in compared:
        if len(chosen := each.tokens[(low <= each.tokens[field]) & (each.tokens[field] < high)]):
            groups.setdefault(each.answer.conversation, []).append(chosen)
    if not groups:
        unknown = ("kl", "interval", "kl_min", "kl_p99", "top1_agreement", "listed_probability")
        return dict.fromkeys(unknown) | {"tokens": 0, "conversations": 0}
    conversations = [np.concatenate(group) for group in groups.values()]
    tokens = np.concatenate(conversations)
    sums, counts = np.array([(each["kl"].sum(), len(each)) for each in conversations]).T
    return {
        "kl": float(tokens["kl"].mean()),
        "interval": mean_interval(sums, counts),
        "kl_min": float(tokens["least"].mean()),
        "kl_p99": float(np.quantile(tokens["kl"], 0.99)),
        "top1_agreement": float(tokens["agrees"].mean()),
        "listed_probability": float(tokens["listed"].mean()),
        "tokens": len(tokens),
        "conversations": len(conversations),
    }


def summary(compared: Sequence[Compared]) -> Json:
    bands = [
        {"from": low, "to": high, **figures(compared, "depth", low, high or np.inf)}
        for low, high in pairwise([*DEPTHS, None])
        if low is not None
    ]
    return {
        **figures(compared),
        **_calls(compared),
        "parts": {part: figures(compared, "part", place, place + 1) for place, part in enumerate(PARTS)},
        "depths": [band for band in bands if band["tokens"]],
        "turns": sum(bool(each.forced.predictions) for each in compared),
        "turns_too_long": sum(not each.forced.predictions for each in compared),
        "turns_with_other_prompt": sum(each.forced.same_prompt is False for each in compared),
        "cost": sum((each.forced.cost for each in compared), Cost()).model_dump(),
    }


def changed_calls(compared: Iterable[Compared]) -> list[Compared]:
    """The worst first."""
    return sorted((each for each in compared if each.first_change is not None), key=lambda each: -each.call_kl)


def _calls(compared: Sequence[Compared]) -> Json:
    changes: dict[str, list[bool]] = {}
    for each in compared:
        if len(each.in_calls):
            changes.setdefault(each.answer.conversation, []).append(each.first_change is not None)
    calls, changed = sum(map(len, changes.values())), changed_calls(compared)
    worst = [
        {
            "conversation": each.answer.conversation,
            "turn": each.answer.turn,
            "kl": each.call_kl,
            "baseline": "".join(each.answer.pieces[each.answer.windows[-1].start :]),
            "profile": each.forced.own_call,
        }
        for each in changed
        if each.forced.own_call is not None
    ]
    return {
        "calls": calls,
        "calls_changed": len(changed) / calls if calls else None,
        "calls_changed_interval": pass_interval((sum(each), len(each)) for each in changes.values()),
        "worst_calls": worst[:WORST_CALLS],
    }


def is_at_floor(found: Json, floor: Json) -> bool | None:
    """Whether nothing shows it to be further from the baseline than the baseline is from itself."""
    if not found["interval"] or not floor["interval"]:
        return None
    return bool(found["interval"][0] <= max(floor["interval"][1], NO_DIVERGENCE))


def are_apart(one: Json, other: Json) -> bool:
    first, second = one["interval"], other["interval"]
    return bool(first and second and (first[1] < second[0] or second[1] < first[0]))


def is_settled(name: str, found: Mapping[str, Json], floor: Json, tokens: int) -> bool:
    """Whether its place among the profiles is clear. `found` are their figures so far, and `tokens` all there are."""
    own = found[name]
    if own["tokens"] < LEAST_SHARE * tokens or own["conversations"] < LEAST_CONVERSATIONS or not floor["interval"]:
        return False
    low, high = own["interval"]
    if is_at_floor(own, floor):
        return bool(high <= WIDEST_INTERVAL * max(floor["interval"][1], NO_DIVERGENCE))
    others = (each for other, each in found.items() if other != name and each["interval"])
    return high <= WIDEST_INTERVAL * low and all(are_apart(own, each) for each in others)
