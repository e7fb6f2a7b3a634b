"""One streamed reply, put together and metered as it arrives."""

import math
import time
from dataclasses import dataclass, field
from typing import Any, TypeVar

from rig.schema.chat import CallMetrics, CountedBy, Fault, Reply, Token, ToolCall
from rig.schema.record import Json
from rig.servers.chunks import CallPiece, Choice, Chunk, Delta, Details, Function, Metrics, Timings, Usage
from rig.servers.errors import ErrorReply

N = TypeVar("N", int, float)
# A server that sends more tokens than this in a chunk is buffering, and its chunks' times say nothing of decoding.
_MOST_TOKENS_A_CHUNK = 8
_LEAST_SECONDS_A_CHUNK = 0.0002  # or they came through a buffer, all at once
_STEADY_SECONDS = 0.5  # single tokens that keep coming for so long are no buffer being emptied
_LENGTH = dict.fromkeys(["max_tokens", "model_length", "model_context_window_exceeded"], "length")
_NOT_REPORTED = Usage(), Timings(), Metrics()


@dataclass
class _Call:
    index: int | None
    id: str | None
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    next_id: str | None = None  # came alone, so it may be that of a call whose name follows

    def is_restated_by(self, given_id: str | None, piece: Function) -> bool:
        """Some servers send `{}` before the real arguments, and some end with the whole call once more."""
        if not (piece.arguments or "").lstrip().startswith("{") or piece.name not in (None, "", self.name):
            return False
        so_far, is_same_id = _parsed(self.arguments), bool(given_id) and given_id == self.id
        if so_far == {}:
            return is_same_id or not piece.name
        return is_same_id and so_far is not None and so_far == _parsed([piece.arguments or ""])

    def is_continued_by(self, given_id: str | None, piece: Function) -> bool:
        """Some servers give every call the same index, and some repeat the name or draw an id for every piece."""
        if not (piece.name and self.name):
            return True
        if given_id and self.id and given_id != self.id:
            return False
        begins_anew = piece.name != self.name or (piece.arguments or "").startswith("{")
        return not (begins_anew and _parsed(self.arguments) is not None)


class Stream:
    def __init__(self) -> None:
        self.began = time.monotonic()
        self.pieces = 0  # chunks that carried output
        self.characters = 0
        self.finish_reason: str | None = None
        self.is_whole = False  # the last chunk was one that only a finished reply has
        self.fault: Fault | None = None
        self.error: ErrorReply | None = None
        self.tokens: list[Token] = []
        self._content: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[_Call] = []
        self._usage, self._timings, self._metrics = _NOT_REPORTED
        self._first = self._last = self._thought_until = self.began
        self._tokens_until_answer: int | None = None
        self._prompt_progress: object = None

    def feed(self, data: str) -> None:
        try:
            chunk = Chunk.parse(data)
        except (ValueError, RecursionError):
            if not self.finish_reason:
                self.fault = Fault(kind="transport", detail=f"the server sent what is not a chat chunk: {data}")
            return
        if status := chunk.error_status:
            self.error = ErrorReply(status, data)
        self._usage = chunk.usage or self._usage
        self._timings = chunk.timings or self._timings
        self._metrics = chunk.metrics or self._metrics
        self._prompt_progress = (chunk.prompt_progress or {}).get("processed", self._prompt_progress)
        self.is_whole = bool(chunk.usage and chunk.usage.completion_tokens and not chunk.choices)
        for choice in (chunk.choices or ())[:1]:
            if (reason := choice.finish_reason) in ("abort", "error"):
                self.fault = Fault(kind="transport", detail=f"the server ended the reply with '{reason}'")
            elif reason:
                self.finish_reason = _joined([_LENGTH.get(reason, reason)])
            if choice.delta and (choice.delta.model_fields_set or self.pieces):
                self._add(choice.delta, chunk.timings)
            elif choice.message:
                self.is_whole = True
                self._add(choice.message, None)
            if choice.logprobs:
                self.tokens += _tokens(choice)

    def _add(self, delta: Delta, timings: Timings | None) -> None:
        thought, text = delta.reasoning_content or delta.reasoning, delta.content or delta.refusal
        if not (thought or text or delta.tool_calls):
            return
        self._last = time.monotonic()
        self._first = self._first if self.pieces else self._last
        self.pieces += 1
        self.characters += len(thought or "") + len(text or "")
        if text:
            self._content.append(text)
        if thought:
            self._reasoning.append(thought)
            self._thought_until = self._last
            self._tokens_until_answer = timings.predicted_n if timings else None
        for piece in delta.tool_calls or ():
            self._add_to_a_call(piece)

    def _add_to_a_call(self, piece: CallPiece) -> None:
        function = piece.function or Function()
        name, arguments = function.name or "", function.arguments or ""
        if not (piece.id or name or arguments):
            return
        in_place = [each for each in self._calls if piece.index in (None, each.index)]
        call = next(reversed([each for each in in_place if piece.id and each.id == piece.id] or in_place), None)
        if call and call.name and piece.id != call.id and not (name or arguments):
            call.next_id = piece.id
            return
        given_id = piece.id or (call.next_id if call else None)
        if call:
            call.next_id = None
        if call and call.is_restated_by(given_id, function):
            call.arguments.clear()
        elif not call or not call.is_continued_by(given_id, function):
            self._calls.append(call := _Call(piece.index, given_id))
        call.id = call.id or piece.id
        call.name += name if name != call.name else ""
        call.arguments.append(arguments)
        self.characters += len(piece.id or "") + len(name) + len(arguments)

    @property
    def progress(self) -> object:
        """Changes when the server has done work, and not when it only sends a heartbeat."""
        return self.pieces, self._timings.predicted_n, self._prompt_progress

    def _is_paced(self, tokens: int) -> bool:
        """Whether the chunks came as they were decoded. A burst after a long silence was decoded in that silence."""
        span, silence = self._last - self._first, self._first - self.began
        if (
            self.pieces < 2
            or span <= _LEAST_SECONDS_A_CHUNK * self.pieces
            or tokens >= _MOST_TOKENS_A_CHUNK * self.pieces
        ):
            return False
        return span >= silence / 2 or span >= _STEADY_SECONDS * (tokens / self.pieces) ** 2

    @property
    def live_tps(self) -> float | None:
        tokens = self._timings.predicted_n or self.pieces
        return (tokens - 1) / (self._last - self._first) if self.pieces > 4 and self._last > self._first else None

    def reply(self, fallback_id: str) -> Reply:
        # A call without parameters streams no arguments at all; one that was cut off stays as it is.
        no_arguments = "{}" if self.finish_reason not in (None, "length", "rig_cap", "content_filter") else ""
        calls = [
            ToolCall(
                id=_joined([call.id or f"{fallback_id}{place}"]),
                name=_joined([call.name]),
                arguments=_joined(call.arguments) or no_arguments,
            )
            for place, call in enumerate(self._calls)
        ]
        return Reply(
            content=_joined(self._content) or None,
            reasoning=_joined(self._reasoning) or None,
            tool_calls=tuple(calls),
            finish_reason=self.finish_reason,
        )

    def counts(self, omits_zero_cached: bool = False) -> tuple[int | None, int | None, int | None]:
        """The tokens of the prompt, those of them that were cached, and those of the reply."""
        usage, timings = self._usage, self._timings
        cached = _first((usage.prompt_tokens_details or Details()).cached_tokens, timings.cache_n)
        if cached is None and omits_zero_cached and usage.prompt_tokens:
            cached = 0
        timed_prompt = None if timings.prompt_n is None or cached is None else timings.prompt_n + cached
        prompt, completion = (
            _first(usage.prompt_tokens, timed_prompt),
            _first(usage.completion_tokens, timings.predicted_n),
        )
        if prompt is not None and cached and (cached > prompt or prompt + cached == timed_prompt):
            prompt += cached  # this server counts only the tokens that it processed
        return prompt, cached, completion

    def meter(self, omits_zero_cached: bool = False) -> CallMetrics:
        timings, (prompt, cached, completion) = self._timings, self.counts(omits_zero_cached)
        reasoning, counted_by = self._reasoning_tokens()
        first_token = self._first - self.began if self.pieces else None
        # Without the cached count, a prefill rate would count tokens that were never processed.
        fresh = _first(timings.prompt_n, None if prompt is None or cached is None else prompt - cached)
        prefill_ms = _first(timings.prompt_ms, self._metrics.time_to_first_token_ms)
        decode_ms = _first(timings.predicted_ms, self._metrics.generation_time_ms)
        steps: float | None = None
        if decode_ms is not None:
            steps = completion and completion - 1  # the first token comes out of the prefill
        elif completion:
            streamed = completion - (
                0 if self._reasoning else reasoning or 0
            )  # some APIs count thinking that they hide
            steps = streamed * (self.pieces - 1) / self.pieces if streamed > 0 and self._is_paced(streamed) else None
        decode_seconds = decode_ms / 1000 if decode_ms is not None else self._last - self._first
        return CallMetrics(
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
        """The metrics for a server that reports no usage, and is known to send a chunk for each token."""
        timed = {"decode_tokens": self.pieces - 1, "decode_seconds": _rounded(self._last - self._first)}
        return {
            "completion_tokens": self.pieces,
            "completion_counted_by": "stream",
            **(timed if self._is_paced(self.pieces) else {}),
        }

    def _reasoning_tokens(self) -> tuple[int | None, CountedBy | None]:
        usage = self._usage
        counted = _first((usage.completion_tokens_details or Details()).reasoning_tokens, usage.reasoning_tokens)
        if counted:
            return counted, "server"
        if self._reasoning:
            return (self._tokens_until_answer, "stream") if self._tokens_until_answer else (None, None)
        if Reply(content=_joined(self._content)).leaks_markup:
            return None, None
        return (0, "server") if counted == 0 else (0, "stream") if self.pieces else (None, None)


def _tokens(choice: Choice) -> list[Token]:
    """None of a chunk that holds only thinking: a server can leave out a token's, and another must not pass for it."""
    delta, sampled = choice.delta or Delta(), choice.logprobs.content if choice.logprobs else None
    if (delta.reasoning_content or delta.reasoning) and not delta.content:
        return []
    return [
        Token(
            each.token or "",
            tuple(
                (top.token or "", math.exp(top.logprob)) for top in each.top_logprobs or () if top.logprob is not None
            ),
        )
        for each in sampled or ()
    ]


def _parsed(arguments: list[str]) -> Json | None:
    return ToolCall(id="", name="", arguments=_joined(arguments)).parsed()


def _joined(pieces: list[str]) -> str:
    """A server that counts in UTF-16 can split one character between two chunks."""
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _first(*values: N | None) -> N | None:
    return next((value for value in values if value is not None), None)


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 6)
