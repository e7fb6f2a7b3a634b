"""What a correct task costs, and which profiles nothing beats."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from rig.analysis.pairing import Pairing
from rig.analysis.score import ratio
from rig.analysis.sequential import Counts, verdict
from rig.analysis.summary import role_total
from rig.analysis.twins import headline_of
from rig.analysis.usage import Usage, peak, total
from rig.schema.episode import Episode, Key, Outcome
from rig.schema.profile import Price
from rig.schema.record import Json
from rig.schema.run import Run
from rig.schema.totals import UsageTotals

COST_NOISE = 0.1  # a box drifts by a few percent in a night, which no test on pairs would see through


@dataclass(frozen=True)
class Prices:
    """From the command line, for the profiles that have none of their own."""

    kwh: float | None = None
    million_tokens: tuple[float, float] | None = None  # the agent's prompt tokens, and those that it generates

    def of(self, run: Run, own: Price) -> Price:
        """A server on another box uses none of this one's energy."""
        prompt, completion = self.million_tokens or (None, None)
        is_remote = run.manifest.is_imported or any(start.machine.remote for start in run.starts)
        own = own.model_copy(update={"kwh": None}) if is_remote else own
        return own if own.is_stated else Price(input=prompt, output=completion, kwh=None if is_remote else self.kwh)


def money(episodes: Sequence[Episode], energy_wh: float | None, price: Price) -> float | None:
    """What the episodes cost. It is unknown if any part that has a price is."""
    agent, bills = _counted(episodes), list[tuple[float | None, float]]()
    if price.kwh is not None:
        bills += [(energy_wh, price.kwh / 1000)]
    if price.input is not None and price.output is not None:
        bills += [(agent.prompt.total, price.input / 1e6), (agent.completion.total, price.output / 1e6)]
        if price.cached_input is not None:  # a call whose server did not count them pays in full
            bills += [(agent.cached.known, (price.cached_input - price.input) / 1e6)]
    return total([None if amount is None else amount * rate for amount, rate in bills])


def share_of_energy(episodes: Sequence[Episode], used: Mapping[Key, float | None], whole: float | None) -> float | None:
    """Their share of a run's. `used` has each episode's, which is all that the GPUs used while it and others ran."""
    share = ratio(total([used[episode.key] for episode in episodes]), sum(filter(None, used.values())))
    return None if share is None or whole is None else share * whole


def _counted(episodes: Sequence[Episode]) -> UsageTotals:
    """An imported episode that tau2 lost cost something, and nobody knows how much."""
    is_known = all(episode.spans or episode.role_totals for episode in episodes)
    return role_total(episodes, "agent") if is_known else UsageTotals()


def costs(episodes: Sequence[Episode], passed: int, usages: Sequence[Usage], timed: bool, price: Price) -> Json:
    """What failed episodes cost is charged to the correct ones. `passed` counts a trap and its twin as one."""
    agent = role_total(episodes, "agent")
    seconds = total([episode.seconds for episode in episodes]) if timed else None
    energy, counted = total([usage.energy_wh for usage in usages]), _counted(episodes)
    spent = money(episodes, energy, price)  # money compares across machines, where times and energy do not
    return {
        "decode_tps": agent.decode.per_second if timed else None,
        "prefill_tps": agent.prefill.per_second if timed else None,
        "reasoning_tokens_per_episode": ratio(counted.reasoning.total, len(episodes)),
        "peak_gpu_memory_bytes": peak(usage.peak_gpu_memory_bytes for usage in usages),
        "peak_server_rss_bytes": peak(usage.peak_server_rss_bytes for usage in usages),
        "disturbed": any(usage.shared or usage.throttled for usage in usages),
        "price": price.model_dump() if price.is_stated else None,
        "money": spent,
        "per_correct_task": {
            "minutes": ratio(seconds, 60 * passed),
            "energy_wh": ratio(energy, passed) if timed else None,
            "tokens": ratio(counted.completion.total, passed),
            "money": ratio(spent, passed),
        },
    }


def money_notes(profiles: Sequence[tuple[str, Json]]) -> Iterator[str]:
    """Of each profile's name, and its costs with the counts of their episodes' `outcomes`."""
    prices = [each["price"] for _, each in profiles if each["price"]]
    unknown = {name: each["price"] for name, each in profiles if each["money"] is None}
    if prices and (unpriced := [name for name, price in unknown.items() if not price]):
        yield (
            f"Money is unknown for {', '.join(unpriced)}. Add a [price] table to the profile, or give --token-price, or"
            " --kwh-price for a model on this box."
        )
    if unmeasured := [name for name, price in unknown.items() if price]:
        yield f"Money is unknown for {', '.join(unmeasured)}, as the priced tokens or energy were not measured."
    by_tokens = [(name, each) for name, each in profiles if each["money"] and each["price"]["output"]]
    if cut := [name for name, each in by_tokens if each["outcomes"].get(Outcome.TIMEOUT)]:
        yield f"Money may be too low for {', '.join(cut)}: a reply that the time limit cut off has no token count."
    if any(each["kwh"] is None for each in prices) and any(each["kwh"] is not None for each in prices):
        yield (
            "Token prices cover only the agent's tokens. Energy is the GPUs' over whole episodes, with a simulator that"
            " runs on them, and without the price of the box."
        )


def mark_frontier(
    profiles: Sequence[Json],
    pairings: Sequence[Pairing],
    margin: float,
    alpha: float,
    bill: Callable[[Episode], float | None],
) -> str | None:
    """On pass rate against one cost, whose name it returns. `bill` gives an episode's money.

    That is money if it is known for all. Otherwise it is minutes, unless tokens are known for more profiles.
    """

    def known(cost: str) -> int:
        return sum(each["per_correct_task"][cost] is not None for each in profiles)

    is_priced = known("money") and all(each["money"] is not None for each in profiles if each["scored"])
    cost = "money" if is_priced else max("minutes", "tokens", key=known)
    spent: Callable[[Episode], float | None] = {
        "money": bill,
        "minutes": lambda episode: episode.seconds or None,
        "tokens": lambda episode: episode.totals("agent").completion.total or None,
    }[cost]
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
            scores, spending = pairing.verdict(margin, alpha), verdict(_cheaper_episodes(pairing, spent), 0, alpha)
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
    ours, theirs = (math.inf if (own := each["per_correct_task"][cost]) is None else own for each in (winner, loser))
    rests_on_time = cost == "minutes" or (cost == "money" and bool(loser["price"] and loser["price"]["kwh"]))
    saves = shown_cheaper and _is_clearly_less(ours, theirs) and not (rests_on_time and loser["disturbed"])
    is_behind = (headline_of(winner)["pass_rate"] or 0) < (headline_of(loser)["pass_rate"] or 0)
    return not is_behind and ours <= theirs and (shown_better or saves)


def _cheaper_episodes(pairing: Pairing, spent: Callable[[Episode], float | None]) -> Counts:
    """For a sign test: the pairs in which A was clearly the cheaper, and those in which B was."""
    both = [
        (a, b) for pair in pairing.distinct if (a := spent(pair.a)) is not None and (b := spent(pair.b)) is not None
    ]
    return Counts(sum(_is_clearly_less(a, b) for a, b in both), sum(_is_clearly_less(b, a) for a, b in both))


def _is_clearly_less(cost: float, other: float) -> bool:
    return cost < (1 - COST_NOISE) * other
