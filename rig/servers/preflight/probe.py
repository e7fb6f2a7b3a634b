"""Asks one role's server what it makes of a request: by having it rendered where it can, or else by a short call."""

from dataclasses import dataclass, replace
from typing import Any

from rig.schema.chat import Call, Fault, Request
from rig.schema.profile import Sampling
from rig.servers.attempt import request_body
from rig.servers.engines import revealed_engine
from rig.servers.engines.base import Engine
from rig.servers.model import CallFailed, ModelClient
from rig.servers.preflight.histories import THOUGHT, continued, says
from rig.servers.preflight.refusal import Refused
from rig.servers.server import Server

FEW_TOKENS = 16  # enough to see how a reply begins


@dataclass(frozen=True)
class Probe:
    server: Server
    name: str  # of the role's profile: profiles that differ only in sampling share a server
    sampling: Sampling
    opening: Request

    @property
    def who(self) -> str:
        return f"'{self.name}' as the {'simulator' if self.opening.role == 'user' else self.opening.role}"

    @property
    def engine(self) -> type[Engine]:
        return revealed_engine(self.server.effective)

    @property
    def tool(self) -> str | None:
        return str(self.opening.tools[0]["function"]["name"]) if self.opening.tools else None

    def key(self, setting: str) -> str:
        return f"{self.opening.role}.{setting}"

    def but(self, **sampling: Any) -> "Probe":
        return replace(self, sampling=self.sampling.model_copy(update=sampling))

    async def send(self, request: Request, max_tokens: int = FEW_TOKENS) -> Call:
        """The call, which the server may have rejected. Any other failure is refused here."""
        capped = self.but(max_tokens=min(max_tokens, self.sampling.max_tokens)).sampling
        try:
            call = await ModelClient(self.server).generate(self._as_sent(request), capped, may_split=False)
        except CallFailed as failure:
            call = failure.call
        if call.fault is None or call.fault.kind in ("unparsable", "refused"):
            return call
        detail = call.fault.detail[:600]
        if call.fault.kind == "overflow":
            raise Refused(f"the first prompt does not fit the context of {self.who}:\n  {detail}\nRaise `context`")
        if call.fault.kind == "prompt_cut":
            raise Refused(f"{self.who} does not read the whole prompt: {detail}")
        raise Refused(f"{self.who} failed a call:\n  {detail}\nLook at that server's log")

    async def render(self, request: Request) -> object:
        """The prompt, as text or tokens. None if the server renders none, or rejects this one."""
        if not self.engine.renderer:
            return None
        path, key = self.engine.renderer
        answer = await self.server.api.json(path, request_body(self.server, self._as_sent(request), self.sampling, 0))
        return answer.get(key) or None if isinstance(answer, dict) else None

    async def rejection(self, request: Request) -> Fault | None:
        return None if await self.render(request) else rejection_of(await self.send(request))

    async def prompt_tokens(self, request: Request) -> int | None:
        return (await self.send(request)).meter.prompt_tokens

    def _as_sent(self, request: Request) -> Request:
        return request.with_reasoning([THOUGHT] * len(request.messages)) if self.sampling.send_reasoning else request


Variant = tuple[Probe, Request]


def rejection_of(call: Call) -> Fault | None:
    return call.fault if call.fault and call.fault.kind == "refused" else None


async def renders_alike(one: Variant, other: Variant) -> bool | None:
    """Whether two requests make the same prompt. None if the server will not render the first."""
    if (prompt := await one[0].render(one[1])) is None:
        return None
    if prompt != await other[0].render(other[1]):
        return False
    return not one[0].engine.may_bypass_renderer or await counts_alike(one, other) is not False


async def counts_alike(one: Variant, other: Variant) -> bool | None:
    """Whether two requests make prompts of one length. None if the server's counts say nothing."""
    probe, request = one
    if not (count := await probe.prompt_tokens(request)):
        return None
    if count != await other[0].prompt_tokens(other[1]):
        return False
    longer = continued(request, says("assistant", "One moment, please."), says("user", "Take your time."))
    return True if count != await probe.prompt_tokens(longer) else None


async def prompts_alike(one: Variant, other: Variant) -> bool | None:
    alike = await renders_alike(one, other)
    return await counts_alike(one, other) if alike is None else alike
