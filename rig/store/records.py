"""Files of JSON lines in which each line stands alone, and ends with its checksum."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar
from zlib import crc32

from pydantic import TypeAdapter, ValidationError

from rig.store.encoding import NewerRig
from rig.store.lines import read_lines

T = TypeVar("T")
_CHECKSUM = b',"crc":'


def with_checksum(record: str) -> bytes:
    return _ended(record.encode()[:-1])


def _ended(head: bytes) -> bytes:
    return b"%s%s%d}" % (head, _CHECKSUM, crc32(head))


def read_records(path: Path, kind: TypeAdapter[T]) -> Iterator[T | None]:
    """None stands for a damaged line."""
    for line in read_lines(path):
        head = line.rpartition(_CHECKSUM)[0]
        try:
            yield kind.validate_json(head + b"}") if line.strip() == _ended(head) else None
        except ValidationError:
            raise NewerRig(path.parent, f"a line of {path.name}") from None
