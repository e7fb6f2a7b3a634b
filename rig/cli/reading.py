"""The runs that a command's arguments name, read once for all its views."""

import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from rig.analysis.compare import compare
from rig.analysis.costs import Prices
from rig.analysis.pooling import Side, by_model
from rig.analysis.sequential import MARGIN
from rig.analysis.summary import summarise
from rig.analysis.usage import Telemetry
from rig.report.comparison import comparison_lines
from rig.report.result import result_lines
from rig.schema.episode import Episode
from rig.schema.errors import BadInput, RigError
from rig.schema.hardware import Sample
from rig.schema.record import Json
from rig.schema.run import Run
from rig.store.comparison import ComparisonFolder, find_runs
from rig.store.folder import RunFolder
from rig.system.files import replacing
from rig.system.progress import counting

log = logging.getLogger(__name__)


class Runs:
    def __init__(self, references: Sequence[str]) -> None:
        """Each is a run, a comparison's folder, or a series, whose runs are pooled."""
        self._unreadable: dict[str, str] = {}
        self._groups = [
            group
            for reference in counting("Reading runs", references, len(references))
            for group in self._read(reference)
        ]
        self.runs = [run for group in self._groups for run in group]
        paths = [Path(run.path).resolve() for run in self.runs]
        if len(set(paths)) < len(paths):
            raise BadInput("A run is named twice, by itself or in its series. Name each once.")
        comparison = ComparisonFolder.find(references[0])
        self._comparison_folder = str(comparison.path) if comparison else None
        self._margin = comparison.read().margin if comparison else MARGIN
        self._unstarted = [
            f"'{folder.path.name}' has no results, as its server never came up. Try again with: rig resume"
            f" {self._comparison_folder}"
            for folder in (comparison.runs(comparison.read()) if comparison else ())
            if not folder.holds_run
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
        return {run.path: RunFolder(Path(run.path)).samples() for run in self.runs}

    @cached_property
    def summaries(self) -> list[Json]:
        return [summarise(run, self.samples[run.path]) for run in self.runs]

    def conversations(self, run: Run) -> Iterator[Episode]:
        return counting(f"Reading {run.path}", RunFolder(Path(run.path)).conversations(run), len(run.episodes))

    def result(self) -> tuple[Json, Callable[[Json], Iterable[str]]]:
        """Of one run or one comparison's folder, with what turns it into lines."""
        if len(self.runs) > 1:
            return self.compare(), comparison_lines
        summary = self.summaries[0]
        return summary | {"notes": [*self._unstarted, *summary["notes"]]}, result_lines

    def compare(self, margin: float | None = None, prices: Prices | None = None) -> Json:
        if len(self._groups) < 2:
            raise BadInput("Name two or more runs or series. `rig ls` lists them.")
        names = [group[0].profile.name for group in self._groups]
        if len(set(names)) < len(names):
            names = [group[0].path if len(group) == 1 else group[0].pins.series for group in self._groups]
        if len(set(names)) < len(names):
            names = [f"{group[0].pins.series}@{group[0].path}" for group in self._groups]
        sides = [
            Side(
                name,
                group,
                self._comparison_folder if str(Path(group[0].path).parent) == self._comparison_folder else None,
            )
            for name, group in zip(names, self._groups, strict=True)
        ]
        telemetry = {path: Telemetry(samples) for path, samples in self.samples.items()}
        found = compare(
            sides, telemetry, self.conversations, margin or self._margin, prices or Prices(), self._unreadable
        )
        return found | {"notes": [*self._unstarted, *found["notes"]]}

    def write_report(self, target: Path, margin: float | None = None, prices: Prices | None = None) -> None:
        from rig.report.document import Report

        comparison, refusal = None, None
        try:
            comparison = self.compare(margin, prices) if len(self._groups) > 1 else None
        except BadInput as error:  # each run can still be shown
            refusal = str(error)
        report = Report(
            self.runs, self.summaries, self.samples, self.conversations, comparison, refusal, self._comparison_folder
        )
        with replacing(target) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace") as file:
            file.writelines(report.markdown() if target.suffix.lower() == ".md" else report.html())

    def keep_report(self, home: Path) -> None:
        """A run's own report. It can be made again, so failing to write it is no error."""
        try:
            self.write_report(home / "report.html")
            log.info("Report: %s", home / "report.html")
        except OSError as error:
            log.warning("The report could not be written (%s). Later, run: rig report %s", error.strerror, home)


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
