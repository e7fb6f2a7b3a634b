"""Removes a secret from text, however a server spelled it."""

import base64
import html
import re
from collections.abc import Callable, Iterator, Sequence

PLACEHOLDER = "[key]"
PIECE = 12  # so many characters of a secret are removed wherever they stand, since a server may quote only a part
_LAYERS = 3  # a proxy can quote an error that quotes the request

_ESCAPES: dict[re.Pattern[str], Callable[[str], str]] = {
    re.compile(r"\\(?:u00[0-9a-fA-F]{2}|x[0-9a-fA-F]{2}|[^\w\s])"): lambda found: (
        found[1] if len(found) == 2 else chr(int(found[2:], 16))
    ),
    re.compile(r"(?:\x00|\\u0000){1,3}[^\x00]"): lambda found: found[-1],  # UTF-16 or UTF-32, read as UTF-8
    re.compile(r"%[0-9a-fA-F]{2}"): lambda found: chr(int(found[1:], 16)),
    re.compile(r"&(?:#\d{1,3}|#[xX][0-9a-fA-F]{1,2}|amp|lt|gt|quot|apos);"): lambda found: html.unescape(found) or "?",
}


class Redactor:
    def __init__(self, secret: str) -> None:
        self._pieces = {
            form[start : start + PIECE] for form in _forms(secret) for start in range(max(1, len(form) - PIECE + 1))
        }

    def __call__(self, text: str) -> str:
        kept, position = list[str](), 0
        for start, end in sorted(self._find(text, range(len(text) + 1), _LAYERS)):
            if start > position or not kept:
                kept += [text[position:start], PLACEHOLDER]
            position = max(position, end)
        return "".join(kept) + text[position:]

    def _find(self, text: str, origins: Sequence[int], layers: int) -> Iterator[tuple[int, int]]:
        """Where the secret stands in the original text. `origins` says where each character of `text` came from."""
        for piece in self._pieces:
            start = -1
            while (start := text.find(piece, start + 1)) >= 0:
                yield origins[start], origins[start + len(piece)]
        for escape, decode in _ESCAPES.items() if layers else ():
            parts, sources, position = list[str](), list[int](), 0
            for match in escape.finditer(text):
                parts += [text[position : match.start()], decode(match[0])]
                sources += origins[position : match.start() + 1]
                position = match.end()
            if parts:
                yield from self._find("".join(parts) + text[position:], [*sources, *origins[position:]], layers - 1)


def _forms(secret: str) -> set[str]:
    raw = secret.encode()
    encoded = {raw.hex(), raw.hex().upper()}
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        # What stands before the secret, like "Bearer ", shifts its letters in one of three ways.
        for shift, mixed in enumerate((0, 2, 3)):
            encoded.add(encode(bytes(shift) + raw).decode()[mixed : (shift + len(raw)) * 4 // 3])
    return {secret, secret.replace(" ", "+"), *(form for form in encoded if len(form) >= 8)}
