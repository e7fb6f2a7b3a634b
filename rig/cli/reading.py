"""The runs that a command's arguments name, read once for all its views."""

import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from rig.analysis.compare import compare
from rig.analysis.costs import Prices
from rig.analysis.pooling import Side, by_model
from rig.analysis.sequential import MARGIN
from rig.analysis.study import StoredStudy, is_complete
from rig.analysis.study_table import study_table
from rig.analysis.summary import summarise
from rig.analysis.usage import Telemetry
from rig.report.comparison import comparison_lines
from rig.report.result import result_lines
from rig.report.study import study_lines
from rig.schema.episode import Episode
from rig.schema.errors import BadInput, RigError
from rig.schema.hardware import Sample
from rig.schema.record import Json
from rig.schema.run import Run
from rig.store.comparison import ComparisonFolder, find_runs
from rig.store.folder import RunFolder
from rig.system.progress import counting
from rig.workflows.pricing import reprice
from rig.workflows.progress import progress

log = logging.getLogger(__name__)


class Runs:
    def __init__(self, references: Sequence[str], prices: Prices | None = None) -> None:
        """Each is a run, a comparison's folder, or a series, whose runs are pooled."""
        self._unreadable: dict[str, str] = {}
        self.groups = [
            group
            for reference in counting("Reading runs", references, len(references))
            for group in self._read(reference)
        ]
        self.runs = [run for group in self.groups for run in group]
        paths = [Path(run.path).resolve() for run in self.runs]
        if len(set(paths)) < len(paths):
            raise BadInput("A run is named twice, by itself or in its series. Name each once.")
        self._home = ComparisonFolder.find(references[0]) if len(references) == 1 else None
        folder = ComparisonFolder.find(references[0])
        self.folder = str(folder.path) if folder else None
        self._margin = folder.read().margin if folder else MARGIN
        reprice([*self.earlier, *self.runs], prices or Prices())

    @cached_property
    def study(self) -> StoredStudy | None:
        """If one study's folder was named."""
        if not self._home:
            return None
        rules, by_path = self._home.read(), {run.path: run for run in self.runs}
        paths = {member: str(folder.path) for member, folder in self._home.runs(rules).items()}
        runs = {member: by_path[path] for member, path in paths.items() if path in by_path}
        return StoredStudy(rules, runs, self._home.baseline_runs(rules))

    @property
    def earlier(self) -> list[Run]:
        """A baseline's runs from before the study."""
        return list(self.study.earlier.values()) if self.study else []

    @property
    def is_study(self) -> bool:
        """Whether it has a baseline or several benchmarks, and so a table in place of a comparison."""
        return self.study is not None and not self.study.rules.is_plain

    @property
    def _task_timeout(self) -> float | None:
        """As it was last given. A run that had no work then has an older one."""
        return max(self.runs, key=lambda run: run.starts[-1].at if run.starts else 0).task_timeout

    @property
    def is_complete(self) -> bool:
        return self.study.is_complete(self._task_timeout) if self.study else not self.unfinished

    @property
    def unstarted(self) -> list[str]:
        study = self.study
        needed = study.needed(self._task_timeout) - study.runs.keys() if study else set()
        names = sorted(member.profile for member in needed)
        remedy = f"Try again with: rig resume {self.folder}"
        return [
            f"'{name}' has no results, as its server has not come up yet. {remedy}" for name in dict.fromkeys(names)
        ]

    def _read(self, reference: str) -> list[list[Run]]:
        try:
            folders = find_runs([reference])
        except BadInput:
            if not (pooled := self._read_series(reference)):
                raise
            return [pooled]
        return [[folder.read()] for folder in folders]

    def _read_series(self, reference: str) -> list[Run]:
        """SERIES, or SERIES@RUN for those of its runs that the same server played as RUN."""
        series, _, like = reference.partition("@")
        runs = []
        for folder in RunFolder.all() if re.fullmatch("[0-9a-f]{6,}", series) else ():
            try:
                if folder.read(calls=False).pins.series.startswith(series):
                    runs.append(folder.read())
            except RigError as error:
                if _may_belong(folder, series):
                    self._unreadable[str(folder.path)] = f"It could not be read: {error}"
                    log.warning("%s is left out of series %s. %s", folder.path, series, error)
        if len({run.pins.series for run in runs}) != 1:
            return []
        groups = by_model(runs)
        if like:
            path = RunFolder.find(like).path.resolve()
            groups = [group for group in groups if any(Path(run.path).resolve() == path for run in group)]
        if len(groups) > 1:
            raise BadInput(
                f"Series {series} has runs from {len(groups)} profiles or URLs whose weights rig could not verify, so"
                f" they are not pooled. Name one of: {', '.join(f'{series}@{group[0].path}' for group in groups)}"
            )
        return groups[0] if groups else []

    @cached_property
    def samples(self) -> dict[str, list[Sample]]:
        return {run.path: RunFolder(Path(run.path)).samples() for run in (*self.earlier, *self.runs)}

    @cached_property
    def summaries(self) -> list[Json]:
        return [summarise(run, self.samples[run.path]) | self._progress(run) for run in self.runs]

    @cached_property
    def summary_of(self) -> dict[str, Json]:
        earlier = [summarise(run, self.samples[run.path]) for run in self.earlier]
        return {summary["run"]: summary for summary in (*earlier, *self.summaries)}

    def _progress(self, run: Run) -> Json:
        """A run that its study no longer needs is complete."""
        return progress([run], [run], run.path not in self.unfinished, forecasts=not self.study)

    @cached_property
    def unfinished(self) -> dict[str, Run]:
        runs = self.runs
        if study := self.study:
            runs = [study.runs[member] for member in study.needed(self._task_timeout) & study.runs.keys()]
        return {run.path: run for run in runs if not is_complete(run, run.task_timeout)}

    def conversations(self, run: Run) -> Iterator[Episode]:
        return counting(f"Reading {run.path}", RunFolder(Path(run.path)).conversations(run), len(run.episodes))

    def result(self, margin: float | None = None) -> tuple[Json, Callable[[Json], Iterable[str]]]:
        """Of one run or one study's folder, with what turns it into lines."""
        if not (study := self.study):
            return self.summaries[0], result_lines
        shared = {"run": self.folder, "runs": self.summaries}
        shared |= progress(self.runs, list(self.unfinished.values()), self.is_complete)
        if self.is_study:
            return self._study_table(study, margin) | shared, study_lines
        if len(self.runs) > 1:
            return self.compare() | shared, comparison_lines
        return self.summaries[0] | shared | {"notes": [*self.unstarted, *self.summaries[0]["notes"]]}, result_lines

    def _study_table(self, study: StoredStudy, margin: float | None) -> Json:
        study = replace(study, rules=study.rules.model_copy(update={"margin": margin or self._margin}))
        table, comparisons = study_table(study, self.summary_of), {}
        for benchmark in study.rules.benchmarks if not study.rules.baseline else ():
            sides = [
                Side(member.profile, [run], self.folder)
                for member, run in study.runs.items()
                if member.benchmark == benchmark
            ]
            if len(sides) > 1:
                comparisons[benchmark] = self.compare_sides(sides, margin)["comparisons"]
        return table | {"comparisons": comparisons, "notes": [*self.unstarted, *table["notes"]]}

    def compare(self, margin: float | None = None) -> Json:
        if len(self.groups) < 2 and self.unstarted:
            raise BadInput(self.unstarted[0])
        if len(self.groups) < 2:
            raise BadInput("Name two or more runs or series. `rig ls` lists them.")
        return self.compare_groups(self.groups, margin)

    def compare_groups(self, groups: Sequence[list[Run]], margin: float | None) -> Json:
        names = [group[0].profile.name for group in groups]
        if len(set(names)) < len(names):
            names = [group[0].path if len(group) == 1 else group[0].pins.series for group in groups]
        if len(set(names)) < len(names):
            names = [f"{group[0].pins.series}@{group[0].path}" for group in groups]
        sides = [
            Side(name, group, self.folder if str(Path(group[0].path).parent) == self.folder else None)
            for name, group in zip(names, groups, strict=True)
        ]
        found = self.compare_sides(sides, margin)
        return found | {"notes": [*self.unstarted, *found["notes"]]}

    def compare_sides(self, sides: Sequence[Side], margin: float | None) -> Json:
        telemetry = {path: Telemetry(samples) for path, samples in self.samples.items()}
        return compare(sides, telemetry, self.conversations, margin or self._margin, self._unreadable)


def _may_belong(folder: RunFolder, series: str) -> bool:
    try:
        return folder.manifest().pins.series.startswith(series)
    except RigError:
        return True


def parse_prices(kwh: float | None, tokens: str | None) -> Prices:
    if tokens is None:
        return Prices(kwh)
    with suppress(ValueError):
        parts = [float(part) for part in tokens.split(",")]
        if len(parts) <= 2 and all(0 <= part < math.inf for part in parts):
            return Prices(kwh, (parts[0], parts[-1]))
    raise BadInput(f"--token-price: write '{tokens}' like 0.5 or 0.2,0.6, with a point for decimals.")
