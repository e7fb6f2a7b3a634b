"""A run's folder: its manifest, journal, telemetry and logs."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from rig.protocol.errors import BadInput, RigError, choices
from rig.protocol.events import Called, Event, Noted, Started
from rig.protocol.hardware import Sample
from rig.protocol.run import Manifest, Run
from rig.store.folding import Keep, fold
from rig.store.lines import Appender, read_lines

RUNS = Path("runs")
FORMAT = 1


@cache
def _events() -> TypeAdapter[Event]:
    return TypeAdapter(Event)


@cache
def _samples() -> TypeAdapter[Sample]:
    return TypeAdapter(Sample)


def _keep_none(_: object) -> bool:
    return False


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def find(cls, reference: str) -> "RunFolder":
        """A run by its path, or by its name under runs/."""
        for path in (Path(reference).expanduser(), RUNS / reference):
            if cls(path).holds_run:
                return cls(path)
        names = [folder.path.name for folder in reversed(cls.all())]
        raise BadInput(f"There is no run at {reference}, or of that name under {RUNS}/. {choices(reference, names, 8)}")

    @classmethod
    def all(cls) -> list["RunFolder"]:
        return [cls(path.parent) for path in sorted(RUNS.glob("*/manifest.json"))]

    @property
    def holds_run(self) -> bool:
        return self._manifest.is_file()

    @property
    def is_vacant(self) -> bool:
        """Absent, or holding only what a start that failed leaves behind."""
        ours = (".log", ".claim", ".draft")
        return not self.path.exists() or (
            self.path.is_dir() and all(p.name.endswith(ours) for p in self.path.iterdir())
        )

    @property
    def claim(self) -> Path:
        return self.path / ".claim"

    def log(self, name: str) -> Path:
        return self.path / f"{name}.log"

    @property
    def _manifest(self) -> Path:
        return self.path / "manifest.json"

    @property
    def _journal(self) -> Path:
        return self.path / "journal.jsonl"

    @property
    def _telemetry(self) -> Path:
        return self.path / "telemetry.jsonl"

    def create(self, manifest: Manifest, takes_over: "RunFolder | None" = None) -> None:
        """Make this a run. It starts with the episodes of `takes_over`, which is then removed."""
        self.path.mkdir(parents=True, exist_ok=True)
        draft = self.path / "manifest.json.draft"
        with draft.open("w", encoding="utf-8") as file:
            print(manifest.model_dump_json(indent=2), file=file, flush=True)
            os.fsync(file.fileno())
        draft.replace(self._manifest)
        if takes_over:
            for log in takes_over.path.glob("*.log"):
                shutil.copyfile(log, self.path / f"probe-{log.name}")
            shutil.move(takes_over._telemetry, self._telemetry)
            shutil.move(takes_over._journal, self._journal)
            shutil.rmtree(takes_over.path)

    def manifest(self) -> Manifest:
        text = self._manifest.read_bytes()
        with suppress(ValueError, TypeError, KeyError):
            if (version := json.loads(text)["format"]) > FORMAT:
                raise RigError(f"{self.path} has format {version}, from a newer rig. Upgrade rig to open it.")
        try:
            return Manifest.model_validate_json(text)
        except ValidationError:
            raise BadInput(f"{self._manifest} is damaged, or is not the manifest of a rig run.") from None

    def events(self) -> Iterator[Event]:
        return read_lines(self._journal, _events())

    def read(self, keep: Keep = _keep_none) -> Run:
        run = Run(str(self.path), self.manifest())
        for number, event in enumerate(self.events(), 1):
            try:
                fold(run, event, keep)
            except KeyError:
                raise RigError(
                    f"Line {number} of {self._journal} names an unplanned episode. Restore the file."
                ) from None
        return run

    def samples(self) -> list[Sample]:
        return sorted(read_lines(self._telemetry, _samples(), skip_damaged=True), key=lambda sample: sample.at)

    @contextmanager
    def writing(self, keep: Keep = _keep_none) -> Iterator["Journal"]:
        with closing(Appender(self._journal)) as events, closing(Appender(self._telemetry)) as samples:
            directory = os.open(self.path, os.O_RDONLY)
            os.fsync(directory)  # so that the files' names survive a power cut
            os.close(directory)
            yield Journal(self.read(keep), events, samples, keep)


@dataclass(frozen=True)
class Journal:
    """A run that is being written. `run` always equals what reading the folder would give."""

    run: Run
    _events: Appender
    _samples: Appender
    _keep: Keep

    def record(self, event: Event, durable: bool = True) -> None:
        # What costs nothing to play again needs no wait for the disk.
        durable = durable and not isinstance(event, Noted | Started)
        line = event.model_dump_json(exclude_none=isinstance(event, Noted | Called)).encode()
        try:
            self._events.append(line, durable)
        except OSError as error:
            raise RigError(
                f"Cannot write the journal of {self.run.path}: {error.strerror}. "
                f"Make room, then continue with: rig resume {self.run.path}"
            ) from None
        fold(self.run, event, self._keep)

    def sample(self, sample: Sample) -> None:
        with suppress(OSError):  # telemetry never stops a run
            self._samples.append(_samples().dump_json(sample, exclude_defaults=True))
