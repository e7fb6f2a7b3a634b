"""Which worker does what next. It is synchronous: it starts nothing and waits for nothing.

A worker takes a block of episodes, and plays that block with each of the benchmark's runs in turn. So one worker plays
both halves of a pair, and a stop leaves whole pairs except in one block. A run by itself needs no blocks.
"""

import logging
import math
from bisect import insort
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Protocol, TypeVar

from rig.analysis.budget import PLAY_PER_LOAD
from rig.schema.episode import Episode, Key, Outcome
from rig.schema.errors import RigError
from rig.schema.record import Json

log = logging.getLogger(__name__)
SERVER_ERRORS_IN_A_ROW = 3
FOLLOWER_PACE = 0.5  # a run that follows is taken to need at least this share of the leader's time
DEADLINE_ROOM = 1.25  # and, before a deadline, up to this share
EPISODES_PER_SLOT = 8  # a turn ends with all slots but one standing idle, so each further slot lengthens the block
CHECKING_SHARE = 0.02  # of a lone run's time, at most, goes on looking for its verdict


class Schedulable(Protocol):
    """What the scheduler needs to know of a run."""

    name: str  # its profile's
    concurrency: int
    stage: int  # every episode of an earlier stage is played first

    @property
    def benchmark(self) -> Hashable:
        """Runs of one benchmark play the same episodes, and are compared."""

    @property
    def keys(self) -> Sequence[Key]:
        """Its episodes, with the tasks in playing order."""

    def episode(self, key: Key) -> Episode: ...

    def is_due(self, key: Key) -> bool: ...

    def hardware(self, key: Key) -> Json | None:
        """The kind of machine that has played this episode so far."""


R = TypeVar("R", bound=Schedulable)


@dataclass(frozen=True, eq=False)
class Job(Generic[R]):
    worker: Hashable
    run: R
    episode: Episode | None = None  # as it was before the job. Without one, the job is to load the run's servers


@dataclass(eq=False)
class _State(Generic[R]):
    """One worker's."""

    unchecked: list[R]  # every run is loaded once at the start, so that none turns out broken in the night
    loaded: R | None = None
    jobs: list[Job[R]] = field(default_factory=list)
    failed: dict[R, RigError] = field(default_factory=dict)
    server_errors: Counter[R] = field(default_factory=Counter)
    hardware: dict[R, Json] = field(default_factory=dict)
    load_seconds: dict[str, float] = field(default_factory=dict)
    loading: float = 0
    playing: float = 0
    # The block: its episodes, the runs that have yet to finish it, and what the first of those has yet to start.
    benchmark: Hashable = None
    block: list[Key] = field(default_factory=list)
    turns: deque[R] = field(default_factory=deque)
    to_start: deque[Key] = field(default_factory=deque)
    is_leading: bool = False
    taken: int = 0  # by the leader, counting those that have left the block
    turn_began: float = 0


class _Entry(NamedTuple):
    """Stopped episodes come first. Then trial by trial: every task has its turn, and then the timeouts continue."""

    stage: int
    rank: float
    is_timeout: bool
    share: float  # of its benchmark's tasks that come before it, so that a stage's benchmarks advance together
    place: int
    benchmark: Hashable
    key: Key


class Scheduler(Generic[R]):
    def __init__(
        self,
        runs: Sequence[R],
        now: Callable[[], float],
        deadline: float | None = None,
        undecided: Callable[[Sequence[R]], Sequence[R]] | None = None,
    ) -> None:
        """`undecided` picks the runs that more episodes could tell something about. It is asked after each block."""
        self._now, self._deadline, self._undecided = now, deadline, undecided or (lambda runs: runs)
        self.failures: dict[R, RigError] = {}
        self._contenders = self._undecided(runs)
        self.active = [run for run in self._contenders if any(map(run.is_due, run.keys))]
        self._states: dict[Hashable, _State[R]] = {}
        self._queue: list[_Entry] = []
        self._next_check = -math.inf
        self._places: dict[tuple[Hashable, str], tuple[float, int]] = {}
        for run in {run.benchmark: run for run in self.active}.values():
            tasks = dict.fromkeys(task for task, _ in run.keys)
            for before, task in enumerate(tasks):
                self._places[run.benchmark, task] = before / len(tasks), len(self._places)
            self._enqueue(run.benchmark, run.keys)

    def add(self, worker: Hashable) -> None:
        """The profile that is furthest behind is loaded last. So it leads, and completes pairs before new ones."""
        due = Counter(run.name for run in self.active for key in run.keys if run.is_due(key))
        self._states[worker] = _State(sorted(self.active, key=lambda run: -due[run.name]))

    @property
    def is_finished(self) -> bool:
        """A worker that is still loading when the others have played everything is not waited for."""
        return not self._queue and not any(state.block for state in self._states.values())

    def next(self, worker: Hashable) -> Job[R] | None:
        """None if there is nothing for this worker until some job has ended."""
        state = self._states[worker]
        if any(job.episode is None or len(state.jobs) >= job.run.concurrency for job in state.jobs):
            return None
        while state.unchecked:
            if (run := state.unchecked.pop()) in self.active and run not in state.failed:
                return self._start(state, Job(worker, run))
        while self._can_play(state) and (state.turns or self._begin_block(state)):
            run = state.turns[0]
            if self._has_episode(state, run):
                episode = run.episode(state.to_start.popleft()) if run is state.loaded else None
                return self._start(state, Job(worker, run, episode))
            if state.jobs:
                return None
            self._end_turn(state)
        if state.block and not state.jobs:  # it can play no more, so the others take over
            self._end_block(state, only_timeouts=False)
        return None

    def loaded(self, job: Job[R], seconds: float, hardware: Json) -> None:
        """`seconds` is what a change to this run costs."""
        state = self._end(job)
        if not state.loaded or state.loaded.name != job.run.name:  # a change of benchmark alone loads nothing
            state.load_seconds[job.run.name] = seconds
        state.loaded, state.turn_began, state.hardware[job.run] = job.run, self._now(), hardware
        state.loading += seconds

    def done(self, job: Job[R]) -> None:
        assert job.episode
        run, before, after = job.run, job.episode, job.run.episode(job.episode.key)
        errors = self._states[job.worker].server_errors
        # An episode that failed before may always fail, which says nothing of the server.
        is_new = before.outcome is not Outcome.SERVER_ERROR
        errors[run] = errors[run] + is_new if after.outcome is Outcome.SERVER_ERROR else 0
        if errors[run] >= SERVER_ERRORS_IN_A_ROW:
            problem = f"{errors[run]} episodes in a row ended because {after.detail}"
            self.failed(job, RigError(f"{problem}\nSee that server's log, then continue with `rig resume`."))
        elif len((state := self._end(job)).turns) == 1:  # no other run is to play it, so it leaves the block
            state.block.remove(after.key)
            self._enqueue(run.benchmark, [after.key], only_timeouts=True)

    def failed(self, job: Job[R], error: RigError, is_worker_lost: bool = False) -> None:
        """A worker that cannot play a run stands by. Once no worker can play them all, runs are given up."""
        state = self._end(job)
        state.loaded = None if state.loaded is job.run or job.episode is None else state.loaded
        state.failed = dict.fromkeys(self.active if is_worker_lost else [job.run], error) | state.failed
        best = min([state, *self._states.values()], key=lambda each: len(each.failed.keys() & self.active))
        given_up = {run: state.failed.get(run, best.failed[run]) for run in self.active if run in best.failed}
        self.failures |= given_up
        self._keep([run for run in self.active if run not in given_up])
        if not self._can_play(state):
            log.warning("%s is left out. %s", job.worker, error)
        for run, cause in given_up.items() if self.active else ():
            log.warning("'%s' is stopped, and the others go on. %s", run.name, cause)

    def _start(self, state: _State[R], job: Job[R]) -> Job[R]:
        state.jobs.append(job)
        return job

    def _end(self, job: Job[R]) -> _State[R]:
        state = self._states[job.worker]
        state.jobs.remove(job)
        return state

    def _can_play(self, state: _State[R]) -> bool:
        return not any(run in state.failed for run in self.active)

    def _runs_of(self, benchmark: Hashable) -> list[R]:
        return [run for run in self.active if run.benchmark == benchmark]

    def _keep(self, runs: list[R]) -> None:
        if runs != self.active:
            self.active = runs
            self._queue = [
                entry for entry in self._queue if any(run.is_due(entry.key) for run in self._runs_of(entry.benchmark))
            ]

    def _enqueue(self, benchmark: Hashable, keys: Iterable[Key], only_timeouts: bool = False) -> None:
        """Of the episodes that have been played, only timeouts come round again. Errors wait for `rig resume`."""
        runs = self._runs_of(benchmark)
        for key in keys:
            share, place = self._places[benchmark, key[0]]
            due = [run.episode(key) for run in runs if run.is_due(key)]
            timeouts = [episode.outcome is Outcome.TIMEOUT for episode in due]
            if any(timeouts) if only_timeouts else timeouts:
                is_timeout = only_timeouts or all(timeouts)
                is_begun = not is_timeout and any(run.episode(key).outcome is not Outcome.NOT_RUN for run in runs)
                # A verdict waits for its timeouts. A lone run gains more from fresh episodes than from a third try.
                is_last = is_timeout and len(runs) == 1 and bool(due[0].limit and due[0].limit.final)
                rank = -1 if is_begun else math.inf if is_last else key[1]
                insort(self._queue, _Entry(runs[0].stage, rank, is_timeout, share, place, benchmark, key))

    def _first_for(self, state: _State[R], benchmark: Hashable | None = None) -> _Entry | None:
        entries = (entry for entry in self._queue if benchmark in (None, entry.benchmark))
        return next((entry for entry in entries if self._suits(state, entry)), None)

    def _suits(self, state: _State[R], entry: _Entry) -> bool:
        """A pair that was begun on one kind of hardware is finished on that kind, while any worker of it is left."""
        runs = self._runs_of(entry.benchmark)
        for run in runs if len(runs) > 1 and len(self._states) > 1 else ():
            if kind := run.hardware(entry.key):
                alike = [
                    each for each in self._states.values() if self._can_play(each) and each.hardware.get(run) == kind
                ]
                return not alike or state in alike
        return True

    def _begin_block(self, state: _State[R]) -> bool:
        """The run that is already loaded leads, so two runs go A, B, B, A."""
        if entry := self._first_for(state):
            runs = self._runs_of(entry.benchmark)
            state.turns = deque(sorted(runs, key=lambda run: not (state.loaded and run.name == state.loaded.name)))
            state.benchmark, state.is_leading, state.turn_began, state.taken = entry.benchmark, True, self._now(), 0
        return entry is not None

    def _has_episode(self, state: _State[R], run: R) -> bool:
        """Whether the run has another episode to start in its turn. The leader's turn sets the block's length."""
        while run in self.active and not state.to_start and state.is_leading and not self._is_long_enough(state):
            if (entry := self._first_for(state, run.benchmark)) is None:
                break
            self._queue.remove(entry)
            state.block.append(entry.key)
            state.taken += 1
            state.to_start.extend(filter(run.is_due, [entry.key]))
        return run in self.active and bool(state.to_start)

    def _is_long_enough(self, state: _State[R]) -> bool:
        leader, *followers = state.turns
        fills_slots = state.taken >= max(1, EPISODES_PER_SLOT * (leader.concurrency - 1))
        if not followers:
            first = self._first_for(state)
            if fills_slots and first and first.benchmark != leader.benchmark:
                return True
            return self._is_decided(leader)  # it may be catching up with a finished run
        if len(state.block) < leader.concurrency:
            return False
        led, loads = self._now() - state.turn_began, sum(state.load_seconds.get(run.name, 0) for run in followers)
        playing = state.playing + led * (1 + FOLLOWER_PACE * len(followers))
        one_more = led / len(state.block)
        to_finish_pairs = one_more + loads + DEADLINE_ROOM * (led + one_more) * len(followers)
        return (
            (fills_slots and playing >= PLAY_PER_LOAD * (state.loading + loads))
            or (self._deadline is not None and self._deadline - self._now() < to_finish_pairs)
            or len(state.block) >= len(leader.keys) // 2  # so that even a short comparison has early pairs
        )

    def _is_decided(self, run: R) -> bool:
        """Asked after every episode, which in a large study can be quicker than the answer."""
        if (began := self._now()) < self._next_check:
            return False
        is_decided = run not in self._undecided(self._contenders)
        self._next_check = began + (self._now() - began) / CHECKING_SHARE
        return is_decided

    def _end_turn(self, state: _State[R]) -> None:
        state.playing += self._now() - state.turn_began
        state.is_leading, state.turn_began = False, self._now()
        state.turns.popleft()
        if state.turns:
            state.to_start = deque(filter(state.turns[0].is_due, state.block))
        else:
            self._end_block(state, only_timeouts=True)

    def _end_block(self, state: _State[R], only_timeouts: bool) -> None:
        self._enqueue(state.benchmark, state.block, only_timeouts)
        state.block, state.turns, state.to_start = [], deque(), deque()
        self._contenders = self._undecided(self._contenders)
        self._keep([run for run in self.active if run in self._contenders])
