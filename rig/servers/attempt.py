"""One attempt at a model call, streamed and metered."""

import asyncio
import re
from contextlib import aclosing
from dataclasses import dataclass
from json import detect_encoding
from typing import Any

import httpx

from rig.schema.chat import Call, CallMetrics, Fault, Reply, Request, ToolCall
from rig.schema.profile import Sampling
from rig.schema.record import Json
from rig.schema.units import duration
from rig.servers.api import NETWORK_ERRORS
from rig.servers.backoff import retry_after
from rig.servers.bodies import DONE, MAX_DOCUMENT_BYTES, TooLong, documents, read_at_most
from rig.servers.errors import ErrorReply, classify, smaller_caps
from rig.servers.prompts import TINY_REQUEST
from rig.servers.server import Server
from rig.servers.stream import Stream
from rig.servers.turns import one_call_a_turn

# llama-cpp-python only drops the stream, and says why in its log.
_LOGGED_OVERFLOW = re.compile(r"Requested tokens \(\d+\) exceed context window of \d+")
_CLOSING_SECONDS = 0.05  # for a finished response to end, so that its connection can be used again
_MOST_ERROR_CHARACTERS = 100_000
_ROOM_FOR_A_KEY = 10_000  # kept past that until it is redacted, so that no key is cut in two
# What a server that ignores the token cap may send for each token of it.
_CHUNKS_A_TOKEN, _CHARACTERS_A_TOKEN, _BYTES_A_TOKEN = 4, 64, 4096
_LEAST_CHARACTERS = 2**16


class _ProbeFailed(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


@dataclass(frozen=True)
class StallTimeouts:
    """How long a stream may be silent, before its first token and after it."""

    first: float
    between: float


class Attempt:
    """One request. What has arrived can still be read after it is cancelled."""

    def __init__(self, server: Server, request: Request, sampling: Sampling, seed: int, split: bool = False) -> None:
        self._server, self._request, self._sampling, self._seed = server, request, sampling, seed
        self._body = request_body(server, one_call_a_turn(request) if split else request, sampling, seed)
        self.stream = Stream()

    async def send(self, timeouts: StallTimeouts) -> Call:
        call = self.call(await self._request_reply(timeouts))
        if call.fault:
            return call

        async def count(request: Request) -> int | None:
            probe = self._probe(request)
            fault = await probe._request_reply(timeouts)
            if fault and fault.kind not in ("overflow", "unparsable", "refused"):
                self.stream.error = probe.stream.error
                raise _ProbeFailed(fault)
            return probe.stream.meter().prompt_tokens

        try:
            if await self._server.prompts.was_cut(self._request, call.meter.prompt_tokens, self._server.context, count):
                detail = (
                    f"the server cut the prompt to {call.meter.prompt_tokens:,} tokens and answered without an error."
                    " Give it a larger context (for Ollama, set OLLAMA_CONTEXT_LENGTH)"
                )
                return call.model_copy(update={"fault": Fault(kind="prompt_cut", detail=detail)})
        except _ProbeFailed as failure:
            return self.call(failure.fault)
        return call.model_copy(update={"meter": await self._tokenized(call.reply, call.meter)})

    async def tiny_one_is_answered(self, timeouts: StallTimeouts) -> bool:
        return await self._probe(TINY_REQUEST)._request_reply(timeouts) is None

    def _probe(self, request: Request) -> "Attempt":
        return Attempt(self._server, request, self._sampling.model_copy(update={"max_tokens": 1}), self._seed)

    def call(self, fault: Fault | None) -> Call:
        server, request = self._server, self._request
        reply = self._redacted(server.engine.interpret(self.stream.reply(f"call_{len(request.messages)}_"), request))
        # Older vLLM leaves the count out when it is 0.
        meter = self.stream.meter(omits_zero_cached="--enable-prompt-tokens-details" in server.command)
        if reply.reasoning and not meter.reasoning_tokens:
            meter = meter.model_copy(update={"reasoning_tokens": None, "reasoning_counted_by": None})
        if fault:
            detail = server.api.redacted(fault.detail[: _MOST_ERROR_CHARACTERS + _ROOM_FOR_A_KEY])
            fault = Fault(kind=fault.kind, detail=detail[:_MOST_ERROR_CHARACTERS])
        return Call(
            role=request.role,
            request=request.fingerprint,
            tools_offered=len(request.tools or ()),
            reply=reply,
            meter=meter,
            fault=fault,
            tokens=tuple(self.stream.tokens),
        )

    def _redacted(self, reply: Reply) -> Reply:
        if not self._server.api.has_secret(self._request.encoded):
            return reply

        def clean(record: Reply | ToolCall) -> Json:
            return {key: self._server.api.redacted(value) for key, value in record if isinstance(value, str)}

        calls = tuple(ToolCall(**clean(call)) for call in reply.tool_calls)
        return Reply(**clean(reply), tool_calls=calls)

    async def _request_reply(self, timeouts: StallTimeouts) -> Fault | None:
        server, cap, logged = self._server, self._sampling.max_tokens, self._server.log_length()
        fault = await self._post(self._body, timeouts)
        if fault and fault.kind == "transport" and (overflow := _LOGGED_OVERFLOW.search(server.log_since(logged))):
            return Fault(kind="overflow", detail=overflow[0])
        if fault and fault.kind in ("overflow", "refused") and self.stream.error and not self.stream.pieces:
            room = (server.context or 0) - server.prompts.estimate(self._request)
            for smaller in smaller_caps(self.stream.error, cap, only_the_cap_overflows=0 < room < cap):
                self.stream = Stream()
                body = {key: value for key, value in self._body.items() if key != "max_tokens"}
                fault = await self._post(body | ({"max_tokens": smaller} if smaller else {}), timeouts)
                if not fault or fault.kind not in ("overflow", "refused"):
                    break
        return fault

    async def _post(self, body: Json, timeouts: StallTimeouts) -> Fault | None:
        server, stream = self._server, self.stream
        try:
            async with (
                asyncio.timeout(timeouts.first) as silence,
                aclosing(await server.api.chat(body, server.effective.engine)) as response,
            ):
                if response.is_success:
                    await self._read(response, timeouts, silence)
                else:
                    text = await read_at_most(response, _MOST_ERROR_CHARACTERS + _ROOM_FOR_A_KEY)
                    stream.error = ErrorReply(
                        response.status_code, text.decode(detect_encoding(text), "replace"), retry_after(response)
                    )
            broke = Fault(kind="transport", detail="the reply ended before it was finished")
        except TimeoutError:
            waited = timeouts.between if stream.pieces else timeouts.first
            broke = Fault(kind="stalled", detail=f"the server sent nothing for {duration(waited)}")
        except TooLong as error:
            broke, stream.is_whole = Fault(kind="transport", detail=str(error)), False
        except NETWORK_ERRORS as error:
            broke = Fault(kind="transport", detail=f"{type(error).__name__}: {error}".removesuffix(": "))
        if stream.error:
            outgrown = bool(server.context and server.prompts.estimate(self._request) > server.context)
            kind = classify(stream.error, outgrown, had_output=stream.pieces > 0)
            return Fault(kind=kind, detail=f"HTTP {stream.error.status}: {stream.error.body.strip()}")
        if stream.fault or not (stream.finish_reason or stream.is_whole):
            return stream.fault or broke
        # A finished reply stands, even if the connection broke after it.
        stream.finish_reason = self._why_it_ended(body.get("max_tokens"))
        return None

    async def _read(self, response: httpx.Response, timeouts: StallTimeouts, silence: asyncio.Timeout) -> None:
        stream, cap, now = self.stream, self._sampling.max_tokens, asyncio.get_running_loop().time
        async with aclosing(documents(response, MAX_DOCUMENT_BYTES + _BYTES_A_TOKEN * cap)) as chunks:
            async for chunk in chunks:
                before = stream.progress
                if chunk == DONE:
                    stream.is_whole |= stream.pieces > 0
                    silence.reschedule(now() + _CLOSING_SECONDS)
                else:
                    stream.feed(chunk)
                too_long = stream.characters > _LEAST_CHARACTERS + _CHARACTERS_A_TOKEN * cap
                if too_long or stream.pieces > _CHUNKS_A_TOKEN * cap:
                    stream.finish_reason = "rig_cap"
                if stream.fault or stream.error or stream.finish_reason == "rig_cap":
                    break
                if stream.progress != before:
                    silence.reschedule(now() + (timeouts.between if stream.pieces else timeouts.first))

    def _why_it_ended(self, cap: int | None) -> str:
        """By the counts first: vLLM and Ollama say `tool_calls` of any reply with a call, even one that they cut."""
        said, context = self.stream.finish_reason, self._server.context
        prompt, _, tokens = (count or 0 for count in self.stream.counts())
        fills_context = tokens and context and 0 <= context - prompt - tokens <= 1
        at_cap = cap and (tokens == cap if said == "stop" else tokens >= cap)
        return "length" if said != "rig_cap" and (at_cap or fills_context) else said or "stop"

    async def _tokenized(self, reply: Reply, meter: CallMetrics) -> CallMetrics:
        """Counts that neither the server nor the stream gave. Tokenizing text again can differ by a few tokens."""
        server, update = self._server, dict[str, Any]()
        if reply.reasoning and meter.reasoning_tokens is None and (count := await server.count_tokens(reply.reasoning)):
            update |= {"reasoning_tokens": count, "reasoning_counted_by": "tokenizer"}
        if meter.completion_tokens is None and server.engine.streams_single_tokens:
            update |= self.stream.counted_by_chunks()
        return meter.model_copy(update=update)


def request_body(server: Server, request: Request, sampling: Sampling, seed: int) -> Json:
    body: Json = {
        "model": server.model,
        "messages": request.messages,
        **sampling.model_dump(exclude={"thinking", "send_reasoning"}, exclude_none=True),
        "seed": seed,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if request.tools:
        body |= {"tools": request.tools, "tool_choice": "auto"}
        body |= {"parallel_tool_calls": True} if server.api.takes_parallel_calls else {}
    if request.logprobs:
        body |= {"logprobs": True, "top_logprobs": request.logprobs}
    if sampling.thinking is not None:
        body["chat_template_kwargs"] = {"enable_thinking": sampling.thinking}
    engine = server.effective.engine
    # A local proxy may hide llama.cpp; a hosted API would reject these.
    if engine == "llama.cpp" or (engine is None and server.api.is_local):
        body |= {"timings_per_token": True, "return_progress": True}
    if sampling.reasoning_effort and (engine or server.api.is_local):  # llama-server reads it only from here
        body.setdefault("chat_template_kwargs", {})["reasoning_effort"] = sampling.reasoning_effort
    return server.engine.adapt(body)
