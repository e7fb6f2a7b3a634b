"""Reading a response that may never end."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import cast

import httpx
from pydantic_core import from_json

from rig.schema.units import size

MAX_DOCUMENT_BYTES = 16 * 2**20
DONE = "[DONE]"
_NEWLINE = re.compile(rb"\r\n|\r|\n")
_NO_DATA = (b":", b"event:", b"id:", b"retry:")


class TooLong(Exception):
    def __init__(self, limit: int) -> None:
        super().__init__(f"the server sent {size(limit)} without an end, and was cut off")


def _blocks(response: httpx.Response) -> aclosing[AsyncGenerator[bytes]]:
    return aclosing(cast(AsyncGenerator[bytes], response.aiter_bytes()))


async def read_at_most(response: httpx.Response, limit: int) -> bytes:
    body = bytearray()
    async with _blocks(response) as blocks:
        async for block in blocks:
            body += block
            if len(body) >= limit:
                break
    return bytes(body[:limit])


async def documents(response: httpx.Response, limit: int) -> AsyncGenerator[str]:
    """Each document of a reply, whatever its content type says: server-sent events, lines of JSON, or one JSON body.

    A strict reader of events would miss older llama-server's `error:` field, and a bare error in mid-stream.
    """
    pending, is_event = bytearray(), False
    async with aclosing(_lines(response, limit)) as lines:
        async for line in lines:
            if line.startswith(_NO_DATA):
                continue
            field, _, value = line.partition(b":")
            is_field = field in (b"data", b"error")
            if (not line and is_event) or ((is_field or line.startswith(b"{")) and _is_whole(pending)):
                if text := pending.decode(errors="replace").strip():
                    yield text
                pending.clear()
            is_event = is_field
            pending += b'{"error":%b}' % value if field == b"error" else value if is_field else line
            pending += b"\n" if line else b""
            if len(pending) > MAX_DOCUMENT_BYTES:
                raise TooLong(MAX_DOCUMENT_BYTES)
            if value.strip() == DONE.encode():
                pending.clear()
                yield DONE
    if text := pending.decode(errors="replace").strip():
        yield text


async def _lines(response: httpx.Response, limit: int) -> AsyncGenerator[bytes]:
    rest, total, after_return = bytearray(), 0, False
    async with _blocks(response) as blocks:
        async for block in blocks:
            total += len(block)
            *ended, last = _NEWLINE.split(block.removeprefix(b"\n") if after_return else block)
            after_return = block.endswith(b"\r")
            for line in ended:
                yield (bytes(rest) + line).removeprefix(b"\xef\xbb\xbf")
                rest.clear()
            rest += last
            if len(rest) > MAX_DOCUMENT_BYTES or total > limit:
                raise TooLong(limit if total > limit else MAX_DOCUMENT_BYTES)
    yield bytes(rest)


def _is_whole(document: bytearray) -> bool:
    if not document.endswith(b"}\n"):
        return False
    try:
        from_json(document)
    except ValueError:
        return False
    return True
