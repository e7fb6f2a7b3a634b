"""Who plays what, and where.

Each box takes a block of episodes from one schedule, and plays it with every profile in turn. So a pair is played on
one box, and any stop leaves whole pairs but for one block. With one profile, the block never needs to end.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from rig.analysis.budget import PLAY_PER_LOAD
from rig.analysis.limits import next_limit
from rig.runner.box import Box
from rig.runner.entrant import Entrant, Programme
from rig.runner.schedule import Schedule, has_work
from rig.schema.episode import Key, Outcome
from rig.schema.errors import RigError
from rig.schema.events import ServersStarted
from rig.schema.hardware import Machine
from rig.schema.run import Run
from rig.system.tasks import together

log = logging.getLogger(__name__)
SERVER_ERRORS_RUNNING = 3
FOLLOWER_PACE = 0.5  # a profile that follows is taken to need at least this share of the leader's time
DEADLINE_ROOM = 1.25  # and, before a deadline, up to this share


class Rota:
    def __init__(
        self,
        entrants: Sequence[Entrant],
        plan: Programme,
        deadline: float | None,
        still_in: Callable[[Sequence[Run]], Sequence[Run]] = lambda runs: runs,
        on_open: Callable[[], None] = lambda: None,
    ) -> None:
        self.entrants, self.plan, self.deadline = entrants, plan, deadline
        self._still_in, self._on_open = still_in, on_open
        self.active: Sequence[Entrant] = entrants
        self._schedule: Schedule | None = None
        self._shifts: list[Shift] = []
        self._arriving: set[asyncio.Timeout] = set()
        self._changed = asyncio.Event()

    async def run(self, boxes: Sequence[Box]) -> None:
        """A box that fails is left out, and what it held goes to the others. The last one's failure ends the night."""

        async def work(shift: Shift) -> None:
            try:
                if not await self._arrives_in_time(shift):
                    return
                self._open()
                while await self._wait_for_work(shift):
                    await shift.play_block()
                    self._drop_the_decided()
            except RigError as error:
                self._shifts.remove(shift)
                self._hand_back(shift)
                if not self._shifts:
                    raise
                log.warning("%s is left out. %s", shift.box, error)
            finally:
                await shift.box.close()

        self._shifts = [Shift(self, box) for box in boxes]
        await together(map(work, list(self._shifts)))

    async def _arrives_in_time(self, shift: "Shift") -> bool:
        """A box that is still downloading when the others have finished is not waited for."""
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as timeout:
                self._arriving.add(timeout)
                try:
                    await shift.arrive()
                finally:
                    self._arriving.discard(timeout)
                return True
        return False

    def _open(self) -> None:
        if self._schedule is None:
            self._on_open()
            self._drop_the_decided()
            self._schedule = Schedule(lambda: [each.run for each in self.active], self.entrants[0].spec.task_timeout)
            self._schedule.add(self.entrants[0].run.episodes)

    def _drop_the_decided(self) -> None:
        still_in = {run.path for run in self._still_in([entrant.run for entrant in self.active])}
        self.active = [entrant for entrant in self.active if entrant.run.path in still_in]

    async def _wait_for_work(self, shift: "Shift") -> bool:
        assert self._schedule is not None
        while self.active:
            if self._schedule.peek(lambda key: self._suits(shift, key)):
                return True
            if not any(other.held for other in self._shifts) and not self._schedule.peek(lambda _: True):
                break
            self._changed.clear()
            await self._changed.wait()
        for timeout in self._arriving:
            timeout.reschedule(0)
        self._arriving.clear()
        self._changed.set()
        return False

    def take(self, shift: "Shift") -> Key | None:
        assert self._schedule is not None
        if key := self._schedule.take(lambda key: self._suits(shift, key)):
            shift.held.append(key)
        return key

    def release(self, shift: "Shift", key: Key) -> None:
        """What is parked comes round again; an error waits for `rig resume`."""
        assert self._schedule is not None
        shift.held.remove(key)
        if any(each.run.episodes[key].outcome is Outcome.TIMEOUT for each in self.active):
            self._schedule.add([key], only_parked=True)
        self._changed.set()

    def _hand_back(self, shift: "Shift") -> None:
        if self._schedule is not None:
            self._schedule.add(shift.held)
        self._changed.set()

    def _suits(self, shift: "Shift", key: Key) -> bool:
        """A pair that was begun on one kind of hardware is finished on that kind, while any box of it is left."""
        if len(self.entrants) == 1 or len(self._shifts) == 1:
            return True
        for entrant in self.entrants:
            if machine := entrant.run.machine_of(entrant.run.episodes[key]):
                alike = [each for each in self._shifts if each.is_like(entrant, machine)]
                return not alike or shift in alike
        return True


def _loading(start: ServersStarted) -> float:
    """An attached server is always loaded, so such profiles change after every episode."""
    return start.load_seconds if start.server_commands or start.swaps else 0


class Shift:
    """One box's work."""

    def __init__(self, rota: Rota, box: Box) -> None:
        self._rota, self.box = rota, box
        self.held: list[Key] = []
        self._sittings: dict[Entrant, ServersStarted] = {}
        self._up: Entrant | None = None
        self._loading = self._playing = 0.0
        self._server_errors = 0

    def is_like(self, entrant: Entrant, machine: Machine) -> bool:
        return entrant in self._sittings and self._sittings[entrant].machine.kind() == machine.kind()

    async def arrive(self) -> None:
        """Every profile is loaded and checked first, so that none turns out to be broken at three in the morning."""
        rota = self._rota
        arrivals = {
            entrant: await self.box.bring_up(place) for place, entrant in reversed(list(enumerate(rota.entrants)))
        }
        for entrant in rota.entrants:
            entrant.admit(rota.plan, arrivals[entrant], rota.deadline)
            self._note(entrant, arrivals[entrant].start)
        await self._begin(rota.entrants[0])

    def _note(self, entrant: Entrant, start: ServersStarted) -> None:
        self._sittings[entrant] = start
        self._loading += _loading(start)

    async def _begin(self, entrant: Entrant) -> None:
        self._up, self._speeds = entrant, entrant.known_speeds(self._sittings[entrant])
        await self.box.begin(self._speeds)

    async def play_block(self) -> None:
        """The profile that is already loaded leads, so two profiles go A, B, B, A."""
        rota = self._rota
        leader, *followers = sorted(rota.active, key=lambda entrant: entrant is not self._up)
        await self._switch_to(leader)
        await self.play(leader, self._block(followers), release=not followers)
        for follower in followers:
            if keys := [key for key in self.held if self._is_due(follower, key)]:
                await self._switch_to(follower)
                await self.play(follower, iter(keys))
        for key in list(self.held):
            rota.release(self, key)

    def _block(self, followers: Sequence[Entrant]) -> Iterator[Key]:
        began = time.monotonic()
        while key := self._rota.take(self):
            yield key
            if followers and self._is_long_enough(time.monotonic() - began, followers):
                return

    def _is_long_enough(self, led: float, followers: Sequence[Entrant]) -> bool:
        first, deadline = self._rota.entrants[0], self._rota.deadline
        if len(self.held) < first.spec.options.concurrency:
            return False
        loads = sum(_loading(self._sittings[each]) for each in followers)
        playing = self._playing + led * (1 + FOLLOWER_PACE * len(followers))
        one_more = led / len(self.held)
        to_finish_pairs = one_more + loads + DEADLINE_ROOM * (led + one_more) * len(followers)
        return (
            playing >= PLAY_PER_LOAD * (self._loading + loads)
            or (deadline is not None and deadline - time.time() < to_finish_pairs)
            or len(self.held) >= len(first.run.episodes) // 2  # so that even a short comparison has early pairs
        )

    async def _switch_to(self, entrant: Entrant) -> None:
        if entrant is not self._up:
            arrival = await self.box.bring_up(self._rota.entrants.index(entrant))
            entrant.admit(self._rota.plan, arrival, self._rota.deadline)
            self._note(entrant, arrival.start)
            await self._begin(entrant)

    def _is_due(self, entrant: Entrant, key: Key) -> bool:
        return has_work(entrant.run.episodes[key], entrant.spec.task_timeout)

    async def play(self, entrant: Entrant, keys: Iterator[Key], release: bool = False) -> None:
        began, pace = time.monotonic(), entrant.pace(self._sittings[entrant].machine)

        async def seat() -> None:
            for key in keys:
                if self._is_due(entrant, key):
                    before, current = entrant.run.episodes[key], pace.limit(self._speeds)
                    # One that was stopped just as its time ran out is played only to be recorded as a timeout.
                    spent = current if current.final else before.limit or current
                    self._speeds = await self.box.play(before, next_limit(before, current) or spent)
                    after = entrant.run.episodes[key]
                    pace.learn(before, after)
                    # One that failed before may always fail, which says nothing of the server.
                    is_news = before.outcome is not Outcome.SERVER_ERROR
                    self._server_errors = self._server_errors + is_news if after.outcome is Outcome.SERVER_ERROR else 0
                    if self._server_errors >= SERVER_ERRORS_RUNNING:
                        raise RigError(
                            f"{SERVER_ERRORS_RUNNING} episodes running ended because {after.detail}\nMend the server."
                        )
                if release:
                    self._rota.release(self, key)

        await together(seat() for _ in range(entrant.spec.options.concurrency))
        self._playing += time.monotonic() - began
