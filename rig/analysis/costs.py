"""What a correct task costs, and which profiles nothing beats."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import ge

from rig.analysis.score import ratio
from rig.analysis.summary import role_total
from rig.analysis.usage import Usage, peak, total
from rig.protocol.episode import Episode
from rig.protocol.record import Json
from rig.protocol.tally import Tally


@dataclass(frozen=True)
class Prices:
    kwh: float | None = None
    million_tokens: tuple[float, float] | None = None  # the agent's prompt tokens, and those that it generates


def costs(episodes: Sequence[Episode], usages: Sequence[Usage], timed: bool, prices: Prices) -> Json:
    """What failed episodes cost is charged to the correct ones."""
    agent, passed = role_total(episodes, "agent"), sum(episode.passed for episode in episodes)
    seconds = total([episode.seconds for episode in episodes]) if timed else None
    energy = total([usage.energy_wh for usage in usages]) if timed else None
    # An imported episode that tau2 lost cost something, and nobody knows how much.
    counted = agent if all(episode.spans or episode.tallies for episode in episodes) else Tally()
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


def mark_frontier(profiles: Sequence[Json]) -> str | None:
    """On pass rate against one cost: minutes, unless tokens are known for more profiles. Returns its name."""

    def known(cost: str) -> int:
        return sum(each["per_correct_task"][cost] is not None for each in profiles)

    cost = max("minutes", "tokens", key=known)

    def standing(profile: Json) -> tuple[float, float]:
        return profile["pass_rate"], -(profile["per_correct_task"][cost] or math.inf)

    # With no pass, a correct task costs without end; with an unknown cost, a profile cannot be placed.
    placed = [each for each in profiles if each["per_correct_task"][cost] is not None or each["pass_rate"] == 0]
    for profile in profiles:
        profile |= {"beaten_by": None, "on_frontier": None}
        if known(cost) and profile in placed:
            rivals = (other for other in placed if standing(other) != standing(profile))
            profile["beaten_by"] = [
                other["name"] for other in rivals if all(map(ge, standing(other), standing(profile)))
            ]
            profile["on_frontier"] = not profile["beaten_by"]
    return cost if known(cost) else None
