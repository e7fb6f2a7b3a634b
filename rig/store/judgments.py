"""What judges said of a run afterwards. It lies beside the journal, so that a run can be judged while it is played."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache

from pydantic import TypeAdapter

from rig.schema.errors import RigError
from rig.schema.judging import Entry, Judgments
from rig.store.folder import RunFolder
from rig.store.lines import Appender
from rig.store.records import read_records, with_checksum


@cache
def _entries() -> TypeAdapter[Entry]:
    return TypeAdapter(Entry)


def read_judgments(folder: RunFolder) -> Judgments:
    """A damaged line is passed over, so what it held is asked again."""
    stored = Judgments()
    for entry in read_records(folder.judgments, _entries()) if folder.judgments.exists() else ():
        if entry:
            stored.add(entry)
    return stored


@dataclass(frozen=True)
class JudgmentsFile:
    """`stored` always equals what reading the file would give."""

    folder: RunFolder
    stored: Judgments
    _lines: Appender

    def record(self, entry: Entry, durable: bool = True) -> None:
        try:
            self._lines.append(with_checksum(entry.model_dump_json(exclude_none=entry.event == "answered")), durable)
        except OSError as error:
            raise RigError(
                f"Cannot write {self.folder.judgments}: {error.strerror}. Make room, then give the same command again."
            ) from None
        self.stored.add(entry)


@contextmanager
def writing_judgments(folder: RunFolder) -> Iterator[JudgmentsFile]:
    stored = read_judgments(folder)  # first, so that a file which cannot be read is not touched
    with closing(Appender(folder.judgments)) as lines:
        yield JudgmentsFile(folder, stored, lines)
