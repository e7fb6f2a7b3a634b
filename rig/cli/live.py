"""Progress on standard error: a live line on a terminal, and plain lines anywhere."""

import logging
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from rig.analysis.budget import Part, budget
from rig.analysis.study import StoredStudy
from rig.report import text
from rig.report.forecast import forecast_lines, outlook_lines
from rig.schema.episode import Key, Outcome
from rig.schema.events import Ended, Event, ModelCallEvent, ServersStarted
from rig.schema.record import Json
from rig.schema.run import Run
from rig.schema.units import plain, plural
from rig.servers.stream import Stream
from rig.workflows.forecasts import LiveForecast

log = logging.getLogger(__name__)
TURN_LINE_SECONDS = 10
FORECAST_SECONDS = 5


class Display:
    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._is_announced = False
        self._deadline: float | None = None
        self._nodes: set[str | None] = set()
        self._run: Run | None = None
        self._forecasts: dict[str, LiveForecast] = {}
        self._streams: dict[Key, tuple[str, Stream]] = {}
        self._turn_logged = self._forecast_made = time.monotonic()
        self._ends_at: float | None = None

    def streaming(self, key: Key, role: str, stream: Stream) -> None:
        self._streams[key] = role, stream

    def planned(self, outlook: Json | None) -> None:
        for line in outlook_lines(outlook):
            log.info("%s", line)

    def round_ended(self, study: StoredStudy) -> None:
        pass

    def playing(self) -> None:
        if not self._is_announced:
            self._is_announced = True
            self._forecast(self._deadline, announce=True)

    def happened(self, run: Run, event: Event) -> None:
        self._run, now = run, time.monotonic()
        self._nodes |= {event.node} if isinstance(event, ServersStarted) else set()
        match event:
            case ServersStarted() if run.path not in self._forecasts and not run.manifest.probe:
                self._forecasts[run.path], self._deadline = LiveForecast(run), event.deadline
            case ModelCallEvent(call=call) if now - self._turn_logged > TURN_LINE_SECONDS:
                self._turn_logged, episode = now, run.episodes[event.task, event.trial]
                speed = text.figure(episode.totals(call.role).decode.per_second)
                level = logging.DEBUG if self._is_terminal else logging.INFO
                log.log(level, "  task %s, turn %d: %s at %s tok/s", event.task, episode.turns, call.role, speed)
            case Ended():
                self._streams.pop((event.task, event.trial), None)
                if now - self._forecast_made > FORECAST_SECONDS:
                    self._forecast(None)
                episode = run.episodes[event.task, event.trial]
                why = f" ({text.shortened(event.detail, 120)})" if event.detail else ""
                took = f"{plural(episode.turns, 'turn')}, {text.duration(episode.seconds)}"
                log.info(
                    "task %s, trial %d: %s%s; %s. %s",
                    event.task,
                    event.trial,
                    event.outcome,
                    why,
                    took,
                    self._standing(run),
                )

    def _forecast(self, deadline: float | None, announce: bool = False) -> None:
        parts = [part for live in self._forecasts.values() if (part := live.part())]
        forecast = budget(parts, deadline and deadline - time.time(), len(self._nodes)) if parts else None
        self._forecast_made = time.monotonic()
        self._ends_at = self._forecast_made + forecast["seconds"]["p50"] if forecast else None
        if announce:
            self.announce(parts, forecast)

    def announce(self, parts: Sequence[Part], forecast: Json | None) -> None:
        unknown = "No forecast until an episode has ended: this series is new."
        for line in forecast_lines(forecast) if forecast else [unknown]:
            log.info("%s", line)

    def _standing(self, run: Run) -> str:
        scored = sum(count for outcome, count in list(run.outcomes.items()) if outcome.is_scored)
        left = max(0, self._ends_at - time.monotonic()) if self._ends_at and scored < len(run.episodes) else 0
        benchmarks = {each.run.pins.benchmark.domain for each in self._forecasts.values()}
        name = run.profile.name + (f" on {run.pins.benchmark.domain}" if len(benchmarks) > 1 else "")
        standing = f"{name}: {run.outcomes[Outcome.PASSED]} of {scored} passed, {len(run.episodes) - scored} to go"
        return standing + (f", about {text.duration(left)} left" if left else "")

    def status(self) -> str:
        if (run := self._run) is None:
            return ""
        lines = [self._standing(run)]
        for key, (role, stream) in list(self._streams.items())[:8]:
            doing = (
                f"{stream.pieces:,} tokens at {text.figure(stream.live_tps)} tok/s"
                if stream.pieces
                else "reading the prompt"
            )
            elapsed = text.duration(time.monotonic() - stream.began)
            lines += [
                f"task {text.shortened(key[0], 40)}, turn {run.episodes[key].turns + 1}: {role}, {doing} ({elapsed})"
            ]
        return plain("\n".join(lines))


@contextmanager
def showing(shown: Display) -> Iterator[Display]:
    with ExitStack() as stack:
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live
            from rich.text import Text

            console = Console(stderr=True, markup=False, highlight=False, emoji=False)
            live = Live(
                get_renderable=lambda: Text(shown.status(), style="bold"),
                console=console,
                refresh_per_second=2,
                transient=True,
                redirect_stdout=False,
            )
            stack.enter_context(live)
        yield shown
