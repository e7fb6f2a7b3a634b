"""A run's episodes over time, above what its sensors read, as a Plotly figure.

In every figure, colours name the page's CSS variables, so that they follow its theme.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

from rig.analysis.usage import gpu_memory, peak, total_power
from rig.report import text
from rig.report.depths import MOST_POINTS
from rig.report.episodes import result_of
from rig.report.run_section import RunSection
from rig.report.score_charts import GIB, label
from rig.schema.hardware import SAMPLE_SECONDS, Sample
from rig.schema.record import Json

GAP_SECONDS = 10 * SAMPLE_SECONDS  # after so long without a sample, rig was not running


class Sensor(NamedTuple):
    title: str
    read: Callable[[Sample], float | None]
    combine: Callable[[list[float]], float]  # the readings that share a point; a peak must not be averaged away


_SENSORS = (
    Sensor("GPU power, W", total_power, fmean),
    Sensor("hottest GPU, °C", lambda sample: peak(gpu.temperature_c for gpu in sample.gpus), max),
    Sensor("GPU memory, GiB", lambda sample: (used := gpu_memory(sample)) and used / GIB, max),
    Sensor("server RAM, GiB", lambda sample: sample.server_rss_bytes and sample.server_rss_bytes / GIB, max),
    Sensor("CPU, %", lambda sample: sample.cpu_percent, fmean),
)


def unread(samples: Sequence[Sample]) -> list[str]:
    """Of power and temperature, those that have no chart."""
    named = zip(("power", "temperature"), _SENSORS, strict=False)
    return [name for name, sensor in named if all(sensor.read(sample) is None for sample in samples)]


def figure(section: RunSection) -> Json | None:
    spans = [span for episode in section.run.episodes.values() for span in episode.spans]
    if not spans:
        return None
    began, ended = min(span.start for span in spans), max(span.end for span in spans)
    unit, per = ("hours", 3600) if ended - began > 3 * 3600 else ("minutes", 60)
    sensors = [each for each in _SENSORS if any(each.read(sample) is not None for sample in section.samples)]
    rows = len(sensors) + 1
    hidden = {"showticklabels": False, "showgrid": False, "zeroline": False}
    layout: Json = {
        "height": 80 + 115 * rows,
        "barmode": "overlay",
        "showlegend": True,
        "xaxis": {"title": f"{unit} since the first episode", "anchor": f"y{rows if rows > 1 else ''}"},
        "yaxis": {"domain": [1 - 0.8 / rows, 1], "title": "episodes", **hidden},
    }
    lines = []
    for row, sensor in enumerate(sensors, 2):
        domain = [1 - row / rows, 1 - (row - 0.85) / rows]
        layout[f"yaxis{row}"] = {"domain": domain, "title": sensor.title, "rangemode": "tozero"}
        for node in dict.fromkeys(sample.node for sample in section.samples):
            times, readings = zip(
                *_points([each for each in section.samples if each.node == node], sensor), strict=True
            )
            look = {"mode": "lines" if len(times) > 2 else "markers", "line": {"color": "--accent", "width": 1.5}}
            x = [round((at - began) / per, 4) for at in times]
            name = label(node or sensor.title)
            lines.append({"x": x, "y": readings, "yaxis": f"y{row}", "name": name, "showlegend": False, **look})
    return {"data": [*_bars(section, began, per), *lines], "layout": layout}


def _points(samples: Sequence[Sample], sensor: Sensor) -> Iterator[tuple[float, float | None]]:
    """At most about MOST_POINTS, with a break in the line wherever nothing was read."""
    width, last = max(1, len(samples) / MOST_POINTS) * SAMPLE_SECONDS, samples[0].at
    for _, group in groupby(samples, lambda sample: sample.at // width):
        own = list(group)
        if own[0].at - last > GAP_SECONDS:
            yield last, None
        known = [reading for sample in own if (reading := sensor.read(sample)) is not None]
        yield own[0].at, round(sensor.combine(known), 2) if known else None
        last = own[-1].at


def _bars(section: RunSection, began: float, per: float) -> list[Json]:
    spans = [(span, episode) for episode in section.run.episodes.values() for span in episode.spans]
    lanes: list[float] = []
    bars: dict[str, Json] = {}
    for span, episode in sorted(spans, key=lambda each: each[0].start):
        lane = next((lane for lane, free in enumerate(lanes) if free <= span.start + 0.01), len(lanes))
        lanes[lane : lane + 1] = [span.end]
        result = result_of(episode)
        style = {"type": "bar", "orientation": "h", "name": result, "hoverinfo": "text", "textposition": "none"}
        marker = {"color": f"--{result}", "line": {"color": "--card", "width": int(len(spans) < 150)}}
        bar = bars.setdefault(result, {**style, "marker": marker})
        said = f"task {text.shortened(episode.task, 50)}: {episode.outcome}, {text.duration(episode.seconds)}"
        values = {"base": (span.start - began) / per, "x": (span.end - span.start) / per, "y": lane}
        for key, value in (values | {"text": label(said), "customdata": section.key(episode)}).items():
            bar.setdefault(key, []).append(value)
    return list(bars.values())
