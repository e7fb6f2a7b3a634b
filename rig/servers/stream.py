"""One streamed reply, put together and metered as it arrives."""

import re
import time
from typing import Any, TypeVar

from pydantic import BaseModel
from pydantic_core import from_json

from rig.protocol.chat import CountedBy, Fault, FaultKind, Meter, Reply, ToolCall

N = TypeVar("N", int, float)
# A server that sends more tokens than this in a chunk is buffering, and its chunks' times say nothing of decoding.
_MOST_TOKENS_A_CHUNK = 8
_LEAST_SECONDS_A_CHUNK = 0.0002  # or they came through a buffer, all at once

_OVERFLOW = re.compile(
    r"exceed_context_size|context_length_exceeded|maximum context length|exceeds? .{0,30}context|context size has been"
    r" exceeded",
    re.I,
)
_UNPARSABLE = re.compile(
    r"failed to parse input|error parsing tool call|tool_use_failed|does not match the expected .{0,40}format", re.I
)
_REFUSED = re.compile(r"jinja|template|failed to parse tool call arguments", re.I)


def classify(body: str, status: int) -> Fault:
    """By the body first: llama-server answers 500 for the model's faults and the template's, as for its own."""
    kind: FaultKind = "transport"
    if _UNPARSABLE.search(body):
        kind = "unparsable"
    elif _OVERFLOW.search(body):
        kind = "overflow"
    elif _REFUSED.search(body) or (300 <= status < 500 and status not in (408, 429)):
        kind = "refused"
    return Fault(kind=kind, detail=f"HTTP {status}: {body.strip()[:100_000]}")


class _Function(BaseModel):
    name: str | None = None
    arguments: str | None = None


class _CallPiece(BaseModel):
    index: int | None = None
    id: str | None = None
    function: _Function = _Function()


class _Delta(BaseModel):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_CallPiece] | None = None


class _Choice(BaseModel):
    delta: _Delta | None = None
    message: _Delta | None = None  # from a server that does not stream
    finish_reason: str | None = None


class _Details(BaseModel):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class _Timings(BaseModel):
    """llama.cpp's."""

    cache_n: int | None = None
    prompt_n: int | None = None
    prompt_ms: float | None = None
    predicted_n: int | None = None
    predicted_ms: float | None = None


class _Metrics(BaseModel):
    """vLLM's."""

    time_to_first_token_ms: float | None = None
    generation_time_ms: float | None = None


class _Chunk(BaseModel):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    timings: _Timings | None = None
    metrics: _Metrics | None = None
    prompt_progress: dict[str, Any] | None = None
    error: Any = None


class Stream:
    def __init__(self) -> None:
        self.began = time.monotonic()
        self.pieces = 0  # chunks that carried output
        self.finish_reason: str | None = None
        self.fault: Fault | None = None
        self._content: list[str] = []
        self._reasoning: list[str] = []
        self._calls: dict[int, tuple[str | None, list[str], list[str]]] = {}
        self._usage, self._timings, self._metrics = _Usage(), _Timings(), _Metrics()
        self._first = self._last = self._thought_until = self.began
        self._tokens_until_answer: int | None = None
        self._prompt_progress: object = None

    def feed(self, data: str | bytes) -> None:
        try:
            chunk = _Chunk.model_validate(from_json(data, allow_inf_nan=False))
        except ValueError:
            self.fault = Fault(kind="transport", detail=f"the server sent what is not a chat chunk: {data[:300]!r}")
            return
        if chunk.error:
            code = chunk.error.get("code") if isinstance(chunk.error, dict) else None
            text = data if isinstance(data, str) else data.decode()
            self.fault = classify(text, code if isinstance(code, int) else 500)
        self._usage = chunk.usage or self._usage
        self._timings = chunk.timings or self._timings
        self._metrics = chunk.metrics or self._metrics
        self._prompt_progress = (chunk.prompt_progress or {}).get("processed", self._prompt_progress)
        for choice in (chunk.choices or ())[:1]:
            if choice.finish_reason in ("abort", "error"):
                self.fault = self.fault or Fault(
                    kind="transport", detail=f"the server ended the reply with '{choice.finish_reason}'"
                )
            else:
                self.finish_reason = choice.finish_reason or self.finish_reason
            if delta := choice.delta or choice.message:
                self._add(delta, chunk.timings if choice.delta else None)

    def _add(self, delta: _Delta, timings: _Timings | None) -> None:
        thought = delta.reasoning_content or delta.reasoning
        if not (thought or delta.content or delta.tool_calls):
            return
        self._last = time.monotonic()
        self._first = self._first if self.pieces else self._last
        self.pieces += 1
        if delta.content:
            self._content.append(delta.content)
        if thought:
            self._reasoning.append(thought)
            self._thought_until = self._last
            self._tokens_until_answer = timings.predicted_n if timings else None
        for piece in delta.tool_calls or ():
            index = piece.index if piece.index is not None else len(self._calls) - (not piece.function.name)
            _, name, arguments = self._calls.setdefault(index, (piece.id, [], []))
            if piece.function.name and piece.function.name != "".join(name):  # some servers repeat it in every piece
                name.append(piece.function.name)
            arguments.append(piece.function.arguments or "")

    @property
    def progress(self) -> object:
        """Changes when the server has done work, and not when it only sends a heartbeat."""
        return self.pieces, self._timings.predicted_n, self._prompt_progress

    @property
    def _is_paced(self) -> bool:
        return self.pieces > 1 and self._last - self._first > _LEAST_SECONDS_A_CHUNK * self.pieces

    @property
    def live_tps(self) -> float | None:
        tokens = self._timings.predicted_n or self.pieces
        return (tokens - 1) / (self._last - self._first) if self.pieces > 4 and self._last > self._first else None

    def reply(self, fallback_id: str) -> Reply:
        # A call without parameters streams no arguments at all; one that was cut off stays as it is.
        no_arguments = "{}" if self.finish_reason in ("stop", "tool_calls") else ""
        calls = [
            ToolCall(
                id=given or f"{fallback_id}{index}", name="".join(name), arguments="".join(arguments) or no_arguments
            )
            for index, (given, name, arguments) in self._calls.items()
        ]
        return Reply(
            content="".join(self._content) or None,
            reasoning="".join(self._reasoning) or None,
            tool_calls=tuple(calls),
            finish_reason=self.finish_reason,
        )

    def meter(self) -> Meter:
        usage, timings = self._usage, self._timings
        cached = _first((usage.prompt_tokens_details or _Details()).cached_tokens, timings.cache_n)
        timed_prompt = None if timings.prompt_n is None or cached is None else timings.prompt_n + cached
        prompt, completion = (
            _first(usage.prompt_tokens, timed_prompt),
            _first(usage.completion_tokens, timings.predicted_n),
        )
        reasoning, counted_by = self._reasoning_tokens()
        first_token = self._first - self.began if self.pieces else None
        # Without the cached count, a prefill rate would count tokens that were never processed.
        fresh = _first(timings.prompt_n, None if prompt is None or cached is None else prompt - cached)
        prefill_ms = _first(timings.prompt_ms, self._metrics.time_to_first_token_ms)
        decode_ms = _first(timings.predicted_ms, self._metrics.generation_time_ms)
        steps: float | None = None
        if decode_ms is not None:
            steps = completion and completion - 1  # the first token comes out of the prefill
        elif completion and self._is_paced and self.pieces > completion / _MOST_TOKENS_A_CHUNK:
            steps = completion * (self.pieces - 1) / self.pieces
        decode_seconds = decode_ms / 1000 if decode_ms is not None else self._last - self._first
        return Meter(
            seconds=_rounded(time.monotonic() - self.began),
            first_token_seconds=_rounded(first_token),
            thinking_seconds=_rounded(self._thought_until - self._first if self._reasoning else None),
            prompt_tokens=prompt,
            cached_tokens=cached,
            completion_tokens=completion,
            completion_counted_by=None if completion is None else "server",
            reasoning_tokens=reasoning,
            reasoning_counted_by=counted_by,
            prefill_tokens=fresh,
            prefill_seconds=_rounded(prefill_ms / 1000 if prefill_ms is not None else first_token),
            decode_tokens=steps or None,
            decode_seconds=_rounded(decode_seconds) if steps else None,
            timed_by="server" if decode_ms is not None else "client" if self.pieces else None,
        )

    def counted_by_chunks(self) -> dict[str, Any]:
        """Meter fields for a server that reports no usage, and is known to send a chunk for each token."""
        timed = {"decode_tokens": self.pieces - 1, "decode_seconds": _rounded(self._last - self._first)}
        return {
            "completion_tokens": self.pieces,
            "completion_counted_by": "stream",
            **(timed if self._is_paced else {}),
        }

    def _reasoning_tokens(self) -> tuple[int | None, CountedBy | None]:
        counted = (self._usage.completion_tokens_details or _Details()).reasoning_tokens
        if counted or (counted == 0 and not self._reasoning):
            return counted, "server"
        if self._reasoning:
            return (self._tokens_until_answer, "stream") if self._tokens_until_answer else (None, None)
        if self.pieces and not Reply(content="".join(self._content)).leaks_markup:
            return 0, "stream"
        return None, None


def _first(*values: N | None) -> N | None:
    return next((value for value in values if value is not None), None)


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 6)
