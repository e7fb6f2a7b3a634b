"""What a correct task costs, and which profiles nothing beats."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import ge

from rig.analysis.score import ratio
from rig.analysis.summary import role_total
from rig.analysis.usage import Usage, peak, total
from rig.protocol.episode import Episode
from rig.protocol.record import Json


@dataclass(frozen=True)
class Prices:
    kwh: float | None = None
    million_tokens: tuple[float, float] | None = None  # the agent's prompt tokens, and those that it generates


def costs(episodes: Sequence[Episode], usages: Sequence[Usage], timed: bool, prices: Prices) -> Json:
    """What failed episodes cost is charged to the correct ones."""
    agent, passed = role_total(episodes, "agent"), sum(episode.passed for episode in episodes)
    seconds = total([episode.seconds for episode in episodes if episode.spans]) if timed else None
    energy = total([usage.energy_wh for usage in usages]) if timed else None
    bills = [] if prices.kwh is None else [(energy, prices.kwh / 1000)]
    for tokens, price in zip((agent.prompt, agent.completion), prices.million_tokens or (), strict=False):
        bills.append((tokens.total, price / 1e6))
    return {
        "decode_tps": agent.decode.per_second if timed else None,
        "prefill_tps": agent.prefill.per_second if timed else None,
        "reasoning_tokens_per_episode": ratio(agent.reasoning.total, len(episodes)),
        "peak_gpu_memory_bytes": peak(usage.peak_gpu_memory_bytes for usage in usages),
        "peak_server_rss_bytes": peak(usage.peak_server_rss_bytes for usage in usages),
        "per_correct_task": {
            "minutes": ratio(seconds, 60 * passed),
            "energy_wh": ratio(energy, passed),
            "tokens": ratio(agent.completion.total, passed),
            "money": ratio(total([None if amount is None else amount * price for amount, price in bills]), passed),
        },
    }


def mark_frontier(profiles: Sequence[Json]) -> str | None:
    """On pass rate against one cost: the first that is known for every profile with a pass. Returns its name."""
    scoring = [profile for profile in profiles if profile["passed"]]
    known = (
        name for name in ("minutes", "tokens") if all(each["per_correct_task"][name] is not None for each in scoring)
    )
    cost = next(known, None) if scoring else None

    def standing(profile: Json) -> tuple[float, float]:
        return profile["pass_rate"] or 0, -(profile["per_correct_task"][cost] or float("inf"))

    for profile in profiles:
        profile["beaten_by"] = cost and [
            other["name"]
            for other in profiles
            if standing(other) != standing(profile) and all(map(ge, standing(other), standing(profile)))
        ]
        profile["on_frontier"] = cost and not profile["beaten_by"]
    return cost
