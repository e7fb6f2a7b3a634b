"""A forecast, as text."""

from collections.abc import Callable, Iterator

from rig.analysis.budget import NIGHT_SECONDS
from rig.report import text
from rig.schema.record import Json
from rig.schema.units import plural

WIDEST_USEFUL_MARGIN = 0.25


def spread(quantiles: Json, show: Callable[[float], str], unit: str = "") -> str:
    return f"{show(quantiles['p50'])}{unit} (80% interval {show(quantiles['p10'])} to {show(quantiles['p90'])})"


def forecast_lines(forecast: Json) -> list[str]:
    lines = [*text.labelled(_facts(forecast)), *outlook_lines(forecast.get("outlook"))]
    if tonight := forecast.get("outlook_by_deadline"):
        chance = max(each["chance"] for each in tonight["equal"])
        clears = f"clear an equal profile at most {chance:.0%} of the time" if chance else "cannot clear a profile"
        lines += [f"By the deadline, each gets about {_pairs(tonight)}, which {clears}. The same command continues it."]
    return lines


def _pairs(outlook: Json) -> str:
    counts = (f"{count:,} {text.GROUPS[group]}" for group, count in outlook["pairs"].items())
    return f"{' and '.join(counts)} pairs"


def outlook_lines(outlook: Json | None) -> Iterator[str]:
    """What a study's pairs can decide, and what would help if that is little."""
    if outlook is None:
        return
    noisy, quiet = outlook["equal"]
    yield f"Over the whole plan, each profile gets {_pairs(outlook)} with the baseline."
    if outlook["greedy"]:
        yield "At temperature 0 a second trial would repeat the first, so each task is played once."
    if loss := outlook["detectable_loss"]:
        yield f"A profile that is {loss * 100:.0f} points behind will be found worse four times in five."
    if quiet["chance"]:
        yield (
            f"An equal profile will be shown no worse by {outlook['margin'] * 100:g} points {noisy['chance']:.0%} of"
            f" the time if {noisy['flips']:.0%} of pairs differ by chance, and {quiet['chance']:.0%} if"
            f" {quiet['flips']:.0%} do."
        )
    if noisy["chance"] < 0.5:
        ways = ["set a temperature above 0 and raise --trials" if outlook["greedy"] else "raise --trials"]
        ways += ["add tasks or a benchmark"]
        if outlook["earlier_baseline"]:  # the others play no more than it did
            ways = [f"first {ways[0]} or add tasks in the baseline's own run"]
        if (margin := noisy["smallest_margin"]) and margin <= WIDEST_USEFUL_MARGIN:
            ways += [f"use --margin {margin * 100:.0f}"]
        chance = "is unlikely to clear a profile" if quiet["chance"] else "can clear no profile"
        each = " of each kind" * (len(outlook["pairs"]) > 1)
        need = f": that takes about {noisy['median_pairs']:,} pairs{each}" if noisy["median_pairs"] else ""
        yield f"This plan {chance}{need}. To help: {', or '.join(ways)}."


def _facts(forecast: Json) -> Iterator[tuple[str, str]]:
    boxes = f" on {forecast['boxes']} boxes" if forecast["boxes"] > 1 else ""
    yield (
        "forecast",
        f"{plural(forecast['episodes'], 'episode')}{boxes} in {spread(forecast['seconds'], text.duration)}",
    )
    if forecast["nights"]["p90"] > 1:
        night = text.duration(forecast["deadline_seconds"] or NIGHT_SECONDS)
        yield "nights", f"{spread(forecast['nights'], text.count)}, of {night} each"
    if forecast["energy_wh"]:
        yield "GPU energy", spread(forecast["energy_wh"], text.figure, " Wh")
    if forecast["episodes_by_deadline"]:
        yield "by the deadline", spread(forecast["episodes_by_deadline"], text.count, " episodes")
    has_several = len({profile["benchmark"] for profile in forecast["profiles"]}) > 1
    for profile in forecast["profiles"]:
        loading = f", with {text.duration(profile['load_seconds'])} to load" if profile["load_seconds"] else ""
        own = f"{spread(profile['seconds'], text.duration)}, " if len(forecast["profiles"]) > 1 else ""
        yield (
            profile["profile"] + f" on {profile['benchmark']}" * has_several,
            f"{own}from {profile['source']}{loading}",
        )
        width = profile["interval_width"]
        learned = (
            f"the score's 95% interval will be about {width * 100:.0f} points wide"
            if width
            else "no episode is likely to finish"
        )
        yield "", f"{learned}; {profile['stuck_chance']:.1%} of episodes may reach their time limit"
    if has_several or forecast.get("outlook"):
        return
    if len(forecast["profiles"]) > 1 and not forecast["detectable_difference"]:
        yield "comparison", "has too few pairs to find any difference"
    elif forecast["detectable_difference"]:
        yield (
            "comparison",
            f"finds a difference of {forecast['detectable_difference'] * 100:.0f} points or more with 80% power",
        )
