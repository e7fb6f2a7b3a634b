"""A study is a flat list of runs over shared workers. One profile on one benchmark is a list of one."""

import asyncio
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, redirect_stdout
from pathlib import Path

from rig.profiles.locks import refuse_changed_pins
from rig.runner.active_run import ActiveRun, Display
from rig.runner.context import RunContext
from rig.runner.folders import occupying
from rig.runner.order import TaskPlan, by_prefix, choose_fitting
from rig.runner.scheduler import Job, Scheduler
from rig.runner.study_spec import StudySpec
from rig.runner.worker import LocalWorker, Worker, WorkerLost
from rig.schema.errors import BadInput, RigError
from rig.servers.preflight import check_disk
from rig.store.folder import RunFolder
from rig.suites.base import Suite
from rig.system.clock import now
from rig.system.progress import logging_to
from rig.system.tasks import task_group


class Study:
    def __init__(self, spec: StudySpec, deadline: float | None, wait: bool, cluster: str | None) -> None:
        self._spec, self._deadline, self._wait, self._cluster = spec, deadline, wait, cluster
        self.runs: list[ActiveRun] = []
        self._scheduler: Scheduler[ActiveRun] = Scheduler([], now)

    async def run(self, display: Display) -> None:
        """Plays every run as far as it will go. If any failed, that is raised at the end."""
        self._members = {
            member: ActiveRun(self._spec.specs[member], folder, display)
            for member, folder in self._spec.folders.items()
        }
        self.runs = list(self._members.values())
        self._display, self._job_ended = display, asyncio.Event()
        async with opened(self._spec.path, self.runs, self._wait, self._spec.is_sequential):
            episodes = {member: run.tasks * run.trials for member, run in self._members.items()}
            display.planned(self._spec.outlook(episodes))
            self._scheduler = Scheduler(
                self.runs, now, self._deadline, None if self._spec.is_one_run else self._undecided
            )
            async with self._workers([run.context for run in self._scheduler.active]) as workers:
                for worker in workers:
                    self._scheduler.add(worker)
                slots = max(run.concurrency for run in self.runs)
                async with task_group() as group:
                    self._tasks = [group.create_task(self._work(worker)) for worker in workers * slots]
        if failure := self.failure:
            raise failure

    @property
    def failure(self) -> RigError | None:
        """Why runs were given up. It outlasts a deadline, which cancels `run` before that can raise it."""
        failures = self._scheduler.failures
        if len(self.runs) == 1 or not failures:
            return next(iter(failures.values()), None)
        kind = BadInput if all(isinstance(error, BadInput) for error in failures.values()) else RigError
        return kind(
            "\n".join(dict.fromkeys(f"'{run.name}' did not finish. {error}" for run, error in failures.items()))
        )

    async def _work(self, worker: Worker) -> None:
        """The main loop. A worker has one for each episode that it plays at once."""
        scheduler = self._scheduler
        while job := await self._next_job(worker):
            run, episode = job.run, job.episode
            try:
                if episode is None:
                    result = await worker.load(run.context)
                    self._spec.refuse_unlike_baseline(run.spec.options.benchmark, run.name, result.pins, run.plan.tasks)
                    self._spec.write_rules()
                    run.admit(worker, result, self._deadline)
                    scheduler.loaded(job, result.started.switch_seconds, result.started.machine.kind())
                else:
                    self._display.playing()
                    limit, speeds = run.limit(worker, episode)
                    run.learn(worker, episode, await worker.run(run.context, episode, limit, speeds))
                    scheduler.done(job)
            except RigError as error:
                scheduler.failed(job, error, isinstance(error, WorkerLost))
            self._job_ended.set()

    async def _next_job(self, worker: Worker) -> Job[ActiveRun] | None:
        while not (job := self._scheduler.next(worker)) and not self._scheduler.is_finished:
            self._job_ended.clear()
            await self._job_ended.wait()
        if job is None:
            for task in {*self._tasks} - {asyncio.current_task()}:  # a worker may still be loading
                task.cancel()
        return job

    def _undecided(self, runs: Sequence[ActiveRun]) -> list[ActiveRun]:
        stored = self._spec.stored({member: run.stored for member, run in self._members.items() if run.stored})
        self._display.round_ended(stored)
        needed = {self._members[member] for member in stored.needed(self._spec.task_timeout)}
        return [run for run in runs if run in needed]

    @asynccontextmanager
    async def _workers(self, contexts: Sequence[RunContext]) -> AsyncIterator[list[Worker]]:
        if not contexts:
            yield []
        elif self._cluster:
            from rig.runner.cluster.driver import ray_workers

            with redirect_stdout(sys.stderr):  # Ray prints its warnings where the result goes
                async with ray_workers(self._cluster, contexts, self._wait) as workers:
                    yield [*workers]
        else:
            async with LocalWorker(contexts).open(self._wait) as worker:
                yield [worker]


@asynccontextmanager
async def opened(home: Path, runs: Sequence[ActiveRun], wait: bool, is_sequential: bool) -> AsyncIterator[None]:
    """The folders held, the suites open, and the tasks chosen: the cheapest checks, before any download.

    A sequential test needs a wholly random order. Without one, tasks that share a cached start are played together.
    """
    async with AsyncExitStack() as stack:
        for folder in dict.fromkeys([RunFolder(home), *(run.folder for run in runs)]):
            await stack.enter_async_context(occupying(folder, wait))
        stack.enter_context(logging_to(RunFolder(home).log("rig")))
        for run in runs:
            stack.enter_context(run.open())
        for options in dict.fromkeys(run.spec.options for run in runs):
            compared = [run for run in runs if run.spec.options == options]
            suite = await stack.enter_async_context(compared[0].spec.open_suite(compared[0].log_file("worker")))
            plan = await _plan(suite, compared, is_sequential)
            for run in compared:
                run.plan = plan
        if runs[0].spec.checked:
            check_disk(runs[0].folder.path, sum(len(run.keys) for run in runs))
        yield


async def _plan(suite: Suite, runs: Sequence[ActiveRun], is_sequential: bool) -> TaskPlan:
    """What the options ask for, after all that the runs had planned before."""
    options = runs[0].spec.options
    chosen, left_out = await choose_fitting(suite, options, max(run.spec.room(run.stored) for run in runs))
    task_ids = [task.id for task in (chosen if is_sequential else by_prefix(chosen, options.seed))]
    trials = max(run.spec.trials(suite) for run in runs)
    trials = max(min(trials, run.spec.most_trials or trials) for run in runs)
    for stored in filter(None, (run.stored for run in runs)):
        if stored.has_other_grader:
            raise BadInput(
                f"{stored.path} was re-scored with another grader, and two graders cannot share a score. To continue"
                f" it, first return to its own grades with: rig rescore {stored.path} --undo"
            )
        pinned = stored.manifest.pins.benchmark
        if pinned.suite == "trace" and pinned.data_hash != suite.benchmark.data_hash:
            raise BadInput(
                f"The tasks of {pinned.source} have changed since {stored.path} began, by an edit or by an upgrade of"
                " rig. It keeps its grades. Continue it with the tasks and the release that it began with, or start a"
                " new run with `rig run --fresh`."
            )
        refuse_changed_pins(pinned.identity(), suite.benchmark.identity())
        task_ids, trials = list(dict.fromkeys([*stored.tasks, *task_ids])), max(trials, stored.trials)
    return TaskPlan(suite, await suite.describe(task_ids), trials, left_out)
