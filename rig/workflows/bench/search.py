"""Screening what an engine offers, combining the winners, and confirming the best on rounds of its own."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress

from rig.analysis.bench import paired, summary
from rig.schema.bench import Change, Choice, Written, changed
from rig.schema.profile import is_greedy
from rig.servers.launched import LaunchedServer
from rig.workflows.bench.timing import Bench
from rig.workflows.bench.writing import write_profile

log = logging.getLogger(__name__)
LEAST_GAIN = 1.03
SPARE_TIME = 1.2  # times what the confirmation should take


async def search(bench: Bench) -> None:
    session, base = bench.session, bench.first
    await session.check_weights(base)
    server = session.pool.server(base)
    offers = server.engine.changes(server.weights) if isinstance(server, LaunchedServer) else ()
    bench.offered = playable = tuple(each for each in offers if (each.concurrency or 1) <= len(session.traffic))
    if not playable:
        await bench.compare([base])
        return
    if not session.stored.results(Choice):
        changes = await _Screening(bench, playable).best()
        session.record(Choice(profile=changed(base, changes).name, changes=tuple(changes)))
    if not (changes := session.stored.results(Choice)[0].changes):
        return
    chosen = changed(base, changes)
    log.info("Confirming '%s' on other turns.", chosen.name)
    await bench.compare([base, chosen], first_round=1)
    if summary(session.stored, [], [base.name, chosen.name])["profiles"][1]["verdict"] != "faster":
        return
    for profile in (base, chosen):
        if not is_greedy({"agent": base, "user": base}) and not bench.timings(profile, "greedy"):
            await bench.time(profile, "greedy", 0, chosen.run.concurrency)
    if not session.stored.results(Written) and not bench.has_failed(chosen):
        session.record(Written(path=str(write_profile(base, chosen))))


class _Screening:
    """Each candidate plays round 0 once, between two plays of the original."""

    def __init__(self, bench: Bench, offered: Sequence[Change]) -> None:
        self._bench, self._base, self._offered, self._began = bench, bench.first, offered, time.time()
        self._at_once = max(changed(self._base, [each]).run.concurrency for each in offered)

    async def best(self) -> Sequence[Change]:
        await self._play_original(times=1)
        for place, change in enumerate(self._offered):
            waiting = [changed(self._base, [each]) for each in self._offered[place:]]
            self._bench.forecast([*waiting, *[self._base] * (2 + 2 * self._bench.rounds)])
            await self._try([change], loads_after=2)
        await self._play_original(times=2)
        original = self._bench.timings(self._base, "screen")
        repeat = paired(original[:1], original[1:]).speedup or 1
        least = max(LEAST_GAIN, repeat**0.5, repeat**-0.5)  # the original gains that much on its own mean
        ranked = sorted(self._offered, key=lambda each: self._gain([each]))
        winners = {each.kind: each for each in ranked if self._gain([each]) > least}
        combined = [each for each in self._offered if each in winners.values()]
        if len(combined) > 1:
            await self._try(combined, loads_after=0)
        return max([combined, *([each] for each in combined)], key=self._gain)

    async def _play_original(self, times: int) -> None:
        if len(self._bench.timings(self._base, "screen")) < times:
            await self._bench.time(self._base, "screen", 0, self._at_once)

    def _gain(self, changes: Sequence[Change]) -> float:
        both = (self._bench.timings(each, "screen") for each in (self._base, changed(self._base, changes)))
        return paired(*both).speedup or 0

    async def _try(self, changes: Sequence[Change], loads_after: int) -> None:
        bench, profile = self._bench, changed(self._base, changes)
        if bench.timings(profile, "screen") or bench.has_failed(profile):
            return
        seconds = self._seconds_left(loads_after)
        if seconds is None or seconds >= bench.seconds_a_round(profile):
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await bench.time(profile, "screen", 0, self._at_once)
                return
        log.info("There is no time for '%s'.", profile.name)

    def _seconds_left(self, loads_after: int) -> float | None:
        """The confirmation keeps what it needs. Until a candidate has played, there is nothing to confirm."""
        bench = self._bench
        leader = max(([each] for each in self._offered), key=self._gain)
        if bench.deadline is None or not self._gain(leader):
            return None
        original, rival = (bench.seconds_a_round(each) for each in (self._base, changed(self._base, leader)))
        needed = SPARE_TIME * (loads_after * original + bench.rounds * (original + rival))
        # With too little time for both, half goes on screening, and the same command finishes the confirmation.
        return max(bench.deadline - needed, (self._began + bench.deadline) / 2) - time.time()
