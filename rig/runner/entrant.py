"""One run while it is being played: its folder, its servers, and its turns at the table."""

import logging
import sys
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Protocol

from rig import __version__
from rig.analysis.limits import next_limit
from rig.analysis.summary import role_total
from rig.hardware.monitor import Monitor
from rig.protocol.episode import Episode, Key, Outcome, Task
from rig.protocol.errors import RigError
from rig.protocol.events import Event, Planned, Preflight
from rig.protocol.hardware import Machine, Speeds
from rig.protocol.pins import Pins
from rig.protocol.run import Manifest, Run
from rig.runner import stage
from rig.runner.caller import Caller
from rig.runner.history import earlier_runs, played_on
from rig.runner.referee import Table
from rig.runner.schedule import Pace, Schedule
from rig.runner.setup import Setup
from rig.servers.fleet import Fleet
from rig.servers.stream import Stream
from rig.store.folder import Journal, RunFolder
from rig.suites.base import Suite
from rig.system.clock import now
from rig.system.tasks import together

log = logging.getLogger(__name__)
SERVER_ERRORS_RUNNING = 3


class Watcher(Protocol):
    def happened(self, run: Run, event: Event) -> None: ...

    def streaming(self, key: Key, role: str, stream: Stream) -> None: ...


@dataclass(frozen=True)
class Programme:
    """What every entrant of a night plays."""

    suite: Suite
    tasks: list[Task]
    trials: int


class Entrant:
    journal: Journal

    def __init__(self, setup: Setup, folder: RunFolder, watcher: Watcher, probe: bool = False) -> None:
        self.setup, self.folder, self._watcher, self._probe = setup, folder, watcher, probe
        self.fleet = Fleet(setup.profiles, setup.stall_timeout)
        for profile in setup.profiles.values():
            if not profile.is_attached:
                stage.check_slots(profile, setup.options.concurrency)
        self._files = AsyncExitStack()
        self._preflight: Preflight | None = None
        self._paces: list[tuple[Machine, Pace]] = []
        self._server_errors = 0
        self.is_open = False

    @property
    def run(self) -> Run:
        return self.journal.run

    @property
    def hold(self) -> stage.Hold:
        return stage.to_pins(self.folder.manifest().pins) if self.folder.holds_run else stage.to_lock_files

    def record(self, event: Event) -> None:
        self.journal.record(event)
        self._watcher.happened(self.run, event)

    def streaming(self, key: Key, role: str, stream: Stream) -> None:
        self._watcher.streaming(key, role, stream)

    def open(self, plan: Programme, pins: Pins, machine: Machine) -> None:
        """Create the run or check that it is unchanged, and extend its plan."""
        if self.folder.holds_run:
            stage.refuse_changed_pins(self.folder.manifest().pins.identity(), pins.identity())
        else:
            manifest = Manifest(
                rig=__version__,
                created=datetime.now(UTC).isoformat(timespec="milliseconds"),
                command=("rig", *sys.argv[1:]),
                profiles=self.setup.profiles,
                options=self.setup.options,
                pins=pins,
                machine=machine,
                catalogue=tuple(plan.suite.catalogue),
                probe=self._probe,
            )
            self.folder.create(manifest, takes_over=self._probe_to_take_over(manifest, plan.tasks))
        self.journal, self.is_open = self._files.enter_context(self.folder.writing()), True
        self.extend(plan.tasks[:1] if self._probe else plan.tasks, 1 if self._probe else plan.trials)

    def extend(self, tasks: Sequence[Task], trials: int) -> None:
        if trials > self.run.trials or any(task.id not in self.run.tasks for task in tasks):
            self.record(Planned(at=now(), tasks=tuple(tasks), trials=trials))

    async def close(self) -> None:
        await self._files.aclose()

    def _probe_to_take_over(self, manifest: Manifest, tasks: Sequence[Task]) -> RunFolder | None:
        """What `rig plan` played counts, provided that this run would have played it first."""
        seed, series, order = manifest.options.seed, manifest.pins.series, [task.id for task in tasks]
        for probe in earlier_runs(lambda each: each.probe and each.options.seed == seed and each.pins.series == series):
            if list(probe.tasks) == order[: len(probe.tasks)]:
                log.info("Taking over the episodes of %s", probe.path)
                return RunFolder.find(probe.path)
        return None

    @asynccontextmanager
    async def sitting(self, plan: Programme, deadline: float | None) -> AsyncIterator[Table]:
        """The servers are up and checked, and the run is open."""
        setup, fleet, began = self.setup, self.fleet, time.monotonic()
        async with fleet.running(self.folder.log):
            stage.verify(fleet, self.hold, setup.checked, setup.options.concurrency)
            if setup.checked and self._preflight is None:
                self._preflight = await stage.rehearse(fleet, plan.suite, plan.tasks[0].id)
            if not self.is_open:
                if not self.folder.holds_run:
                    stage.keep_first_locks(fleet)
                self.open(plan, stage.make_pins(fleet.locks(), plan.suite, setup.options), fleet.machine())
            self.record(stage.describe_sitting(fleet, setup, time.monotonic() - began, self._preflight, deadline))
            with Monitor(fleet.gpus, fleet.pids, now, self.journal.sample) as monitor:
                speeds = self.known_speeds(fleet.machine(), self._preflight)
                caller = Caller(fleet, speeds, setup.options.concurrency, lambda: monitor.contended, self.record)
                yield Table(plan.suite, caller, setup.options, self)

    def known_speeds(self, machine: Machine, preflight: Preflight | None) -> Speeds:
        """Before any call of this sitting. Preflight ran alone, where episodes may share the server."""
        if preflight and preflight.speeds.decode_tps:
            share = self.setup.options.concurrency
            return Speeds(**{name: tps and tps / share for name, tps in preflight.speeds})
        return role_total(self._history(machine), "agent").speeds

    def _history(self, machine: Machine) -> list[Episode]:
        series = self.run.pins.series
        earlier = earlier_runs(lambda each: each.pins.series == series, besides=self.folder.path)
        return [episode for run in (*earlier, self.run) for episode in played_on(run, machine)]

    def pace(self, machine: Machine) -> Pace:
        for known, pace in self._paces:
            if known.kind() == machine.kind():
                return pace
        self._paces.append(
            (machine, Pace(self._history(machine), self.setup.agent.agent.max_tokens, self.setup.task_timeout))
        )
        return self._paces[-1][1]

    async def play(self, table: Table, keys: Iterable[Key]) -> None:
        """Play whichever of these episodes have work left."""
        schedule, pace = Schedule(self.run, keys, self.setup.task_timeout), self.pace(self.fleet.machine())

        async def seat() -> None:
            while schedule:
                before = schedule.take()
                current = pace.limit(table.caller.speeds())
                # One that was stopped just as its time ran out is played only to be recorded as a timeout.
                await table.play(
                    before, next_limit(before, current) or (current if current.final else before.limit) or current
                )
                after = self.run.episodes[before.key]
                pace.learn(before, after)
                self._stop_if_the_server_is_broken(after)
                if after.outcome is Outcome.TIMEOUT:
                    schedule.add(after.key)

        await together(seat() for _ in range(self.setup.options.concurrency))

    def _stop_if_the_server_is_broken(self, episode: Episode) -> None:
        self._server_errors = self._server_errors + 1 if episode.outcome is Outcome.SERVER_ERROR else 0
        if self._server_errors >= SERVER_ERRORS_RUNNING:
            raise RigError(f"{SERVER_ERRORS_RUNNING} episodes running ended because {episode.detail}\nMend the server.")
