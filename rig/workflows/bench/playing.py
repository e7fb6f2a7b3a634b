"""Timing one round's turns on a server that has just been loaded."""

import secrets
from collections.abc import Sequence
from itertools import product

from rig.schema.bench import TurnTiming
from rig.schema.chat import Call, Request, Role
from rig.schema.errors import RigError
from rig.schema.profile import Profile
from rig.schema.record import Json, digest
from rig.schema.traffic import Turn
from rig.servers.model import CallFailed, ModelClient, Observer
from rig.servers.server import Server
from rig.servers.stream import Stream
from rig.system.clock import now
from rig.system.tasks import task_group, together
from rig.workflows.bench.rounds import Window

UNTIMED_TOKENS = 8  # enough to keep a slot busy until the requests sent with it have arrived
CACHE_SLACK = 16  # tokens at a prompt's end that a working cache may process again


class _Attempts(Observer):
    began, is_repeated = 0.0, False

    def streaming(self, request: Request, stream: Stream) -> None:
        self.began = now()

    def attempted(self, call: Call, seconds: float) -> None:
        self.is_repeated |= not call.is_answer and call.fault is not None and call.fault.kind != "refused"

    def restarted(self, server: Server, cause: str) -> None:
        raise RigError(f"The server of '{server.profile.name}' broke down while it was timed: {cause}. See its log.")


class Player:
    def __init__(self, client: ModelClient, profile: Profile, seed: int, reply_tokens: int, is_greedy: bool) -> None:
        self._client, self._profile, self._seed, self._reply_tokens = client, profile, seed, reply_tokens
        self._sampling: Json = {"temperature": 0.0} if is_greedy else {}
        # rig cannot restart an attached server, so a new first line keeps earlier rounds' cache from answering.
        self._first_line = f"Session {secrets.randbelow(10**9):09d}.\n" if profile.is_attached else ""
        self._last: dict[tuple[str, Role], tuple[Turn, Call]] = {}

    async def play(self, warm_up: Sequence[Request], windows: Sequence[Window]) -> list[TurnTiming]:
        at_once, timed = self._profile.run.concurrency, list[TurnTiming]()
        for request in warm_up:  # a copy for every slot. They differ, or llama-server's cache would keep only one
            await together(self._send(_greeting(request, lane), UNTIMED_TOKENS) for lane in range(at_once))
        for start in range(0, len(windows), at_once):
            group = windows[start : start + at_once]
            await self._lead_in(group, warm_up)
            for turns in await together(self._turns(window, window.places, self._reply_tokens) for window in group):
                timed += turns
        return timed

    async def _lead_in(self, group: Sequence[Window], warm_up: Sequence[Request]) -> None:
        """In step, with every slot busy as in a run. A like prompt would take an idle slot, and lose its cache."""
        for role in sorted({role for window in group for role in window.lead_in}, reverse=True):
            idle = [lane for lane, window in enumerate(group) if role not in window.lead_in]
            shared = [request for request in warm_up if request.role == role][:1]
            async with task_group() as tasks:
                for window in (window for window in group if role in window.lead_in):
                    tasks.create_task(self._turns(window, [window.lead_in[role]], UNTIMED_TOKENS))
                for request, lane in product(shared, idle):
                    tasks.create_task(self._send(_greeting(request, lane), UNTIMED_TOKENS))

    async def _turns(self, window: Window, places: Sequence[int], cap: int) -> list[TurnTiming]:
        conversation, timed = window.conversation, []
        for place in places:
            turn = conversation.turns[place]
            sampling = self._profile.sampling(turn.request.role).model_copy(update=self._sampling)
            call, attempts = await self._send(conversation.as_sent(place, self._profile), cap)
            reply, tokens, key = call.reply, call.meter.completion_tokens, (conversation.id, turn.request.role)
            is_cut = reply.is_truncated and cap < sampling.max_tokens
            recorded = min(turn.completion_tokens or 0, sampling.max_tokens) if is_cut else 0
            said = digest([reply.reasoning, reply.content, [(each.name, each.arguments) for each in reply.tool_calls]])
            is_valid = not attempts.is_repeated and not (call.fault and call.fault.kind == "overflow")
            timed.append(
                TurnTiming(
                    turn=f"{conversation.id}:{place}",
                    began=attempts.began,
                    meter=call.meter,
                    is_valid=is_valid,
                    new_tokens=new_tokens(turn, call, self._last.get(key), sampling.send_reasoning),
                    whole_tokens=tokens and max(tokens, recorded),
                    is_cut=is_cut,
                    greedy=(call.request, said[:16]) if is_valid and sampling.temperature == 0 else None,
                )
            )
            self._last[key] = turn, call
        return timed

    async def _send(self, request: Request, cap: int) -> tuple[Call, _Attempts]:
        first, *rest = request.messages
        if self._first_line:
            first = first | {"content": self._first_line + (first.get("content") or "")}
        own, attempts = self._profile.sampling(request.role), _Attempts()
        sampling = own.model_copy(update=self._sampling | {"max_tokens": min(cap, own.max_tokens)})
        try:
            sent = Request(request.role, [first, *rest], request.tools)
            return await self._client.generate(sent, sampling, self._seed, observer=attempts), attempts
        except CallFailed as error:
            name = self._profile.name
            raise RigError(f"'{name}' gave no answer: {error!s:.300}\n`rig doctor --profile P` checks it.") from None


def _greeting(start: Request, number: int) -> Request:
    hello = {"role": "user", "content": f"Hello, I am caller {number + 1}. What can you do?"}
    return Request(start.role, [*start.messages, hello], start.tools)


def new_tokens(turn: Turn, call: Call, before: tuple[Turn, Call] | None, sends_reasoning: bool) -> int | None:
    """The history holds the recorded reply, which the server has to read. In a run it wrote that reply itself."""
    prompt, cached = call.meter.prompt_tokens, call.meter.cached_tokens
    if not before or not prompt or cached is None or not (earlier := before[1].meter.prompt_tokens):
        return call.meter.prefill_tokens
    drops_thinking = bool(call.reply.reasoning or before[1].reply.reasoning) and not sends_reasoning
    if cached >= earlier - CACHE_SLACK and not drops_thinking:
        old, new = before[0].request, turn.request
        with_reply = Request(new.role, new.messages[: len(old.messages) + 1], new.tools)
        share = (with_reply.characters - old.characters) / max(1, new.characters - old.characters)
        cached = max(cached, min(cached, earlier) + round((prompt - earlier) * share))
    return max(1, prompt - cached)
