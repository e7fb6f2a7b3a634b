"""The folder of a comparison: its rules, and a run folder for each profile."""

import os
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from rig.schema.errors import BadInput
from rig.schema.run import Comparison, Member, Run
from rig.store.encoding import refuse_if_newer
from rig.store.folder import COMPARISON, RunFolder, locate
from rig.system.files import write_text


@dataclass(frozen=True)
class ComparisonFolder:
    path: Path

    @classmethod
    def find(cls, reference: str) -> "ComparisonFolder | None":
        return cls(path) if (path := locate(reference)) and cls(path).holds_comparison else None

    @classmethod
    def above(cls, run: Path) -> "ComparisonFolder | None":
        """The study that a run's folder is part of."""
        return next((cls(path) for path in run.parents[:2] if cls(path).holds_comparison), None)

    @property
    def _rules(self) -> Path:
        return self.path / COMPARISON

    @property
    def holds_comparison(self) -> bool:
        return self._rules.is_file()

    def read(self) -> Comparison:
        try:
            return Comparison.model_validate_json(self._rules.read_bytes())
        except ValidationError as error:
            refuse_if_newer(error, self.path)
            raise BadInput(f"{self._rules} is damaged. Its runs still open one by one.") from None

    def write(self, rules: Comparison) -> None:
        write_text(self._rules, rules.model_dump_json(indent=2) + "\n")

    def runs(self, rules: Comparison) -> dict[Member, RunFolder]:
        has_several = len(rules.benchmarks) > 1
        return {each: RunFolder(self.path / (each.benchmark * has_several) / each.profile) for each in rules.members}

    def baseline_runs(self, rules: Comparison) -> dict[str, Run]:
        """By benchmark, if the baseline was played before this study."""
        folders = [RunFolder(Path(os.path.normpath(self.path / path))) for path in rules.baseline_runs]
        if missing := [folder.path for folder in folders if not folder.holds_run]:
            raise BadInput(f"{self.path} is compared with the run at {missing[0]}, which is gone. Put it back.")
        return {benchmark: folder.read() for benchmark, folder in zip(rules.benchmarks, folders, strict=False)}

    def started_runs(self) -> list[RunFolder]:
        """A profile whose server never came up has none."""
        if not (runs := [run for run in self.runs(self.read()).values() if run.holds_run]):
            raise BadInput(f"No profile of {self.path} ever started. Start it again with `rig run` and another --out.")
        return runs


def find_runs(references: list[str]) -> list[RunFolder]:
    """Each run named, and each run of a comparison named."""
    comparisons = [(reference, ComparisonFolder.find(reference)) for reference in references]
    return [
        run
        for name, comparison in comparisons
        for run in (comparison.started_runs() if comparison else [RunFolder.find(name)])
    ]


def latest_first() -> list[Path]:
    """The runs and studies under runs/, by when each was last written to."""
    homes: dict[Path, float] = {}
    for folder in RunFolder.all():
        home = (ComparisonFolder.above(folder.path) or folder).path
        homes[home] = max(homes.get(home, 0), folder.last_written)
    return sorted(homes, key=homes.__getitem__, reverse=True)


def latest() -> str:
    """The one that was played last. A probe is not meant to be continued, so it comes after all others."""
    if not (homes := latest_first()):
        raise BadInput("There are no runs under runs/. Name a run's folder, or start one with `rig run`.")
    return str(next((home for home in homes if not RunFolder(home).is_probe), homes[0]))
