"""What a correct task costs, and which profiles nothing beats."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from rig.analysis.pairing import Pairing
from rig.analysis.score import ratio
from rig.analysis.sequential import Counts, verdict
from rig.analysis.summary import role_total
from rig.analysis.twins import headline_of
from rig.analysis.usage import Usage, peak, total
from rig.schema.episode import Episode
from rig.schema.record import Json
from rig.schema.totals import UsageTotals

COST_NOISE = 0.1  # a box drifts by a few percent in a night, which no test on pairs would see through


@dataclass(frozen=True)
class Prices:
    kwh: float | None = None
    million_tokens: tuple[float, float] | None = None  # the agent's prompt tokens, and those that it generates


def costs(episodes: Sequence[Episode], passed: int, usages: Sequence[Usage], timed: bool, prices: Prices) -> Json:
    """What failed episodes cost is charged to the correct ones. `passed` counts a trap and its twin as one."""
    agent = role_total(episodes, "agent")
    seconds = total([episode.seconds for episode in episodes]) if timed else None
    energy = total([usage.energy_wh for usage in usages]) if timed else None
    # An imported episode that tau2 lost cost something, and nobody knows how much.
    counted = agent if all(episode.spans or episode.role_totals for episode in episodes) else UsageTotals()
    bills = [] if prices.kwh is None else [(energy, prices.kwh / 1000)]
    for tokens, price in zip((counted.prompt, counted.completion), prices.million_tokens or (), strict=False):
        bills.append((tokens.total, price / 1e6))
    return {
        "decode_tps": agent.decode.per_second if timed else None,
        "prefill_tps": agent.prefill.per_second if timed else None,
        "reasoning_tokens_per_episode": ratio(counted.reasoning.total, len(episodes)),
        "peak_gpu_memory_bytes": peak(usage.peak_gpu_memory_bytes for usage in usages),
        "peak_server_rss_bytes": peak(usage.peak_server_rss_bytes for usage in usages),
        "disturbed": any(usage.shared or usage.throttled for usage in usages),
        "per_correct_task": {
            "minutes": ratio(seconds, 60 * passed),
            "energy_wh": ratio(energy, passed),
            "tokens": ratio(counted.completion.total, passed),
            "money": ratio(total([None if amount is None else amount * price for amount, price in bills]), passed),
        },
    }


def mark_frontier(profiles: Sequence[Json], pairings: Sequence[Pairing], margin: float, alpha: float) -> str | None:
    """On pass rate against one cost: minutes, unless tokens are known for more profiles. Returns its name."""

    def known(cost: str) -> int:
        return sum(each["per_correct_task"][cost] is not None for each in profiles)

    cost = max("minutes", "tokens", key=known)
    # With no pass, a correct task costs without end; with an unknown cost, a profile cannot be placed.
    placed = {
        each["name"]: each
        for each in profiles
        if known(cost) and (each["per_correct_task"][cost] is not None or headline_of(each)["pass_rate"] == 0)
    }
    beaten_by: dict[str, list[str]] = {name: [] for name in placed}
    for pairing in pairings:
        if {pairing.a.name, pairing.b.name} <= placed.keys():
            a, b = placed[pairing.a.name], placed[pairing.b.name]
            scores, spending = pairing.verdict(margin, alpha), verdict(_cheaper_episodes(pairing, cost), 0, alpha)
            is_level = scores == "equivalent" or (scores == "undecided" and not pairing.open)
            for winner, loser, way in ((a, b, "better"), (b, a, "worse")):
                if _beats(winner, loser, cost, scores == way, is_level and spending == way):
                    beaten_by[loser["name"]].append(winner["name"])
    for profile in profiles:
        rivals = beaten_by.get(profile["name"])
        profile |= {"beaten_by": rivals, "on_frontier": None if rivals is None else not rivals}
    return cost if known(cost) else None


def _beats(winner: Json, loser: Json, cost: str, shown_better: bool, shown_cheaper: bool) -> bool:
    """It is behind on neither figure, and a test puts it ahead on one."""
    ours, theirs = (each["per_correct_task"][cost] or math.inf for each in (winner, loser))
    saves = shown_cheaper and _is_clearly_less(ours, theirs) and not (cost == "minutes" and loser["disturbed"])
    is_behind = (headline_of(winner)["pass_rate"] or 0) < (headline_of(loser)["pass_rate"] or 0)
    return not is_behind and ours <= theirs and (shown_better or saves)


def _cheaper_episodes(pairing: Pairing, cost: str) -> Counts:
    """For a sign test: the pairs in which A was clearly the cheaper, and those in which B was."""

    def spent(episode: Episode) -> float | None:
        return episode.seconds if cost == "minutes" else episode.totals("agent").completion.total

    both = [(a, b) for pair in pairing.distinct if (a := spent(pair.a)) and (b := spent(pair.b))]
    return Counts(sum(_is_clearly_less(a, b) for a, b in both), sum(_is_clearly_less(b, a) for a, b in both))


def _is_clearly_less(cost: float, other: float) -> bool:
    return cost < (1 - COST_NOISE) * other
