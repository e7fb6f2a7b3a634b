"""The one chat client, which streams and meters every call."""

import asyncio
import re
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, cast

import httpx
from httpx_sse import EventSource

from rig.protocol.chat import Call, Fault, Meter, Reply, Request
from rig.protocol.profile import Sampling
from rig.protocol.record import Json
from rig.protocol.units import duration
from rig.servers.server import Server
from rig.servers.stream import Stream, classify

# Older vLLM refuses a prompt that fits, if the token cap does not fit after it.
_CAP_DOES_NOT_FIT = re.compile(r"in the completion|'max_tokens'.{0,40}is too large|requested \d+ output tokens")
# llama-cpp-python only drops the stream, and says why in its log.
_LOGGED_OVERFLOW = re.compile(r"Requested tokens \(\d+\) exceed context window of \d+")
_CHUNKS_PAST_THE_CAP = 4
_CLOSING_SECONDS = 0.05  # for a finished response to end, so that its connection can be used again


@dataclass(frozen=True)
class Patience:
    """How long a stream may be silent, before its first token and after it."""

    first: float
    between: float


class Exchange:
    """One attempt at one request. What has arrived can still be read after `send` is cancelled."""

    def __init__(self, server: Server, request: Request, sampling: Sampling, seed: int) -> None:
        self._server, self._request, self._sampling = server, request, sampling
        self._body = request_body(server, request, sampling, seed)
        self.stream = Stream()

    async def send(self, patience: Patience) -> Call:
        logged = self._server.log_length()
        await self._attempt(self._body, patience)
        fault = self.stream.fault
        if (
            fault
            and fault.kind == "transport"
            and (overflow := _LOGGED_OVERFLOW.search(self._server.log_since(logged)))
        ):
            return self.call(Fault(kind="overflow", detail=overflow[0]))
        if fault and fault.kind in ("overflow", "refused") and _CAP_DOES_NOT_FIT.search(fault.detail):
            self.stream = Stream()
            await self._attempt({key: value for key, value in self._body.items() if key != "max_tokens"}, patience)
        call = self.call(self.stream.fault)
        return call if call.fault else call.model_copy(update={"meter": await self._tokenized(call.reply, call.meter)})

    def call(self, fault: Fault | None) -> Call:
        request = self._request
        reply = self._server.engine.interpret(self.stream.reply(f"call_{len(request.messages)}_"), request)
        meter = self.stream.meter()
        if reply.reasoning and not meter.reasoning_tokens:
            meter = meter.model_copy(update={"reasoning_tokens": None, "reasoning_counted_by": None})
        if fault:
            fault = Fault(kind=fault.kind, detail=self._server.api.redacted(fault.detail))
        return Call(
            role=request.role,
            request=request.fingerprint,
            tools_offered=len(request.tools or ()),
            reply=reply,
            meter=meter,
            fault=fault,
        )

    async def _attempt(self, body: Json, patience: Patience) -> None:
        stream, now = self.stream, asyncio.get_running_loop().time
        try:
            async with (
                asyncio.timeout(patience.first) as silence,
                aclosing(await self._server.api.chat(body, self._server.effective.engine)) as response,
            ):
                if not response.is_success:
                    stream.fault = classify((await response.aread()).decode(errors="replace"), response.status_code)
                elif "text/event-stream" not in response.headers.get("content-type", ""):
                    stream.feed(await response.aread())
                else:
                    async with aclosing(cast(Any, EventSource(response).aiter_sse())) as events:
                        async for event in events:
                            before = stream.progress
                            if event.data == "[DONE]":
                                silence.reschedule(now() + _CLOSING_SECONDS)
                            elif event.data:
                                stream.feed(event.data)
                            if stream.pieces > _CHUNKS_PAST_THE_CAP * self._sampling.max_tokens:
                                stream.finish_reason = "rig_cap"
                            if stream.fault or stream.finish_reason == "rig_cap":
                                break
                            if stream.progress != before:
                                silence.reschedule(now() + (patience.between if stream.pieces else patience.first))
            broke = Fault(kind="transport", detail="the reply ended before it was finished")
        except TimeoutError:
            waited = patience.between if stream.pieces else patience.first
            broke = Fault(kind="stalled", detail=f"the server sent nothing for {duration(waited)}")
        except httpx.HTTPError as error:
            broke = Fault(kind="transport", detail=f"{type(error).__name__}: {error}".removesuffix(": "))
        if not stream.finish_reason:  # a finished reply stands, even if the connection broke after it
            stream.fault = stream.fault or broke

    async def _tokenized(self, reply: Reply, meter: Meter) -> Meter:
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
    if sampling.thinking is not None:
        body["chat_template_kwargs"] = {"enable_thinking": sampling.thinking}
    engine = server.effective.engine
    # A local proxy may hide llama.cpp; a hosted API would reject these.
    if engine == "llama.cpp" or (engine is None and server.api.is_local):
        body |= {"timings_per_token": True, "return_progress": True}
    if sampling.reasoning_effort and (engine or server.api.is_local):  # llama-server reads it only from here
        body.setdefault("chat_template_kwargs", {})["reasoning_effort"] = sampling.reasoning_effort
    return server.engine.adapt(body)
