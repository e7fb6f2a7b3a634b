"""The report on one run or several, as a page or as Markdown."""

import importlib.util
import secrets
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from markupsafe import Markup

from rig.analysis.account import next_command
from rig.analysis.compare import Conversations
from rig.analysis.score import by_task
from rig.analysis.twins import headline_of
from rig.report import charts, comparison, result, study, text
from rig.report.rendering import PAGE, render
from rig.report.run_section import RunSection
from rig.schema.hardware import Sample
from rig.schema.record import Json
from rig.schema.run import Run


class Report:
    def __init__(
        self,
        runs: Sequence[Run],
        summaries: Sequence[Json],
        samples: Mapping[str, Sequence[Sample]],
        conversations: Conversations,
        compared: Json | None,
        refusal: str | None,
        comparison: str | None,
        table: Json | None = None,
    ) -> None:
        self.compared, self.refusal, self._comparison_folder = compared, refusal, comparison
        self.table = table  # a study's
        names = [run.profile.name + (f" on {run.pins.benchmark.domain}" if table else "") for run in runs]
        names = names if len(set(names)) == len(names) else [run.path for run in runs]
        self.sections = [
            RunSection(*each, samples[each[1].path], conversations) for each in zip(names, runs, summaries, strict=True)
        ]

    def html(self) -> Iterator[str]:
        spec = importlib.util.find_spec("plotly")  # for its script alone: importing it would cost a second
        assert spec and spec.origin
        sources = {
            "plotly": Path(spec.origin).parent / "package_data/plotly.min.js",
            "script": PAGE / "report.js",
            "style": PAGE / "report.css",
        }
        inlined = {name: Markup(path.read_text(encoding="utf-8")) for name, path in sources.items()}
        return self._render("report.html", nonce=secrets.token_hex(16), **inlined)

    def markdown(self) -> Iterator[str]:
        for section in self.sections:
            for _ in section.episodes():
                pass
        return self._render("record.md")

    def _render(self, template: str, **extra: object) -> Iterator[str]:
        modules = {"text": text, "result": result, "comparison": comparison, "charts": charts, "study": study}
        return render(template, report=self, **modules, **extra)

    def headline(self) -> str:
        if self.table:
            return study.headline(self.table)
        if not self.compared:
            return self.sections[0].name if len(self.sections) == 1 else f"{len(self.sections)} runs"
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
        runs = [section.run for section in self.sections]
        if self.table and self.table["state"] != "complete":
            return shlex.join(["rig", "resume", self.table["run"]]), "plays what the study has left"
        if len(runs) == 1:
            return next_command(runs[0])
        if self.compared and any(pair["verdict"] == "undecided" for pair in self.compared["comparisons"]):
            undecided = (pair for pair in self.compared["comparisons"] if pair["verdict"] == "undecided")
            if closing := [each["command"] for pair in undecided for each in pair["open"] if each["command"]]:
                return closing[0], "gives open episodes a result"
            for run in runs:
                command, why = next_command(run)
                if command.startswith("rig resume"):
                    return command.replace(shlex.quote(run.path), shlex.quote(self._comparison_folder or run.path)), why
        if self.refusal and len({run.pins.benchmark.domain for run in runs}) == 1:
            return "; ".join(
                shlex.join(["rig", "rescore", run.path]) for run in runs
            ), "grades them all with the same tasks and grader"
        alike = [run.path for run in runs if run.pins.benchmark.domain == runs[0].pins.benchmark.domain]
        return shlex.join(["rig", "analyze", *alike]), "finds suspect tasks, and where the failures went wrong"

    def grid(self) -> list[tuple[str, list[tuple[int, int]]]]:
        """For each task, hardest first: each run's passes and scored trials."""
        played = [by_task(section.run.episodes.values()) for section in self.sections]
        if len({section.run.pins.benchmark.domain for section in self.sections}) > 1:
            return []  # a task's id means another task in each
        tasks = dict.fromkeys(task for own in played for task in own)
        rows = [
            (task, [(sum(each.passed for each in own.get(task, ())), len(own.get(task, ()))) for own in played])
            for task in tasks
        ]
        return sorted(rows, key=lambda row: sum(passes for passes, _ in row[1]) / sum(trials for _, trials in row[1]))

    def groups(self) -> dict[str, list[tuple[str, ...]]]:
        tables: dict[str, dict[str, dict[str, str]]] = {}
        for section in self.sections:
            for way, named in section.summary["groups"].items():
                for name, rate, interval, *_ in result.group_rows(named):
                    tables.setdefault(way, {}).setdefault(name, {})[section.name] = f"{rate} ({interval})"
        return {
            way: [
                (name, *(cells.get(section.name, text.UNKNOWN) for section in self.sections))
                for name, cells in rows.items()
            ]
            for way, rows in tables.items()
        }
