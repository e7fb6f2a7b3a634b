"""Getting one answer from a model: through outages, failed attempts and restarts, and within a time limit."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field

from rig.schema.chat import Call, Fault, Request
from rig.schema.hardware import Speeds
from rig.schema.profile import Sampling
from rig.schema.totals import UsageTotals
from rig.schema.units import duration
from rig.servers.attempt import Attempt, StallTimeouts
from rig.servers.backoff import Backoff, describe_pause
from rig.servers.errors import BUSY
from rig.servers.prompts import TINY_REQUEST
from rig.servers.server import Server, ServerDown
from rig.servers.stream import Stream
from rig.servers.turns import one_call_a_turn

log = logging.getLogger(__name__)
ATTEMPTS = 3
STALL_SECONDS = 120
BUFFERED_TOKENS = 1000  # some parsers send nothing until a tool call is whole
PREFILL_ROOM = 6  # times the measured prefill of the whole prompt, which slows with depth and on a shared box
BYTES_PER_TOKEN = 3
# How long a request fails before rig asks whether it is the only one. A rate limit passes small requests first.
GATEWAY_SECONDS, BUSY_SECONDS = 5, 300
LONE_FAILURES = 2
SHORTEST_WAIT_SECONDS = 0.1  # a shorter one is not worth reporting


class CallFailed(Exception):
    """The server gave no answer, and sending the request again would not help."""

    def __init__(self, call: Call) -> None:
        assert call.fault
        super().__init__(call.fault.detail)
        self.call = call


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class TimeLimit:
    seconds: float | None = None
    is_strict: bool = False  # otherwise, what other programs on the box cost is not counted


class Observer:
    """Is told how a call goes. This one does nothing with it."""

    def streaming(self, request: Request, stream: Stream) -> None: ...

    def attempted(self, call: Call, seconds: float) -> None:
        """`seconds` is what the attempt counts for against the limit."""

    def waited(self) -> None:
        """A wait for the server has just ended."""

    def restarted(self, server: Server, cause: str) -> None: ...


@dataclass
class _Retries:
    outage: Backoff
    failures: int = 0
    lone_failures: int = 0  # in a row, each followed by an answer to a tiny request
    stalled: list[int | None] = field(default_factory=list)  # the server's process, at each stall


class ModelClient:
    """One server's. It learns the server's speeds, and sets its stall timeouts by them."""

    def __init__(
        self,
        server: Server,
        known: Speeds = Speeds(),  # noqa: B008 (frozen)
        concurrency: int = 1,
        is_contended: Callable[[], bool] = lambda: False,
    ) -> None:
        self.server, self._known, self._concurrency, self._is_contended = server, known, concurrency, is_contended
        self._undisturbed = UsageTotals()

    @property
    def speeds(self) -> Speeds:
        """While the server had the box to itself."""
        measured, known = self._undisturbed.speeds, self._known
        return Speeds(
            prefill_tps=measured.prefill_tps or known.prefill_tps, decode_tps=measured.decode_tps or known.decode_tps
        )

    async def generate(
        self,
        request: Request,
        sampling: Sampling,
        seed: int = 0,
        limit: TimeLimit = TimeLimit(),
        observer: Observer = Observer(),  # noqa: B008 (stateless)
        may_split: bool = True,
    ) -> Call:
        """The model's answer, however bad. Raises CallFailed, OutOfTime or ServerDown if there is none.

        With `may_split`, a history that the template rejects is sent again with one tool call a turn.
        """
        server, retries, split = self.server, _Retries(self.server.backoff()), False
        while True:
            async with AsyncExitStack() as stack:
                with _waiting(observer):
                    await server.ready()
                    turn = await stack.enter_async_context(server.throttle.turn())
                attempt, process = Attempt(server, request, sampling, seed, split), server.pid
                observer.streaming(request, attempt.stream)
                async with self._within(limit, attempt, observer):
                    call = await attempt.send(self._stall_timeouts(request))
                is_crowded = call.fault is not None and call.fault.kind == "crowded"
                fewer = server.throttle.narrow(turn) if is_crowded else None
            if call.fault and is_crowded and not fewer and retries.failures == ATTEMPTS - 1 and not server.context:
                # It fills the cache all alone, every time, and nothing says that it should fit.
                call = call.model_copy(update={"fault": Fault(kind="overflow", detail=call.fault.detail)})
            observer.attempted(call, self._charge(call, limit))
            if not call.fault or call.is_answer:
                return call
            if fewer:
                log.warning(
                    "The KV cache that the slots of '%s' share is full. Sending %d at a time.", self._name, fewer
                )
            elif call.fault.kind == "refused" and may_split and not split and one_call_a_turn(request) != request:
                split = True
            elif call.fault.kind == "unavailable":
                await self._wait_out(call, attempt, retries, observer)
            else:
                await self._prepare_retry(call, process, retries, observer)

    async def recover(self, observer: Observer, suspect: int | None = None) -> None:
        if cause := await self.server.recover(suspect):
            observer.restarted(self.server, cause)

    @property
    def _name(self) -> str:
        return self.server.profile.name

    async def _wait_out(self, call: Call, attempt: Attempt, retries: _Retries, observer: Observer) -> None:
        """Raises CallFailed if this request alone fails, and ServerDown if the outage lasts too long."""
        error, outage = attempt.stream.error, retries.outage
        assert call.fault and error
        if retries.lone_failures == LONE_FAILURES:
            raise CallFailed(call)
        asked, patience = error.retry_after, BUSY_SECONDS if error.status in BUSY else GATEWAY_SECONDS
        with _waiting(observer):
            if outage.is_spent or (outage.waited >= patience and not asked):
                if await attempt.tiny_one_is_answered(self._stall_timeouts(TINY_REQUEST)):
                    retries.lone_failures += 1
                    return
                retries.lone_failures = 0
            if outage.is_spent or outage.is_futile(error.status, asked):
                since = f"has been unavailable for {duration(outage.waited)}" if outage.waited else "is unavailable"
                raise ServerDown(
                    f"The server of '{self._name}' {since}: {call.fault.detail[:300]}.{describe_pause(asked)}\n"
                    "Try again, or resume, when it answers."
                )
            self.server.throttle.hold(asked or 0)
            await outage.pause(call.fault.detail[:200], asked)
            await self.recover(observer)

    async def _prepare_retry(self, call: Call, process: int | None, retries: _Retries, observer: Observer) -> None:
        assert call.fault
        if call.fault.kind in ("refused", "prompt_cut"):
            raise CallFailed(call)
        retries.failures += 1
        retries.stalled += [process] if call.fault.kind == "stalled" else []
        log.warning(
            "A call to '%s' failed, try %d of %d: %.200s", self._name, retries.failures, ATTEMPTS, call.fault.detail
        )
        with _waiting(observer):
            await asyncio.sleep(0.25 * 4 ** (retries.failures - 1) if retries.failures < ATTEMPTS else 0)
            await self.recover(observer, suspect=process if retries.stalled.count(process) >= 2 else None)
        if retries.failures == ATTEMPTS:
            raise CallFailed(call)

    def _stall_timeouts(self, request: Request) -> StallTimeouts:
        speeds, tokens = self.speeds, len(request.encoded) * self._concurrency / BYTES_PER_TOKEN
        buffering = BUFFERED_TOKENS / (speeds.decode_tps or BUFFERED_TOKENS)
        between = self.server.stall_timeout or max(STALL_SECONDS, buffering)
        prefill = PREFILL_ROOM * tokens / speeds.prefill_tps if speeds.prefill_tps else 10 * between
        return StallTimeouts(first=between + prefill, between=between)

    @asynccontextmanager
    async def _within(self, limit: TimeLimit, attempt: Attempt, observer: Observer) -> AsyncIterator[None]:
        """An attempt that is cut short is reported too, with what had arrived."""
        loop = asyncio.get_running_loop()
        alarm: asyncio.TimerHandle | None

        def time_is_up() -> None:
            nonlocal alarm
            if not limit.is_strict and self._is_contended():
                alarm = loop.call_later(1, time_is_up)
            else:
                timeout.reschedule(0)

        alarm = None if limit.seconds is None else loop.call_later(limit.seconds, time_is_up)
        try:
            async with asyncio.timeout(None) as timeout:
                yield
        except TimeoutError:
            cut = attempt.call(Fault(kind="cut", detail="the time limit was reached"))
            observer.attempted(cut, (limit.seconds or 0) + 1e-6)
            raise OutOfTime from None
        except asyncio.CancelledError:
            observer.attempted(attempt.call(Fault(kind="cut", detail="the run was stopped")), 0)
            raise
        finally:
            if alarm:
                alarm.cancel()

    def _charge(self, call: Call, limit: TimeLimit) -> float:
        if not call.is_answer:
            return 0
        totals = UsageTotals.of(call)
        if not self._is_contended():
            self._undisturbed = UsageTotals.sum([self._undisturbed, totals])
        elif not limit.is_strict:
            return min(totals.seconds, totals.seconds_at(self.speeds) or totals.seconds)
        return totals.seconds


@contextmanager
def _waiting(observer: Observer) -> Iterator[None]:
    began = time.monotonic()
    try:
        yield
    finally:
        if time.monotonic() - began >= SHORTEST_WAIT_SECONDS:
            observer.waited()
