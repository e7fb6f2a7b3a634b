"""One benchmark's part of a report: its runs' scores side by side, and the tasks on which they differ."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from rig.analysis.summary import speeds_compare
from rig.analysis.twins import headline_of
from rig.analysis.usage import peak
from rig.report import text
from rig.report.episodes import result_of
from rig.report.names import short_names
from rig.report.run_section import RunSection
from rig.schema.episode import Episode, Outcome
from rig.schema.record import Json

MOST_RIVALS = 6
Played = tuple[RunSection, Episode]


@dataclass(frozen=True)
class Standing:
    """A profile's score, with what it is read against."""

    name: str
    short: str
    whole: Json  # a run's summary, or a profile of a comparison
    size: float | None
    speed: float | None

    @property
    def score(self) -> Json:
        return headline_of(self.whole)


@dataclass(frozen=True)
class Cell:
    """One profile's trials of one task."""

    result: str  # passed, failed, mixed, open or none
    words: str
    address: dict[str, str]


@dataclass(frozen=True)
class TaskRow:
    task: str
    cells: list[Cell]
    flip: dict[str, str] | None  # the address of a pass and a failure side by side
    pass_rate: float


def no_skill(whole: Json) -> tuple[str, float | None]:
    """What needs no skill, in the terms of the leading score."""
    if script := whole["best_script"]:
        return "the best script with no skill", script["pass_rate"]
    return "doing nothing", whole["do_nothing"]["pass_rate"] if headline_of(whole) is whole else None


def no_skill_range(wholes: Sequence[Json]) -> tuple[str, list[float]]:
    """Its lowest and highest score, which differ if the runs played other tasks."""
    found = list(map(no_skill, wholes))
    rates = [rate for _, rate in found if rate is not None]
    label = next((label for label, rate in found if rate is not None), found[0][0])
    return label, sorted({min(rates), max(rates)}) if rates else []


class BenchmarkSection:
    def __init__(self, sections: Sequence[RunSection], compared: Json | str | None) -> None:
        """`compared` is the comparison of its runs, or why they do not compare."""
        self.name, self.sections = sections[0].benchmark, sections
        self.compared = None if isinstance(compared, str) else compared
        self.refusal = compared if isinstance(compared, str) else None
        self.short = short_names([section.profile for section in sections])
        # Which runs are one profile's: those that a comparison pooled, or without one, those of a series.
        pooled = {path: each["name"] for each in (self.compared or {}).get("profiles", ()) for path in each["runs"]}
        self._side = {
            each: pooled.get(each.run.path) or (each.run.profile.name, each.run.pins.series) for each in sections
        }

    @cached_property
    def standings(self) -> list[Standing]:
        """A comparison pools a series, and counts only the tasks that all have played."""
        sizes = {each.run.path: peak(start.weights_bytes for start in each.run.starts) for each in self.sections}
        if self.compared:
            profiles = self.compared["profiles"]
            rows = [(each["name"], each, sizes[each["runs"][0]], each["decode_tps"]) for each in profiles]
        else:
            timed = speeds_compare(each.run for each in self.sections)
            speeds = [each.summary["agent"]["decode_tps"] if timed else None for each in self.sections]
            rows = [
                (each.profile, each.summary, sizes[each.run.path], speed)
                for each, speed in zip(self.sections, speeds, strict=True)
            ]
        short = short_names([name for name, *_ in rows])
        return [Standing(name, short[name], whole, size, speed) for name, whole, size, speed in rows]

    def no_skill(self) -> tuple[str, list[float]]:
        return no_skill_range([each.whole for each in self.standings])

    def groups(self) -> Iterator[tuple[str, list[tuple[str, list[Json | None]]]]]:
        """For each way to group tasks, such as by family: each group's leading score in each run."""
        ways = [section.summary["groups"] for section in self.sections]
        for way in dict.fromkeys(way for own in ways for way in own):
            named = [own.get(way, {}) for own in ways]
            names = sorted({name for own in named for name in own})
            yield way, [(name, [headline_of(own[name]) if name in own else None for own in named]) for name in names]

    @cached_property
    def _by_task(self) -> dict[str, list[Played]]:
        tasks = defaultdict(list)
        for section in self.sections:
            for episode in section.run.started():
                tasks[episode.task].append((section, episode))
        return tasks

    def rivals(self, section: RunSection, episode: Episode) -> list[Played]:
        """The episodes that ended the other way on the same problem: other profiles' of that trial first."""
        opposite = {"passed": "failed", "failed": "passed"}.get(result_of(episode))
        found = [
            (theirs, other)
            for theirs, other in self._by_task[episode.task]
            if result_of(other) == opposite
            and other.drawn == episode.drawn
            and (theirs is section or other.trial == episode.trial)
        ]
        return sorted(found, key=lambda each: self._side[each[0]] == self._side[section])[:MOST_RIVALS]

    def flip(self, section: RunSection, episode: Episode) -> dict[str, str] | None:
        """The address of a failure beside another profile's pass."""
        for theirs, other in self.rivals(section, episode) if result_of(episode) == "failed" else ():
            if self._side[theirs] != self._side[section]:
                return {"open": theirs.key(other), "beside": section.key(episode)}
        return None

    @cached_property
    def tasks(self) -> list[TaskRow]:
        """Those that flipped come first, and then the hardest."""
        rows = [
            TaskRow(
                task,
                [self._cell(section, task, played) for section in self.sections],
                next(filter(None, (self.flip(*each) for each in played)), None),
                sum(episode.passed for _, episode in played) / len(played),
            )
            for task, played in self._by_task.items()
            if played
        ]
        return sorted(rows, key=lambda row: (not row.flip, row.pass_rate))

    def _cell(self, section: RunSection, task: str, played: Sequence[Played]) -> Cell:
        trials = [episode for theirs, episode in played if theirs is section]
        if not trials:
            return Cell("none", _words(Outcome.NOT_RUN), {})
        results = [result_of(episode) for episode in trials]
        result = results[0] if len(set(results)) == 1 else "mixed"
        if len(trials) == 1:
            return Cell(result, _words(trials[0].outcome), {"open": section.key(trials[0])})
        still_open = f", {results.count('open')} open" if "open" in results else ""
        address = {"profile": section.profile, "benchmark": self.name, "task": task}
        return Cell(result, f"{results.count('passed')} of {len(trials)} passed{still_open}", address)


def _words(outcome: Outcome) -> str:
    return outcome.value.replace("_", " ")


def span(rates: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(f"{rate:.0%}" for rate in rates)) or text.UNKNOWN
