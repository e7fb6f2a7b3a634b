"""One run while it is being played: its journal, its pins and its time limits."""

import logging
from collections.abc import Hashable, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Protocol

from rig.analysis.caveats import left_out_note
from rig.analysis.limits import TimeLimits, has_work
from rig.analysis.study import StoredStudy
from rig.analysis.summary import role_total
from rig.profiles.locks import ExpectedLock, expected_by_file, keep_first_lock, refuse_changed_pins
from rig.runner.context import RunContext
from rig.runner.history import earlier_runs, played_on, probe_to_take_over
from rig.runner.order import TaskPlan, unfit
from rig.runner.spec import RunSpec
from rig.runner.worker import LoadResult
from rig.schema.episode import Episode, Key, Limit, Task
from rig.schema.errors import BadInput
from rig.schema.events import Event, Planned, ServersStarted
from rig.schema.hardware import Sample, Speeds
from rig.schema.record import Json, digest
from rig.schema.run import Manifest, Run
from rig.servers.stream import Stream
from rig.store.folder import Journal, RunFolder
from rig.system.clock import now
from rig.system.notifying import own_command
from rig.system.version import stored_version

log = logging.getLogger(__name__)


class Display(Protocol):
    def happened(self, run: Run, event: Event) -> None: ...

    def streaming(self, key: Key, role: str, stream: Stream) -> None: ...

    def planned(self, outlook: Json | None) -> None:
        """The tasks are chosen, and nothing is loaded yet."""

    def playing(self) -> None:
        """An episode is about to start."""

    def round_ended(self, study: StoredStudy) -> None:
        """Every profile has played another block of episodes."""


class ActiveRun:
    plan: TaskPlan

    def __init__(self, spec: RunSpec, folder: RunFolder, display: Display, is_probe: bool = False) -> None:
        self.spec, self.folder, self._display, self._is_probe = spec, folder, display, is_probe
        self.name, self.concurrency, self.is_admitted = spec.agent.name, spec.options.concurrency, False
        self.stage = spec.options.stage
        self._created = datetime.now(UTC).isoformat(timespec="microseconds")  # so that runs are listed as named
        self._files = ExitStack()
        self._journal: Journal | None = None
        self._limits: dict[str, TimeLimits] = {}  # by kind of hardware
        self._workers: dict[Hashable, tuple[TimeLimits, Speeds]] = {}

    def open(self) -> ExitStack:
        """A new run has no journal until its servers have shown what they run."""
        if self.folder.holds_run:
            self._journal = self._files.enter_context(self.folder.writing())
        return self._files

    @property
    def stored(self) -> Run | None:
        return self._journal.run if self._journal else None

    @property
    def trials(self) -> int:
        return min(self.plan.trials, self.spec.most_trials or self.plan.trials)

    @cached_property
    def _left_out(self) -> set[str]:
        """`admit` asks again, as the context may have been unknown."""
        left_out = unfit(self.plan.tasks, self.spec.room(self.stored)) | self.plan.left_out
        return left_out - self.stored.tasks.keys() if self.stored else left_out

    @property
    def tasks(self) -> list[Task]:
        """Those of the plan that this profile plays."""
        if not (tasks := [task for task in self.plan.tasks if task.id not in self._left_out]):
            raise BadInput(f"None of these tasks fits the context of '{self.name}'. Raise it, or choose other tasks.")
        return tasks

    @cached_property
    def context(self) -> RunContext:
        if self.stored:
            latest = {role: facts for start in self.stored.starts for role, facts in start.effective.items()}
            expected = {
                role: ExpectedLock(lock.model_copy(update={"effective": latest.get(role, lock.effective)}))
                for role, lock in self.stored.manifest.pins.locks().items()
            }
        else:
            expected = {role: lock for role, each in self.spec.profiles.items() if (lock := expected_by_file(each))}
        first = min(self.tasks, key=lambda task: task.context_tokens or 0 if task.is_hard else 0)  # for preflight
        return RunContext(self.spec, self.plan.suite, first.id, expected, self)

    # What the scheduler asks.

    @property
    def benchmark(self) -> Hashable:
        return self.plan

    @property
    def keys(self) -> Sequence[Key]:
        return self.plan.keys

    def episode(self, key: Key) -> Episode:
        return (self.stored and self.stored.episodes.get(key)) or Episode(*key)

    def is_due(self, key: Key) -> bool:
        is_planned = key[1] < self.trials and key[0] not in self._left_out
        return is_planned and has_work(self.episode(key), self.spec.task_timeout)

    def hardware(self, key: Key) -> Json | None:
        machine = self.stored and self.stored.machine_of(self.episode(key))
        return machine.kind() if machine else None

    # Where a worker's records go.

    def record(self, event: Event) -> None:
        assert self._journal
        self._journal.record(event)
        self._display.happened(self._journal.run, event)

    def sample(self, sample: Sample) -> None:
        assert self._journal
        self._journal.sample(sample)

    def streaming(self, key: Key, role: str, stream: Stream) -> None:
        self._display.streaming(key, role, stream)

    def log_file(self, name: str) -> Path:
        return self.folder.log(name)

    async def flush(self) -> None:
        """Whatever was recorded is on the disk already."""

    # Around a worker's jobs.

    def admit(self, worker: Hashable, result: LoadResult, deadline: float | None) -> None:
        """Accept a worker whose servers match the pins. At a new run, the first one sets them."""
        journal = self._journal or self._create(result)
        pinned = journal.run.manifest.pins
        refuse_changed_pins(pinned.identity(), result.pins.as_known_to(pinned).identity())
        journal.restart_damaged(now())
        vars(self).pop("_left_out", None)
        self.extend(self.tasks[:1] if self._is_probe else self.tasks, 1 if self._is_probe else self.trials)
        self.record(result.started.model_copy(update={"deadline": deadline, "command": own_command()}))
        self._workers[worker], self.is_admitted = self._limits_on(result.started, journal.run), True

    def extend(self, tasks: Sequence[Task], trials: int) -> None:
        assert self.stored
        left_out = tuple(sorted(self._left_out - {*self.stored.left_out}))
        if left_out:
            log.info("'%s': %s", self.name, left_out_note(left_out))
        if left_out or trials > self.stored.trials or any(self.stored.tasks.get(task.id) != task for task in tasks):
            self.record(Planned(at=now(), tasks=tuple(tasks), trials=trials, left_out=left_out))

    def limit(self, worker: Hashable, episode: Episode) -> tuple[Limit, Speeds]:
        """With the agent's speeds that it rests on."""
        limits, speeds = self._workers[worker]
        return limits.limit_for(episode, speeds), speeds

    def learn(self, worker: Hashable, before: Episode, speeds: Speeds) -> None:
        limits, _ = self._workers[worker]
        limits.learn(before, self.episode(before.key))
        self._workers[worker] = limits, speeds

    def _limits_on(self, started: ServersStarted, run: Run) -> tuple[TimeLimits, Speeds]:
        if (kind := digest(started.machine.kind())) not in self._limits:
            earlier = earlier_runs(run.manifest.shares_model_with, besides=self.folder.path)
            history = [episode for each in (*earlier, run) for episode in played_on(each, started.machine)]
            speeds = role_total(history, "agent").speeds
            self._limits[kind] = TimeLimits(history, self.spec.agent.agent.max_tokens, self.spec.task_timeout, speeds)
        limits = self._limits[kind]
        if started.preflight and started.preflight.speeds.decode_tps:  # it ran alone, where episodes share the server
            return limits, Speeds(**{name: tps and tps / self.concurrency for name, tps in started.preflight.speeds})
        return limits, limits.earlier_speeds

    def _create(self, result: LoadResult) -> Journal:
        for role, lock in result.pins.locks().items():
            keep_first_lock(self.spec.profiles[role], lock)
        manifest = Manifest(
            rig=stored_version(),
            created=self._created,
            command=own_command(),
            profiles=self.spec.profiles,
            options=self.spec.options,
            pins=result.pins,
            machine=result.started.machine,
            catalogue=tuple(self.plan.suite.catalogue),
            probe=self._is_probe,
            folder=str(self.folder.path.resolve()),
        )
        self.folder.create(manifest, takes_over=probe_to_take_over(manifest, self.plan.tasks))
        self._journal = self._files.enter_context(self.folder.writing())
        return self._journal
