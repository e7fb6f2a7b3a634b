"""Profiles' scores against what they cost, as Plotly figures."""

from collections.abc import Callable
from html import escape

from rig.report.benchmark_section import BenchmarkSection, Standing, span
from rig.schema.record import Json

GIB = 2**30
_COSTS = {"minutes": "minutes", "tokens": "tokens written", "money": "money"}
_TOP = 1.3
_CHARACTERS_ACROSS = 30  # on a phone


def label(words: str) -> str:
    return escape(words, quote=False)  # Plotly reads some tags in its labels


def against_size(benchmark: BenchmarkSection) -> Json | None:
    return _against(benchmark, "file size, GiB", lambda each: each.size and each.size / GIB)


def against_speed(benchmark: BenchmarkSection) -> Json | None:
    return _against(benchmark, "tokens written a second", lambda each: each.speed)


def against_cost(benchmark: BenchmarkSection) -> Json | None:
    if not (cost := benchmark.compared and benchmark.compared["frontier_cost"]):
        return None
    return _against(benchmark, f"{_COSTS[cost]} per correct task", lambda each: each.whole["per_correct_task"][cost])


def _against(benchmark: BenchmarkSection, title: str, read: Callable[[Standing], float | None]) -> Json | None:
    known = [(x, each) for each in benchmark.standings if (x := read(each)) is not None and each.score["interval"]]
    if len(known) < 2:
        return None
    xs, placed = zip(*sorted(known, key=lambda pair: pair[0]), strict=True)
    scores = [each.score for each in placed]
    reach = {
        "array": [score["interval"][1] - score["pass_rate"] for score in scores],
        "arrayminus": [score["pass_rate"] - score["interval"][0] for score in scores],
    }
    points = {
        "x": xs,
        "y": [score["pass_rate"] for score in scores],
        "error_y": reach | {"thickness": 1, "width": 0, "color": "--accent"},
        "mode": "markers",
        "marker": {"size": 9, "color": "--accent"},
        "cliponaxis": False,
        "showlegend": False,
        "hovertext": [label(f"{each.name}: {each.score['pass_rate']:.1%}") for each in placed],
        "hoverinfo": "text+x",
    }
    room = max(xs[-1] - xs[0], xs[-1] / 5) / 8 or 1  # so that a difference of noise does not fill the axis
    least, most = xs[0] - room, xs[-1] + room
    # Quants lie too close for names beside their points. So they are spread along the top, each with a line.
    slots = [least + (most - least) * (place + 0.5) / len(xs) for place in range(len(xs))]
    names = {"tickvals": slots, "ticktext": [label(each.short) for each in placed], "tickfont": {"color": "--ink"}}
    above = {"overlaying": "x", "side": "top", "showgrid": False, "zeroline": False, "ticklabeloverflow": "allow"}
    leaders = {
        "x": [at for slot, x in zip(slots, xs, strict=True) for at in (slot, x + (slot - x) / 4, x, None)],
        "y": [at for score in scores for at in (_TOP, 1.05, score["pass_rate"], None)],
        "mode": "lines",
        "line": {"color": "--faint", "width": 0.5},
        "xaxis": "x2",
        "showlegend": False,
        "hoverinfo": "skip",
    }
    longest = max(len(each.short) for each in placed)
    is_upright = longest * len(xs) > _CHARACTERS_ACROSS
    layout = {
        "height": 230 + 7 * longest * is_upright,
        "xaxis": {"title": title, "range": [least, most], "fixedrange": True},
        "xaxis2": {"range": [least, most], "fixedrange": True, "tickangle": -90 * is_upright, **names, **above},
        "yaxis": {"title": "score", "range": [-0.05, _TOP], "tickvals": [0, 0.5, 1], "tickformat": ".0%"},
    }
    return {"data": [leaders, points], "layout": layout | _floor(benchmark)}


def _floor(benchmark: BenchmarkSection) -> Json:
    words, rates = benchmark.no_skill()
    if not rates:
        return {}
    line = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": rates[-1], "y1": rates[-1]}
    look = {"line": {"color": "--faint", "dash": "dash", "width": 1.5}, "layer": "below"}
    return {"shapes": [line | look | {"name": f"{words}: {span(rates)}", "showlegend": True}], "showlegend": True}
