"""Getting one answer from a server: within the episode's time, through transport faults and restarts."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager

from rig.schema.chat import Call, Fault, Request, Role
from rig.schema.episode import EpisodeOver, Outcome
from rig.schema.events import Event, ServerRestarted
from rig.schema.hardware import Speeds
from rig.schema.totals import UsageTotals
from rig.schema.units import duration
from rig.servers.attempt import Attempt, StallTimeouts
from rig.servers.fleet import Fleet
from rig.servers.server import Server, ServerDown
from rig.servers.stream import Stream
from rig.servers.turns import one_call_a_turn
from rig.system.clock import now

log = logging.getLogger(__name__)
ATTEMPTS = 3
STALL_SECONDS = 120
BUFFERED_TOKENS = 1000  # some parsers send nothing until a tool call is whole
PREFILL_ROOM = 6  # times the measured prefill of the whole prompt, which slows with depth and on a shared box
BYTES_PER_TOKEN = 3
SHORTEST_WAIT_SECONDS = 0.1  # a shorter one is not worth a line in the journal


def stall_timeouts(request_bytes: int, speeds: Speeds, stall_timeout: float | None) -> StallTimeouts:
    between = stall_timeout or max(STALL_SECONDS, BUFFERED_TOKENS / (speeds.decode_tps or BUFFERED_TOKENS))
    room = PREFILL_ROOM * request_bytes / BYTES_PER_TOKEN / speeds.prefill_tps if speeds.prefill_tps else 10 * between
    return StallTimeouts(first=between + room, between=between)


@contextmanager
def _waiting(then: Callable[[], None]) -> Iterator[None]:
    began = time.monotonic()
    try:
        yield
    finally:
        if time.monotonic() - began >= SHORTEST_WAIT_SECONDS:
            then()


class Caller:
    def __init__(
        self,
        fleet: Fleet,
        speeds: Speeds,
        concurrency: int,
        contended: Callable[[], bool],
        record: Callable[[Event], None],
    ) -> None:
        self.fleet, self._known, self._concurrency = fleet, speeds, concurrency
        self._contended, self._record = contended, record
        self._undisturbed: dict[Server, UsageTotals] = defaultdict(UsageTotals)

    def speeds(self, role: Role = "agent") -> Speeds:
        """Of the role's server, while it had the box to itself."""
        server = self.fleet.by_role[role]
        measured = self._undisturbed[server].speeds
        known = self._known if server is self.fleet.by_role["agent"] else Speeds()
        return Speeds(
            prefill_tps=measured.prefill_tps or known.prefill_tps, decode_tps=measured.decode_tps or known.decode_tps
        )

    async def answer(
        self,
        request: Request,
        seed: int,
        seconds: float | None,
        strict: bool,
        keep: Callable[[Call, float], None],
        watch: Callable[[Stream], None],
        waited: Callable[[], None] = lambda: None,
    ) -> Call:
        """Every attempt goes to `keep`, with the seconds that it counts for. Unless `strict`, contention is free.

        `waited` is called at the end of each wait for the server, which is none of the episode's time.
        """
        server, sampling = (self.fleet.by_role[request.role], self.fleet.profiles[request.role].sampling(request.role))
        speeds, stalls, name = self.speeds(request.role), list[int | None](), server.profile.name
        timeouts = stall_timeouts(len(request.encoded) * self._concurrency, speeds, server.stall_timeout)
        outage, failures, split = server.backoff(), 0, False
        while True:
            async with AsyncExitStack() as stack:
                with _waiting(waited):
                    await server.ready()
                    turn = await stack.enter_async_context(server.throttle.turn())
                exchange, process = Attempt(server, request, sampling, seed, split), server.pid
                watch(exchange.stream)
                try:
                    call = await self._within(exchange, timeouts, seconds, strict)
                except asyncio.CancelledError:
                    keep(exchange.call(Fault(kind="cut", detail="the run was stopped")), 0)
                    raise
                if call is None:
                    keep(exchange.call(Fault(kind="cut", detail="the time limit was reached")), (seconds or 0) + 1e-6)
                    raise EpisodeOver(Outcome.TIMEOUT, "")
                fault = call.fault
                is_crowded = fault is not None and fault.kind == "crowded"
                fewer = server.throttle.narrow(turn) if is_crowded else None
            if fault and is_crowded and not fewer and failures == ATTEMPTS - 1 and not server.context:
                # It fills the cache all alone, every time, and nothing says that it should fit.
                call = call.model_copy(update={"fault": Fault(kind="overflow", detail=fault.detail)})
            keep(call, self._charge(server, call, speeds, strict))
            if not fault or call.is_answer:
                return call
            if fault.kind == "refused" and not split and one_call_a_turn(request) != request:
                split = True  # some templates reject several calls in one turn
                continue
            if fewer:
                log.warning("The KV cache that the slots of '%s' share is full. Sending %d at a time.", name, fewer)
                continue
            with _waiting(waited):
                if fault.kind == "unavailable":
                    if outage.is_spent:
                        raise ServerDown(
                            f"The server of '{name}' has been unavailable for {duration(outage.waited)}:"
                            f" {fault.detail[:300]}\nResume when it answers again."
                        )
                    server.throttle.hold(exchange.retry_after or 0)
                    await outage.pause(fault.detail[:200], exchange.retry_after)
                    await self.recover(server)
                    continue
                if is_worth_retrying := fault.kind not in ("refused", "prompt_cut"):
                    failures += 1
                    stalls += [process] if fault.kind == "stalled" else []
                    log.warning("A call to '%s' failed, try %d of %d: %s", name, failures, ATTEMPTS, fault.detail[:200])
                    await asyncio.sleep(0.25 * 4 ** (failures - 1) if failures < ATTEMPTS else 0)
                    await self.recover(server, suspect=process if stalls.count(process) >= 2 else None)
            if not is_worth_retrying or failures == ATTEMPTS:
                detail = f"the {request.role}'s server failed a call: {fault.detail[:500]}"
                raise EpisodeOver(Outcome.SERVER_ERROR, detail, resumable=True)

    async def recover(self, server: Server, suspect: int | None = None) -> None:
        if cause := await server.recover(suspect):
            self._record(ServerRestarted(at=now(), profile=server.profile.name, cause=cause))

    async def _within(
        self, exchange: Attempt, timeouts: StallTimeouts, seconds: float | None, strict: bool
    ) -> Call | None:
        loop = asyncio.get_running_loop()
        alarm: asyncio.TimerHandle | None

        def time_is_up() -> None:
            nonlocal alarm
            if not strict and self._contended():
                alarm = loop.call_later(1, time_is_up)
            else:
                limit.reschedule(0)

        alarm = None if seconds is None else loop.call_later(seconds, time_is_up)
        try:
            async with asyncio.timeout(None) as limit:
                return await exchange.attempt(timeouts)
        except TimeoutError:
            return None
        finally:
            if alarm:
                alarm.cancel()

    def _charge(self, server: Server, call: Call, speeds: Speeds, strict: bool) -> float:
        if not call.is_answer:
            return 0
        totals = UsageTotals.of(call)
        if not self._contended():
            self._undisturbed[server] = UsageTotals.sum([self._undisturbed[server], totals])
        elif not strict:
            return min(totals.seconds, totals.seconds_at(speeds) or totals.seconds)
        return totals.seconds
