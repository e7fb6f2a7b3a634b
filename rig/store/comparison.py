"""The folder of a comparison: its rules, and a run folder for each profile."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from rig.schema.errors import BadInput
from rig.schema.run import Comparison
from rig.store.encoding import refuse_if_newer
from rig.store.folder import COMPARISON, RunFolder, locate
from rig.system.files import write_text


@dataclass(frozen=True)
class ComparisonFolder:
    path: Path

    @classmethod
    def find(cls, reference: str) -> "ComparisonFolder | None":
        return cls(path) if (path := locate(reference)) and cls(path).holds_comparison else None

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

    def runs(self, rules: Comparison) -> list[RunFolder]:
        return [RunFolder(self.path / name) for name in rules.profiles]

    def started_runs(self) -> list[RunFolder]:
        """A profile whose server never came up has none."""
        if not (runs := [run for run in self.runs(self.read()) if run.holds_run]):
            raise BadInput(f"No profile of {self.path} ever started. Start it again with `rig run` and another --out.")
        return runs

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            self.path.rmdir()


def find_runs(references: list[str]) -> list[RunFolder]:
    """Each run named, and each run of a comparison named."""
    comparisons = [(reference, ComparisonFolder.find(reference)) for reference in references]
    return [
        run
        for name, comparison in comparisons
        for run in (comparison.started_runs() if comparison else [RunFolder.find(name)])
    ]
