"""A forecast, as text."""

from collections.abc import Callable, Iterator

from rig.report import text
from rig.schema.record import Json
from rig.schema.units import plural


def spread(quantiles: Json, show: Callable[[float], str], unit: str = "") -> str:
    return f"{show(quantiles['p50'])}{unit} (80% interval {show(quantiles['p10'])} to {show(quantiles['p90'])})"


def forecast_lines(forecast: Json) -> list[str]:
    return text.labelled(_facts(forecast))


def _facts(forecast: Json) -> Iterator[tuple[str, str]]:
    boxes = f" on {forecast['boxes']} boxes" if forecast["boxes"] > 1 else ""
    yield (
        "forecast",
        f"{plural(forecast['episodes'], 'episode')}{boxes} in {spread(forecast['seconds'], text.duration)}",
    )
    if forecast["energy_wh"]:
        yield "GPU energy", spread(forecast["energy_wh"], text.figure, " Wh")
    if forecast["episodes_by_deadline"]:
        yield "by the deadline", spread(forecast["episodes_by_deadline"], text.count, " episodes")
    for profile in forecast["profiles"]:
        loading = f", with {text.duration(profile['load_seconds'])} to load" if profile["load_seconds"] else ""
        own = f"{spread(profile['seconds'], text.duration)}, " if len(forecast["profiles"]) > 1 else ""
        yield profile["profile"], f"{own}from {profile['source']}{loading}"
        width = profile["interval_width"]
        learned = (
            f"the score's 95% interval will be about {width * 100:.0f} points wide"
            if width
            else "no episode is likely to finish"
        )
        yield "", f"{learned}; {profile['stuck_chance']:.1%} of episodes may reach their time limit"
    if len(forecast["profiles"]) > 1 and not forecast["detectable_difference"]:
        yield "comparison", "has too few pairs to find any difference"
    elif forecast["detectable_difference"]:
        yield (
            "comparison",
            f"finds a difference of {forecast['detectable_difference'] * 100:.0f} points or more with 80% power",
        )
