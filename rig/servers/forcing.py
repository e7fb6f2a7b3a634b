"""Requests to a server in tokens rather than in messages, through its outages and restarts."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic_core import from_json

from rig.schema.chat import Request
from rig.schema.drift import Cost
from rig.schema.errors import BadInput, RigError
from rig.schema.profile import Sampling
from rig.schema.record import Json
from rig.servers.attempt import request_body
from rig.servers.engines import revealed_engine
from rig.servers.engines.forcing import Rejected
from rig.servers.errors import ErrorReply, classify
from rig.servers.model import ATTEMPTS, PREFILL_ROOM, STALL_SECONDS
from rig.servers.server import Server
from rig.servers.turns import one_call_a_turn

log = logging.getLogger(__name__)
MOST_BYTES = 2**29  # vLLM lists probabilities for the whole prompt, at some 1,500 bytes a token
UNSUPPORTED = "Only llama-server and vLLM give the probabilities of given tokens"


class TokenClient:
    def __init__(self, server: Server) -> None:
        if not (forcer := revealed_engine(server.effective).forcer):
            raise BadInput(f"{UNSUPPORTED}, and the server of '{server.profile.name}' does not show itself as either.")
        self.server, self.forcer = server, forcer(self._post, server.model)
        self.total, self._began = Cost(), time.monotonic()

    def spent(self) -> Cost:
        """Since this was last asked."""
        cost = self.forcer.cost + Cost(seconds=time.monotonic() - self._began)
        self.forcer.cost, self.total, self._began = Cost(), self.total + cost, time.monotonic()
        return cost

    async def prompt(self, request: Request, sampling: Sampling) -> list[int]:
        """Raises Rejected if the template will not render it."""
        try:
            return await self.forcer.prompt(request_body(self.server, request, sampling, 0))
        except Rejected:
            return await self.forcer.prompt(request_body(self.server, one_call_a_turn(request), sampling, 0))

    @contextmanager
    def checking_answers(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            log.debug("An answer could not be read", exc_info=True)
            raise RigError(
                f"The server of '{self.server.profile.name}' answers without the tokens or probabilities that were"
                f" asked for ({self.server.api.redacted(repr(error))[:100]}). Use a newer build, with no proxy between."
            ) from None

    async def _post(self, path: str, body: Json, prefill: int = 0, decode: int = 0) -> Any:
        server, failures, outage = self.server, 0, self.server.backoff()
        while True:
            await server.ready()
            response = await server.api.get(path, body, self._patience(prefill, decode), MOST_BYTES)
            if response is not None and response.is_success:
                return from_json(response.content)
            kind, said = "transport", "it did not answer"
            if response is not None:
                text = server.api.redacted(response.text[:10_000])
                kind = classify(ErrorReply(response.status_code, text), outgrown=False, had_output=False)
                said = f"HTTP {response.status_code}: {text.strip()[:300]}"
            problem = f"The server of '{server.profile.name}' failed a request to {path}: {said}"
            if kind in ("refused", "overflow", "unparsable"):
                raise Rejected(problem)
            if kind == "unavailable" and not outage.is_spent:
                await outage.pause(said)
            elif (failures := failures + 1) == ATTEMPTS:
                raise RigError(f"{problem}\nLook at that server's log.")
            else:
                log.warning("%s. Trying again.", problem)
            await server.recover(server.pid if response is None and failures > 1 else None)

    def _patience(self, prefill: int, decode: int) -> float:
        """Nothing is streamed, so silence is no sign of a stall until the whole answer is overdue."""
        stall, done = self.server.stall_timeout or STALL_SECONDS, self.total + self.forcer.cost

        def room(tokens: int, done_tokens: int, done_seconds: float, unknown: float) -> float:
            return PREFILL_ROOM * tokens * done_seconds / done_tokens if done_seconds and done_tokens else unknown

        return (
            stall
            + room(prefill, done.prefill_tokens, done.prefill_seconds, 10 * stall * bool(prefill))
            + room(decode, done.decode_tokens, done.decode_seconds, stall * decode / 100)
        )
