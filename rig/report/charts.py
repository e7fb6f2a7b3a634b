"""The report's charts, as Plotly figures. Colours name the page's CSS variables, so that they follow its theme."""

from collections.abc import Callable, Sequence
from html import escape
from math import ceil

from rig.analysis.twins import headline_of
from rig.analysis.usage import gpu_memory, peak, total_power
from rig.report import text
from rig.schema.chat import Call
from rig.schema.episode import Episode
from rig.schema.hardware import SAMPLE_SECONDS, Sample
from rig.schema.record import Json
from rig.schema.run import Run
from rig.schema.totals import UsageTotals

MOST_POINTS = 1000
GIB = 2**30
_SENSORS: dict[str, Callable[[Sample], float | None]] = {
    "GPU W": total_power,
    "GPU °C": lambda sample: peak(gpu.temperature_c for gpu in sample.gpus),
    "GPU GiB": lambda sample: (used := gpu_memory(sample)) and used / GIB,
    "server GiB": lambda sample: sample.server_rss_bytes and sample.server_rss_bytes / GIB,
    "CPU %": lambda sample: sample.cpu_percent,
}


def _label(words: str) -> str:
    return escape(words, quote=False)  # Plotly reads some tags in its labels


def timeline(run: Run, samples: Sequence[Sample]) -> Json | None:
    spans = sorted(
        ((span, episode) for episode in run.episodes.values() for span in episode.spans), key=lambda each: each[0].start
    )
    if not spans:
        return None
    began = spans[0][0].start
    unit, per = ("hours", 3600) if max(span.end for span, _ in spans) - began > 3 * 3600 else ("minutes", 60)
    lanes: list[float] = []
    bars: dict[str, Json] = {}
    for span, episode in spans:
        lane = next((lane for lane, free in enumerate(lanes) if free <= span.start + 0.01), len(lanes))
        lanes[lane : lane + 1] = [span.end]
        kind = "passed" if episode.passed else "open" if episode.outcome.is_open else "failed"
        style = {"type": "bar", "orientation": "h", "name": kind, "hoverinfo": "text", "textposition": "none"}
        marker = {"color": f"--{kind}", "line": {"color": "--card", "width": int(len(spans) < 150)}}
        bar = bars.setdefault(kind, {**style, "marker": marker, "base": [], "x": [], "y": [], "text": []})
        said = _label(f"task {text.shortened(episode.task, 50)}: {episode.outcome}, {text.duration(episode.seconds)}")
        for key, value in (
            ("base", (span.start - began) / per),
            ("x", (span.end - span.start) / per),
            ("y", lane),
            ("text", said),
        ):
            bar[key].append(value)

    step = ceil(len(samples) / MOST_POINTS) or 1
    sensors = {
        name: read for name, read in _SENSORS.items() if any(read(sample) is not None for sample in samples[::step])
    }
    rows = len(sensors) + 1
    layout: Json = {
        "height": 110 + 90 * rows,
        "barmode": "overlay",
        "xaxis": {"title": unit, "anchor": f"y{rows if rows > 1 else ''}"},
    }
    layout["yaxis"] = {
        "domain": [1 - 0.9 / rows, 1],
        "title": "episodes",
        "showticklabels": False,
        "showgrid": False,
        "zeroline": False,
    }
    lines = []
    for row, (name, read) in enumerate(sensors.items(), 2):
        layout[f"yaxis{row}"] = {
            "domain": [1 - row / rows, 1 - (row - 0.85) / rows],
            "title": name,
            "rangemode": "tozero",
        }
        for node in dict.fromkeys(sample.node for sample in samples):
            x, y = list[float](), list[float | None]()
            for sample in [each for each in samples if each.node == node][::step]:
                if x and (sample.at - began) / per - x[-1] > 10 * step * SAMPLE_SECONDS / per:  # rig was not running
                    x, y = [*x, x[-1]], [*y, None]
                x.append(round((sample.at - began) / per, 4))
                y.append((reading := read(sample)) and round(reading, 2))
            look = {"mode": "lines", "line": {"color": "--accent", "width": 1.5}, "showlegend": False}
            lines.append({"x": x, "y": y, "yaxis": f"y{row}", "name": _label(node or name), **look})
    return {"data": [*bars.values(), *lines], "layout": layout}


class Depths:
    """The agent's speed on each call, against how much of the context was in use."""

    def __init__(self) -> None:
        self._points: list[tuple[int, float | None, float | None]] = []
        self._seen, self._stride = 0, 1

    def see(self, episode: Episode) -> None:
        for call in episode.steps:
            if isinstance(call, Call) and call.role == "agent" and call.meter.prompt_tokens and call.meter.timed_by:
                self._seen += 1
                if self._seen % self._stride == 0:
                    totals = UsageTotals.of(call)
                    self._points.append((call.meter.prompt_tokens, totals.decode.per_second, totals.prefill.per_second))
        if len(self._points) > MOST_POINTS:
            self._points, self._stride = self._points[::2], self._stride * 2

    def figure(self) -> Json | None:
        if not self._points:
            return None
        depth, decode, prefill = zip(*self._points, strict=True)
        style = {
            "x": depth,
            "mode": "markers",
            "marker": {"color": "--accent", "size": 6, "opacity": 0.6},
            "showlegend": False,
        }
        layout = {
            "height": 340,
            "xaxis": {"title": "prompt tokens", "anchor": "y2"},
            "yaxis": {"title": "decode tok/s", "domain": [0.55, 1], "rangemode": "tozero"},
            "yaxis2": {"title": "prefill tok/s", "domain": [0, 0.45], "rangemode": "tozero"},
        }
        return {
            "data": [
                {"y": decode, "name": "decode", **style},
                {"y": prefill, "name": "prefill", "yaxis": "y2", **style},
            ],
            "layout": layout,
        }


def frontier(comparison: Json) -> Json | None:
    cost = comparison["frontier_cost"]
    placed = sorted(
        (each for each in comparison["profiles"] if cost and each["per_correct_task"][cost]),
        key=lambda each: each["per_correct_task"][cost],
    )
    if not placed:
        return None

    def points(profiles: Sequence[Json]) -> Json:
        return {
            "x": [each["per_correct_task"][cost] for each in profiles],
            "y": [headline_of(each)["pass_rate"] for each in profiles],
        }

    best = {
        **points([each for each in placed if each["on_frontier"]]),
        "name": "frontier",
        "mode": "lines+markers",
        "hoverinfo": "skip",
    }
    best |= {
        "line": {"color": "--accent", "dash": "dot"},
        "marker": {"size": 18, "symbol": "circle-open", "color": "--accent"},
    }
    profiles = []
    for place, each in enumerate(placed):
        score = headline_of(each)
        low, high = score["interval"]
        reach = {
            "array": [high - score["pass_rate"]],
            "arrayminus": [score["pass_rate"] - low],
            "thickness": 1,
            "width": 0,
        }
        marker = {"size": 10, "color": f"--c{place % 9}"}
        profiles.append(
            {**points([each]), "name": _label(each["name"]), "mode": "markers", "marker": marker, "error_y": reach}
        )
    axes = {
        "xaxis": {"title": f"{cost} per correct task", "rangemode": "tozero"},
        "yaxis": {"title": "pass^1", "range": [0, 1.03], "tickformat": ".0%"},
    }
    return {"data": [*profiles, best], "layout": {"height": 380, **axes}}
