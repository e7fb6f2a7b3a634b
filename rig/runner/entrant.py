"""One run while it is being played: its folder, its pins and its limits."""

import logging
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

from rig import __version__
from rig.analysis.summary import role_total
from rig.profiles.locks import ExpectedLock, expected_by_file, keep_first_lock, refuse_changed_pins
from rig.runner.box import Holds, LoadResult, Seating
from rig.runner.history import earlier_runs, played_on
from rig.runner.schedule import TimeLimits
from rig.runner.spec import RunSpec
from rig.schema.episode import Episode, Key, Task
from rig.schema.events import Event, Planned, ServersStarted
from rig.schema.hardware import Machine, Sample, Speeds
from rig.schema.record import digest
from rig.schema.run import Manifest, Run
from rig.servers.stream import Stream
from rig.store.folder import Journal, RunFolder
from rig.suites.base import Suite
from rig.system.claims import is_claimed
from rig.system.clock import now

log = logging.getLogger(__name__)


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

    def __init__(self, spec: RunSpec, folder: RunFolder, watcher: Watcher, probe: bool = False) -> None:
        self.spec, self.folder, self._watcher, self._probe = spec, folder, watcher, probe
        self._files = ExitStack()
        self._paces: dict[str, TimeLimits] = {}
        self._speeds: dict[str, Speeds] = {}
        self.is_open = False

    @property
    def run(self) -> Run:
        return self.journal.run

    def holds(self) -> Holds:
        if self.folder.holds_run:
            return {role: ExpectedLock(lock) for role, lock in self.folder.manifest().pins.locks().items()}
        return {role: hold for role, profile in self.spec.profiles.items() if (hold := expected_by_file(profile))}

    def seating(self) -> Seating:
        return Seating(self.spec, self.holds(), self, self.folder.log)

    def record(self, event: Event) -> None:
        self.journal.record(event)
        self._watcher.happened(self.run, event)

    def sample(self, sample: Sample) -> None:
        self.journal.sample(sample)

    def streaming(self, key: Key, role: str, stream: Stream) -> None:
        self._watcher.streaming(key, role, stream)

    async def flush(self) -> None:
        """Whatever was recorded is on the disk already."""

    def admit(self, plan: Programme, arrival: LoadResult, deadline: float | None) -> None:
        """Accept a box that matches the pins. The first one to arrive at a new run sets them."""
        if not self.folder.holds_run:
            self._create(plan, arrival)
        if not self.is_open:
            self.journal, self.is_open = self._files.enter_context(self.folder.writing()), True
        pinned = self.run.manifest.pins
        refuse_changed_pins(pinned.identity(), arrival.pins.as_known_to(pinned).identity())
        self.journal.restart_damaged(now())
        self.extend(plan.tasks[:1] if self._probe else plan.tasks, 1 if self._probe else plan.trials)
        self.record(arrival.start.model_copy(update={"deadline": deadline, "command": ("rig", *sys.argv[1:])}))

    def extend(self, tasks: Sequence[Task], trials: int) -> None:
        if trials > self.run.trials or any(self.run.tasks.get(task.id) != task for task in tasks):
            self.record(Planned(at=now(), tasks=tuple(tasks), trials=trials))

    def close(self) -> None:
        self._files.close()

    def _create(self, plan: Programme, arrival: LoadResult) -> None:
        for role, lock in arrival.pins.locks().items():
            keep_first_lock(self.spec.profiles[role], lock)
        manifest = Manifest(
            rig=__version__,
            created=datetime.now(UTC).isoformat(timespec="milliseconds"),
            command=("rig", *sys.argv[1:]),
            profiles=self.spec.profiles,
            options=self.spec.options,
            pins=arrival.pins,
            machine=arrival.start.machine,
            catalogue=tuple(plan.suite.catalogue),
            probe=self._probe,
            folder=str(self.folder.path.resolve()),
        )
        self.folder.create(manifest, takes_over=_probe_to_take_over(manifest, plan.tasks))

    def pace(self, machine: Machine) -> TimeLimits:
        kind = digest(machine.kind())
        if kind not in self._paces:
            earlier = earlier_runs(self.run.manifest.shares_model_with, besides=self.folder.path)
            history: list[Episode] = [episode for run in (*earlier, self.run) for episode in played_on(run, machine)]
            self._paces[kind] = TimeLimits(history, self.spec.agent.agent.max_tokens, self.spec.task_timeout)
            self._speeds[kind] = role_total(history, "agent").speeds
        return self._paces[kind]

    def known_speeds(self, start: ServersStarted) -> Speeds:
        """Before any call of a sitting. Preflight ran alone, where episodes may share the server."""
        if start.preflight and start.preflight.speeds.decode_tps:
            share = self.spec.options.concurrency
            return Speeds(**{name: tps and tps / share for name, tps in start.preflight.speeds})
        self.pace(start.machine)
        return self._speeds[digest(start.machine.kind())]


def _probe_to_take_over(manifest: Manifest, tasks: Sequence[Task]) -> RunFolder | None:
    """What `rig plan` played counts, provided that this run would have played it first."""
    agent, order = manifest.profiles["agent"], [task.id for task in tasks]

    def is_own_probe(other: Manifest) -> bool:
        is_same_profile = (other.profiles["agent"].name, other.profiles["agent"].url) == (agent.name, agent.url)
        is_same_order = other.options.seed == manifest.options.seed
        return other.probe and is_same_profile and is_same_order and other.shares_model_with(manifest)

    for probe in earlier_runs(is_own_probe):
        folder = RunFolder(Path(probe.path))
        if list(probe.tasks) == order[: len(probe.tasks)] and not probe.regrading and not is_claimed(folder.claim):
            where = f" at {agent.url}" if agent.url else ""
            log.info("Taking over the episodes of %s, which '%s' played%s", probe.path, agent.name, where)
            return folder
    return None
