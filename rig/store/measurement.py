"""A measurement's folder: its manifest, traffic and results. Its telemetry, logs and claim are as a run's."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from rig.schema.errors import BadInput, RigError
from rig.schema.measurement import Entry, Measurement, MeasurementManifest
from rig.schema.traffic import Conversation, StoredConversation
from rig.store.encoding import NewerRig, refuse_if_newer
from rig.store.folder import MEASUREMENT, RUNS, RunFolder, places
from rig.store.lines import Appender, read_lines
from rig.store.records import read_records, with_checksum
from rig.system.files import write_text

FORMAT = 1


@cache
def _entries() -> TypeAdapter[Entry]:
    return TypeAdapter(Entry)


@dataclass(frozen=True)
class MeasurementFolder:
    path: Path

    @classmethod
    def find(cls, reference: str) -> "MeasurementFolder | None":
        return next((cls(path) for path in places(reference) if cls(path).holds_measurement), None)

    @classmethod
    def latest_first(cls) -> list["MeasurementFolder"]:
        found = [cls(path.parent) for path in RUNS.glob(f"*/{MEASUREMENT}")]
        return sorted(found, key=lambda folder: folder.last_written, reverse=True)

    @property
    def common(self) -> RunFolder:
        """For the files that a run has too."""
        return RunFolder(self.path)

    @property
    def holds_measurement(self) -> bool:
        return self._manifest.is_file()

    @property
    def last_written(self) -> float:
        return (self._results if self._results.exists() else self._manifest).stat().st_mtime

    @property
    def _manifest(self) -> Path:
        return self.path / MEASUREMENT

    @property
    def _results(self) -> Path:
        return self.path / "results.jsonl"

    @property
    def _traffic(self) -> Path:
        return self.path / "traffic.jsonl"

    def create(self, manifest: MeasurementManifest, traffic: Iterable[Conversation]) -> None:
        write_text(self._traffic, "".join(StoredConversation.of(each).model_dump_json() + "\n" for each in traffic))
        write_text(self._manifest, manifest.model_dump_json(indent=2) + "\n")

    def manifest(self) -> MeasurementManifest:
        text = self._manifest.read_bytes()
        with suppress(ValueError, TypeError, KeyError):
            if (version := json.loads(text)["format"]) > FORMAT:
                raise NewerRig(self.path, f"format {version}")
        try:
            return MeasurementManifest.model_validate_json(text)
        except ValidationError as error:
            refuse_if_newer(error, self.path)
            raise BadInput(f"{self._manifest} is damaged. Measure again with --fresh.") from None

    def traffic(self) -> list[Conversation]:
        with suppress(ValidationError):
            if found := [StoredConversation.model_validate_json(line).restored() for line in read_lines(self._traffic)]:
                return found
        raise BadInput(f"{self._traffic} is damaged or missing. Measure again with --fresh.")

    def read(self) -> Measurement:
        """A damaged line is counted and passed over, so what it held is measured again."""
        stored = Measurement(str(self.path), self.manifest())
        for entry in read_records(self._results, _entries()):
            if entry:
                stored.entries.append(entry)
            else:
                stored.damaged_lines += 1
        return stored

    @contextmanager
    def writing(self) -> Iterator["Results"]:
        stored = self.read()  # first, so that a folder which cannot be read is not touched
        with closing(Appender(self._results)) as lines:
            yield Results(stored, lines)


def latest_if_measurement() -> MeasurementFolder | None:
    """What was last written to under runs/, unless that is a run."""
    found = MeasurementFolder.latest_first()
    return found[0] if found and all(run.last_written < found[0].last_written for run in RunFolder.all()) else None


@dataclass(frozen=True)
class Results:
    """A measurement that is being written. `stored` always equals what reading the folder would give."""

    stored: Measurement
    _lines: Appender

    def record(self, entry: Entry) -> None:
        try:
            self._lines.append(with_checksum(entry.model_dump_json()), durable=True)
        except OSError as error:
            raise RigError(
                f"Cannot write the results of {self.stored.path}: {error.strerror}. Make room, then give the same"
                " command again."
            ) from None
        self.stored.entries.append(entry)
