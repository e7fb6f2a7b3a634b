"""The page on one run or several."""

import importlib.util
import secrets
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markupsafe import Markup

from rig.analysis.account import next_command
from rig.analysis.compare import Conversations
from rig.analysis.twins import headline_of
from rig.report import benchmark_section, comparison, episodes, result, score_charts, study, terms, text, timeline
from rig.report.benchmark_section import BenchmarkSection, no_skill, no_skill_range, span
from rig.report.measurement import Page
from rig.report.rendering import PAGE, render
from rig.report.run_section import RunSection
from rig.report.text import Row
from rig.schema.episode import Episode
from rig.schema.hardware import Sample
from rig.schema.record import Json, digest
from rig.schema.run import Run
from rig.schema.units import plural

_MODULES = (benchmark_section, comparison, result, score_charts, study, terms, text, timeline)


@dataclass
class Report:
    runs: Sequence[Run]
    summaries: Mapping[str, Json]  # by a run's path, as are the samples
    samples: Mapping[str, Sequence[Sample]]
    conversations: Conversations
    signals: Callable[[Run], Callable[[Episode], episodes.Signals]]
    comparisons: Mapping[str, Json | str]  # by benchmark: its runs' comparison, or why they do not compare
    table: Json | None  # a study's
    folder: str | None  # of the study or comparison
    measurements: Sequence[tuple[Json, Page]]
    unstarted: Sequence[str]  # a note on each profile of the folder that has no run

    @cached_property
    def sections(self) -> list[RunSection]:
        return [
            RunSection(name, run, self.summaries[run.path], self.samples[run.path])
            for name, run in zip(self._names(), self.runs, strict=True)
        ]

    def _names(self) -> list[str]:
        """Profiles' names, with the folder where one stands for two models, or for two runs of a benchmark."""
        if self.table:
            named = {score["run"]: row["profile"] for row in self.table["profiles"] for score in row["scores"].values()}
            return [named[run.path] for run in self.runs]
        return [run.profile.name + f"@{run.path}" * self._is_ambiguous(run.profile.name) for run in self.runs]

    def _is_ambiguous(self, name: str) -> bool:
        own = [run.pins for run in self.runs if run.profile.name == name]
        models, benchmarks = {digest(pins.agent.identity()) for pins in own}, {pins.benchmark.domain for pins in own}
        return len(models) > 1 or len(benchmarks) < len(own)

    @cached_property
    def benchmarks(self) -> list[BenchmarkSection]:
        own = defaultdict(list)
        for section in self.sections:
            own[section.benchmark].append(section)
        return [BenchmarkSection(sections, self.comparisons.get(name)) for name, sections in own.items()]

    @property
    def compared(self) -> Json | None:
        """The comparison that leads the page."""
        return self.benchmarks[0].compared if len(self.benchmarks) == 1 and not self.table else None

    def html(self) -> Iterator[str]:
        spec = importlib.util.find_spec("plotly")  # for its script alone: importing it would cost a second
        assert spec and spec.origin
        scripts = [PAGE / f"{name}.js" for name in ("elements", "address", "conversation", "list")]
        scripts += [Path(spec.origin).parent / "package_data/plotly.min.js", PAGE / "charts.js"]
        style, *scripts_text = (Markup(path.read_text(encoding="utf-8")) for path in (PAGE / "report.css", *scripts))
        modules = {module.__name__.rpartition(".")[2]: module for module in _MODULES}
        return render(
            "report.html", report=self, nonce=secrets.token_hex(16), style=style, scripts=scripts_text, **modules
        )

    def episodes(self) -> Iterator[Json]:
        for benchmark in self.benchmarks:
            for section in benchmark.sections:
                signals = self.signals(section.run)
                for episode in self.conversations(section.run):
                    section.see(episode)
                    yield episodes.describe(section.run, episode, signals(episode)) | {
                        "key": section.key(episode),
                        "profile": section.profile,
                        "short": benchmark.short[section.profile],
                        "benchmark": benchmark.name,
                        "rivals": [theirs.key(other) for theirs, other in benchmark.rivals(section, episode)],
                        "flip": benchmark.flip(section, episode),
                    }

    def overview(self) -> tuple[Row, list[Row]]:
        """A row for each profile, a column for each benchmark, and under each what needs no skill."""
        columns = {each.name: each for each in self.benchmarks}
        if self.table:
            header, rows = study.profile_table(self.table)
            domains = {run.path: run.pins.benchmark.domain for run in self.runs}
            scores = [each for row in self.table["profiles"] for each in row["scores"].items()]
            columns = {name: columns[domains[score["run"]]] for name, score in scores}
        else:
            header = ["profile", *columns]
            cells = {(each.profile, each.benchmark): study.score_cell(each.summary) for each in self.sections}
            profiles = dict.fromkeys(each.profile for each in self.sections)
            rows = [[name, *(cells.get((name, column), "not run") for column in columns)] for name in profiles]
        floors: dict[str, dict[str, str]] = defaultdict(dict)
        for name, benchmark in columns.items():
            label, rates = no_skill_range([each.summary for each in benchmark.sections])
            floors[label][name] = span(rates) if rates else "unknown"
        return header, [*rows, *([label, *(own.get(name, "") for name in header[1:])] for label, own in floors.items())]

    def cleared_against_a_failing_baseline(self) -> bool:
        """Being no worse than a baseline that fails says nothing."""
        if not self.table or all(each["verdict"] != "no_worse" for each in self.table["against_baseline"]):
            return False
        summaries = [self.summaries[score["run"]] for score in self.table["profiles"][0]["scores"].values()]
        margin = self.table["margin"]
        return all((headline_of(each)["pass_rate"] or 0) <= max(margin, no_skill(each)[1] or 0) for each in summaries)

    def headline(self) -> str:
        if self.table:
            return study.headline(self.table)
        if not self.compared:
            first, benchmarks = self.sections[0], ", ".join(each.name for each in self.benchmarks)
            return f"{first.profile if len(self.runs) == 1 else plural(len(self.runs), 'run')} on {benchmarks}"
        if len(self.compared["profiles"]) == 2:
            return comparison.verdict_sentence(self.compared, self.compared["margin"])
        rates = {
            profile["name"]: rate
            for profile in self.compared["profiles"]
            if (rate := headline_of(profile)["pass_rate"]) is not None
        }
        if not rates:
            return "No task was scored in every one of these runs"
        best, *tied = [name for name, rate in rates.items() if rate == max(rates.values())]
        if tied:
            return f"{' and '.join([best, *tied])} tie for the highest score"
        winners = [
            {"better": pair["a"], "worse": pair["b"]}.get(pair["verdict"]) for pair in self.compared["comparisons"]
        ]
        beaten = winners.count(best)
        return (
            f"{best} scores highest, and is shown to be better than {beaten} of the other"
            f" {len(self.compared['profiles']) - 1}"
        )

    def next_command(self) -> tuple[str, str]:
        runs = self.runs
        if self.folder and (self.unstarted or (self.table and self.table["state"] != "complete")):
            return shlex.join(["rig", "resume", self.folder]), "plays what the study has left"
        if len(runs) == 1:
            return next_command(runs[0])
        if self.compared and any(pair["verdict"] == "undecided" for pair in self.compared["comparisons"]):
            undecided = (pair for pair in self.compared["comparisons"] if pair["verdict"] == "undecided")
            if closing := [each["command"] for pair in undecided for each in pair["open"] if each["command"]]:
                return closing[0], "gives open episodes a result"
            for run in runs:
                command, why = next_command(run)
                if command.startswith("rig resume"):
                    return command.replace(shlex.quote(run.path), shlex.quote(self.folder or run.path)), why
        if len(self.benchmarks) == 1 and self.benchmarks[0].refusal:
            commands = (shlex.join(["rig", "rescore", run.path, *_one_grader(runs)]) for run in runs)
            return "; ".join(commands), "grades them all with the same tasks and grader"
        alike = [run.path for run in runs if run.pins.benchmark.domain == runs[0].pins.benchmark.domain]
        if self.folder and all(Path(run.path).is_relative_to(self.folder) for run in runs):
            alike = [self.folder]
        return shlex.join(["rig", "analyze", *alike]), "finds suspect tasks, and where the failures went wrong"


def _one_grader(runs: Sequence[Run]) -> Iterator[str]:
    """Options for `rig rescore`, without which each run would keep its own tasks and judge."""
    graders = [run.pins.graded_by for run in runs if run.has_other_grader or not run.manifest.is_imported]
    if graders and len({run.pins.graded_by.source for run in runs}) > 1:
        yield from ("--tau2" if graders[0].suite == "tau2" else "--suite", graders[0].source)
    judges = [run.pins.judge.profile if run.pins.judge else None for run in runs]
    if len(set(judges)) > 1:
        yield from ("--judge", next(filter(None, judges)))
