"""A run's folder: its manifest, journal, telemetry and logs."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from rig.protocol.episode import Episode
from rig.protocol.errors import BadInput, RigError, choices
from rig.protocol.events import Called, Event, Noted, Started
from rig.protocol.hardware import Sample
from rig.protocol.record import Json
from rig.protocol.run import Manifest, Run
from rig.store.folding import conversations, fold, fold_all
from rig.store.lines import Appender, read_lines

RUNS = Path("runs")
FORMAT = 1
_LEFTOVER = re.compile(r"(rig|worker|server)(-.*)?\.log|\.claim|manifest\.json\.draft")


@cache
def _events() -> TypeAdapter[Event]:
    return TypeAdapter(Event)


@cache
def _samples() -> TypeAdapter[Sample]:
    return TypeAdapter(Sample)


def write_whole(path: Path, text: str) -> None:
    draft = path.with_name(f"{path.name}.draft")
    with draft.open("w", encoding="utf-8") as file:
        print(text, file=file, flush=True)
        os.fsync(file.fileno())
    draft.replace(path)


@dataclass(frozen=True)
class RunFolder:
    path: Path
    FILES = ("manifest.json", "journal.jsonl", "telemetry.jsonl", "source.json")

    @classmethod
    def find(cls, reference: str) -> "RunFolder":
        """A run by its path, or by its name under runs/."""
        for path in (Path(reference).expanduser(), RUNS / reference):
            if cls(path).holds_run:
                return cls(path)
            if inside := sorted(path.glob("*/manifest.json")):
                raise BadInput(f"{path} holds several runs. Name one, like {inside[0].parent}.")
        names = [str(folder.path.relative_to(RUNS)) for folder in reversed(cls.all())]
        raise BadInput(f"There is no run at {reference}, or of that name under {RUNS}/. {choices(reference, names, 8)}")

    @classmethod
    def all(cls) -> list["RunFolder"]:
        return [cls(path.parent) for path in sorted([*RUNS.glob("*/manifest.json"), *RUNS.glob("*/*/manifest.json")])]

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
    def claim(self) -> Path:
        return self.path / ".claim"

    def claims(self) -> Iterator[Path]:
        """Its own, and those of the runs of a comparison in it."""
        return chain(self.path.glob(".claim"), self.path.glob("*/.claim"))

    @property
    def report(self) -> Path:
        return self.path / "report.html"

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
        write_whole(self._manifest, manifest.model_dump_json(indent=2))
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
                raise RigError(f"{self.path} has format {version}, from a newer rig. Upgrade rig to open it.")
        try:
            return Manifest.model_validate_json(text)
        except ValidationError:
            raise BadInput(f"{self._manifest} is damaged, or is not the manifest of a rig run.") from None

    def events(self, calls: bool = True) -> Iterator[Event]:
        return read_lines(
            self._journal, _events(), passing_over=() if calls else (b'"event":"called"', b'"event":"noted"')
        )

    def read(self, calls: bool = True) -> Run:
        """Without `calls` it is far quicker, and has outcomes and times but no counts."""
        run = Run(str(self.path), self.manifest())
        try:
            fold_all(run, self.events(calls))
        except KeyError as error:
            raise RigError(
                f"{self._journal} names an episode that it never planned, {error}. Restore the file."
            ) from None
        return run

    def conversations(self, run: Run) -> Iterator[Episode]:
        return conversations(run, self.events())

    def write_source(self, source: Json) -> None:
        """The settings and tasks of the results that a run was imported from."""
        write_whole(self.path / "source.json", json.dumps(source))

    def source(self) -> Json:
        return dict(json.loads((self.path / "source.json").read_bytes()))

    def samples(self) -> list[Sample]:
        return sorted(read_lines(self._telemetry, _samples(), skip_damaged=True), key=lambda sample: sample.at)

    @contextmanager
    def writing(self) -> Iterator["Journal"]:
        with closing(Appender(self._journal)) as events, closing(Appender(self._telemetry)) as samples:
            directory = os.open(self.path, os.O_RDONLY)
            os.fsync(directory)  # so that the files' names survive a power cut
            os.close(directory)
            yield Journal(self.read(), events, samples)


@dataclass(frozen=True)
class Journal:
    """A run that is being written. `run` always equals what reading the folder would give."""

    run: Run
    _events: Appender
    _samples: Appender

    def append(self, event: Event, durable: bool = True) -> None:
        """Without adding it to `run`: for a writer of many events, who will read the folder afterwards."""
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

    def record(self, event: Event) -> None:
        self.append(event)
        fold(self.run, event)

    def sample(self, sample: Sample) -> None:
        with suppress(OSError):  # telemetry never stops a run
            self._samples.append(_samples().dump_json(sample, exclude_defaults=True))
