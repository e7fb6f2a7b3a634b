"""The agent's speed on each call, against how much of the context was in use."""

from rig.schema.chat import Call
from rig.schema.episode import Episode
from rig.schema.record import Json
from rig.schema.totals import UsageTotals

MOST_POINTS = 1000


class Depths:
    def __init__(self) -> None:
        self._points: list[tuple[int, dict[str, float | None]]] = []
        self._seen, self._stride = 0, 1

    def see(self, episode: Episode) -> None:
        for call in episode.steps:
            if isinstance(call, Call) and call.role == "agent" and call.meter.prompt_tokens and call.meter.timed_by:
                self._seen += 1
                if self._seen % self._stride == 0:
                    totals = UsageTotals.of(call)
                    speeds = {"decode": totals.decode.per_second, "prefill": totals.prefill.per_second}
                    self._points.append((call.meter.prompt_tokens, speeds))
        if len(self._points) > MOST_POINTS:
            self._points, self._stride = self._points[::2], self._stride * 2

    def figure(self, phase: str) -> Json | None:
        known = [(depth, speeds[phase]) for depth, speeds in self._points if speeds[phase] is not None]
        if not known:
            return None
        x, y = zip(*known, strict=True)
        marker = {"color": "--accent", "size": 6, "opacity": 0.6}
        axes = {
            "xaxis": {"title": "tokens in the prompt", "rangemode": "tozero"},
            "yaxis": {"title": f"{phase} tok/s", "rangemode": "tozero"},
        }
        return {"data": [{"x": x, "y": y, "mode": "markers", "marker": marker}], "layout": {"height": 240, **axes}}
