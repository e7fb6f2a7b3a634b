"""The metadata at the start of a GGUF file.

gguf.GGUFReader needs the whole file on disk and takes seconds over a vocabulary. This reads a remote file too,
so that a model's size in memory is known before it is downloaded.
"""

import struct
from typing import IO, Any

from rig.schema.record import Json

_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_MAX_LENGTH = 2**24


def read_header(file: IO[bytes]) -> Json:
    """Raises ValueError for anything but GGUF."""

    def number(code: str) -> Any:
        return struct.unpack(f"<{code}", file.read(struct.calcsize(code)))[0]

    def length() -> int:
        if (count := int(number("Q"))) > _MAX_LENGTH:
            raise ValueError("a length is out of range")
        return count

    def value(kind: int) -> Any:
        if kind == _STRING:
            return file.read(length()).decode(errors="replace")
        if kind == _ARRAY:
            item = number("I")
            return [value(item) for _ in range(length())]
        return number(_NUMBERS[kind])

    try:
        if file.read(4) != b"GGUF":
            raise ValueError("it does not start with GGUF")
        file.read(12)  # the version and the tensor count
        fields = ((value(_STRING), value(number("I"))) for _ in range(length()))
        return {key: item for key, item in fields if not (key.startswith("tokenizer.") and isinstance(item, list))}
    except (struct.error, KeyError, RecursionError):
        raise ValueError("its header is cut short or damaged") from None
