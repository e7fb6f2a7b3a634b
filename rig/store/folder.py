"""A run's folder: its manifest, journal, telemetry and logs."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from rig.schema.episode import Episode
from rig.schema.errors import BadInput, RigError, choices
from rig.schema.events import Event, MessageEvent, ModelCallEvent, Regraded, Restarted, Started
from rig.schema.hardware import Sample
from rig.schema.record import Json
from rig.schema.run import DAMAGED, Manifest, Run
from rig.store.encoding import Line, NewerRig, decode, encode, refuse_if_newer, without_steps
from rig.store.folding import conversations, fold, fold_all
from rig.store.integrity import Integrity
from rig.store.lines import Appender, read_lines
from rig.system.files import write_text

RUNS = Path("runs")
FORMAT = 1
MANIFEST, COMPARISON, MEASUREMENT = "manifest.json", "comparison.json", "measurement.json"
_LEFTOVER = re.compile(r"(rig|worker|server)(-.*)?\.log|\.claim|\.manifest\.json\.\d+|manifest\.json\.draft")


@cache
def _samples() -> TypeAdapter[Sample]:
    return TypeAdapter(Sample)


def places(reference: str) -> tuple[Path, Path]:
    return Path(reference).expanduser(), RUNS / reference


def locate(reference: str) -> Path | None:
    """The run or comparison at a path, else the one of that name under runs/. No other folder hides it."""
    held = (path for path in places(reference) if (path / MANIFEST).is_file() or (path / COMPARISON).is_file())
    return next(held, None)


@dataclass(frozen=True)
class RunFolder:
    path: Path
    FILES = ("manifest.json", "journal.jsonl", "telemetry.jsonl", "source.json", "judgments.jsonl")

    @classmethod
    def find(cls, reference: str) -> "RunFolder":
        """A run by its path, or by its name under runs/."""
        if (found := locate(reference)) and cls(found).holds_run:
            return cls(found)
        for path in places(reference):
            if (path / MEASUREMENT).is_file():
                raise BadInput(
                    f"{path} is a measurement, which has no episodes. `rig show` and `rig report` open it by itself,"
                    " and the command that began it continues it."
                )
            if inside := sorted([*path.glob("*/manifest.json"), *path.glob("*/*/manifest.json")]):
                raise BadInput(f"{path} holds several runs. Name one, like {inside[0].parent}.")
        names = [str(folder.path.relative_to(RUNS)) for folder in reversed(cls.all())]
        raise BadInput(f"There is no run at {reference}, or of that name under {RUNS}/. {choices(reference, names, 8)}")

    @classmethod
    def all(cls) -> list["RunFolder"]:
        return [
            cls(path.parent)
            for path in sorted(path for depth in (1, 2, 3) for path in RUNS.glob("*/" * depth + MANIFEST))
        ]

    @property
    def holds_run(self) -> bool:
        return self._manifest.is_file()

    @property
    def is_vacant(self) -> bool:
        """Absent, or holding only what a start that failed leaves behind."""
        if not self.path.is_dir():
            return not self.path.exists()
        return all(_LEFTOVER.fullmatch(path.name) or path.is_dir() for path in self.path.rglob("*"))

    @property
    def is_probe(self) -> bool:
        with suppress(RigError, OSError):
            return self.manifest().probe
        return False

    @property
    def last_written(self) -> float:
        return (self._journal if self._journal.exists() else self._manifest).stat().st_mtime

    @property
    def claim(self) -> Path:
        return self.path / ".claim"

    @property
    def judgments(self) -> Path:
        return self.path / "judgments.jsonl"

    @property
    def judging_claim(self) -> Path:
        return self.path / ".judging.claim"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    def log(self, name: str) -> Path:
        return self.path / f"{name}.log"

    @property
    def _manifest(self) -> Path:
        return self.path / MANIFEST

    @property
    def _journal(self) -> Path:
        return self.path / "journal.jsonl"

    @property
    def _telemetry(self) -> Path:
        return self.path / "telemetry.jsonl"

    def create(self, manifest: Manifest, takes_over: "RunFolder | None" = None) -> None:
        """Make this a run. It starts with the episodes of `takes_over`, which is then removed."""
        self.path.mkdir(parents=True, exist_ok=True)
        write_text(self._manifest, manifest.model_dump_json(indent=2) + "\n")
        if takes_over:
            for log in takes_over.path.glob("*.log"):
                shutil.copyfile(log, self.path / f"probe-{log.name}")
            shutil.move(takes_over._telemetry, self._telemetry)
            shutil.move(takes_over._journal, self._journal)
            shutil.rmtree(takes_over.path)

    def move_to(self, other: "RunFolder") -> None:
        """The manifest goes last, so that half a run never shows."""
        other.path.mkdir(parents=True, exist_ok=True)
        for path in sorted(self.path.iterdir(), key=lambda path: path == self._manifest):
            shutil.move(path, other.path / path.name)

    def manifest(self) -> Manifest:
        text = self._manifest.read_bytes()
        with suppress(ValueError, TypeError, KeyError):
            if (version := json.loads(text)["format"]) > FORMAT:
                raise NewerRig(self.path, f"format {version}")
        try:
            return Manifest.model_validate_json(text)
        except ValidationError as error:
            refuse_if_newer(error, self.path)
            raise BadInput(f"{self._manifest} is damaged, or is not the manifest of a rig run.") from None

    def events(self, integrity: Integrity | None = None) -> Iterator[Event]:
        lines = (line for text in read_lines(self._journal) for line in decode(text, self.path))
        return (integrity or Integrity(self.manifest())).checked(lines)

    def read(self, calls: bool = True) -> Run:
        """Without `calls` it is quicker, and has outcomes and times but no counts."""
        return self._read(() if calls else (ModelCallEvent, MessageEvent))[0]

    def as_played(self) -> Run:
        """With the outcomes from before any re-scoring, and no counts."""
        return self._read((ModelCallEvent, MessageEvent, Regraded))[0]

    def _read(self, without: tuple[type[Event], ...] = ()) -> tuple[Run, Integrity]:
        run = Run(str(self.path), self.manifest())
        integrity = Integrity(run.manifest)
        if without and (whole := without_steps(read_lines(self._journal))) is not None:
            events = integrity.checked(Line(event, integrity.next_seq(event)) for event in whole)
        else:
            events = self.events(integrity)
        fold_all(run, (event for event in events if type(event) not in without))
        run.journal_gaps = integrity.gaps
        return run, integrity

    def conversations(self, run: Run) -> Iterator[Episode]:
        return conversations(run, self.events())

    def write_source(self, source: Json) -> None:
        """The settings and tasks of the results that a run was imported from."""
        write_text(self.path / "source.json", json.dumps(source))

    def source(self) -> Json:
        return dict(json.loads((self.path / "source.json").read_bytes()))

    def samples(self) -> list[Sample]:
        samples = []
        for line in read_lines(self._telemetry):
            with suppress(ValidationError):  # a damaged sample leaves a gap, as a missed one does
                samples.append(_samples().validate_json(line))
        return sorted(samples, key=lambda sample: sample.at)

    @contextmanager
    def sampling(self) -> Iterator[Callable[[Sample], None]]:
        """Where telemetry goes."""

        def sample(sample: Sample) -> None:
            with suppress(OSError):  # telemetry never stops a run
                lines.append(_samples().dump_json(sample, exclude_defaults=True))

        with closing(Appender(self._telemetry)) as lines:
            yield sample

    @contextmanager
    def writing(self) -> Iterator["Journal"]:
        run, integrity = self._read()  # first, so that a run which cannot be read is not touched
        with closing(Appender(self._journal)) as events, self.sampling() as sample:
            directory = os.open(self.path, os.O_RDONLY)
            os.fsync(directory)  # so that the files' names survive a power cut
            os.close(directory)
            yield Journal(run, integrity, events, sample)


@dataclass(frozen=True)
class Journal:
    """A run that is being written. `run` always equals what reading the folder would give."""

    run: Run
    _integrity: Integrity
    _events: Appender
    sample: Callable[[Sample], None]

    def append(self, event: Event, durable: bool = True) -> None:
        """Without adding it to `run`: for a writer of many events, who will read the folder afterwards."""
        # What costs nothing to play again needs no wait for the disk.
        durable = durable and not isinstance(event, MessageEvent | Started)
        seq = self._integrity.next_seq(event)
        try:
            self._events.append(encode(event, seq), durable)
        except OSError as error:
            raise RigError(
                f"Cannot write the journal of {self.run.path}: {error.strerror}. "
                f"Make room, then continue with: rig resume {self.run.path}"
            ) from None
        self._integrity.count(event, seq)

    def record(self, event: Event) -> None:
        self.append(event)
        fold(self.run, event)

    def restart_damaged(self, at: float) -> None:
        """What is left of a damaged episode stays in the file, but is never continued."""
        for task, trial in sorted(self._integrity.damaged):
            self.record(Restarted(at=at, task=task, trial=trial, reason=DAMAGED))
