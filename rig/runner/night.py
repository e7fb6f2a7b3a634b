"""A night from start to end: the suite, the claims, the servers, the episodes."""

import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from rig.profiles.locks import refuse_changed_pins
from rig.runner.box import Box, LocalBox
from rig.runner.caller import STALL_SECONDS
from rig.runner.deciding import undecided
from rig.runner.entrant import Entrant, Programme
from rig.runner.folders import new_folder, occupying
from rig.runner.order import choose_tasks
from rig.runner.rota import Rota
from rig.runner.schedule import has_work
from rig.runner.spec import RunSpec, resumed_spec
from rig.schema.errors import BadInput
from rig.schema.record import Json
from rig.schema.run import Comparison, Run
from rig.servers.fleet import claiming
from rig.servers.preflight import check_disk
from rig.store.comparison import ComparisonFolder, find_runs
from rig.store.folder import RunFolder
from rig.suites.base import Suite
from rig.suites.opening import open_suite

MIN_SUITE_PATIENCE = 10


def suite_of(spec: RunSpec, log_file: Path) -> AbstractAsyncContextManager[Suite]:
    return open_suite(spec.options, log_file, max(MIN_SUITE_PATIENCE, spec.stall_timeout or STALL_SECONDS))


@asynccontextmanager
async def programme(entrants: Sequence[Entrant], wait: bool) -> AsyncIterator[Programme]:
    """The folders held, the suite open, and the tasks chosen: the cheapest checks, before any download."""
    async with AsyncExitStack() as stack:
        for entrant in entrants:
            await stack.enter_async_context(occupying(entrant.folder, wait))
            stack.callback(entrant.close)
        first, options = entrants[0], entrants[0].spec.options
        suite = await stack.enter_async_context(suite_of(first.spec, first.folder.log("worker")))
        task_ids = [task.id for task in choose_tasks(suite.catalogue, options)]
        trials = options.trials or suite.default_trials
        for earlier in (entrant.folder.read(calls=False) for entrant in entrants if entrant.folder.holds_run):
            if earlier.has_other_grader:
                raise BadInput(
                    f"{earlier.path} was re-scored under other pins, and two graders cannot share a score. To continue"
                    f" it, first return to its own grades with: rig rescore {earlier.path} --undo"
                )
            refuse_changed_pins(earlier.manifest.pins.benchmark.identity(), suite.benchmark.identity())
            task_ids, trials = list(dict.fromkeys([*earlier.tasks, *task_ids])), max(trials, earlier.trials)
        if first.spec.checked:
            check_disk(first.folder.path, len(task_ids) * trials * len(entrants))
        yield Programme(suite, await suite.describe(task_ids), trials)


@asynccontextmanager
async def this_box(box: LocalBox, suite: Suite, first_task: str, wait: bool) -> AsyncIterator[LocalBox]:
    async with claiming(box.resources(), wait), AsyncExitStack() as stack:
        stack.push_async_callback(box.close)
        await box.prepare(suite, first_task)
        yield box


@dataclass(frozen=True)
class Night:
    """One run, or the runs of a comparison, which has a folder and rules of its own."""

    specs: Sequence[RunSpec]
    folders: Sequence[RunFolder]
    comparison: ComparisonFolder | None = None
    rules: Comparison | None = None

    @classmethod
    def new(cls, specs: Sequence[RunSpec], out: str | None, until_decided: bool, margin: float) -> "Night":
        path = new_folder(specs, out)
        if len(specs) == 1:
            return cls(specs, [RunFolder(path)])
        rules = Comparison(
            profiles=tuple(spec.agent.name for spec in specs), until_decided=until_decided, margin=margin
        )
        return cls(specs, ComparisonFolder(path).runs(rules), ComparisonFolder(path), rules)

    @classmethod
    def resumed(cls, reference: str, typed: Json, weights: str | None, checked: bool) -> tuple["Night", bool]:
        """Also whether it would play nothing, so that no model need be loaded."""
        comparison, folders = ComparisonFolder.find(reference), find_runs([reference])
        if comparison and weights:
            raise BadInput("--weights is one profile's. In a comparison, set `weights` in each profile's file.")
        runs = [folder.read() for folder in folders]
        specs = [resumed_spec(run, typed, weights, checked) for run in runs]
        night, options = cls(specs, folders, comparison, comparison.read() if comparison else None), specs[0].options
        wanted = choose_tasks(runs[0].manifest.catalogue, options)
        adds = any(
            (options.trials or 1) > run.trials or any(task.id not in run.tasks for task in wanted) for run in runs
        )
        due = any(
            has_work(each, specs[0].task_timeout) for run in night.still_in(runs) for each in run.episodes.values()
        )
        return night, not adds and not due

    def still_in(self, runs: Sequence[Run]) -> Sequence[Run]:
        if self.rules and self.rules.until_decided:
            return undecided(runs, self.rules.margin, len(self.folders), self.specs[0].task_timeout)
        return runs

    async def play(self, entrants: Sequence[Entrant], deadline: float | None, wait: bool, cluster: str | None) -> None:
        box = None if cluster else LocalBox([entrant.seating() for entrant in entrants])
        async with AsyncExitStack() as stack:
            if self.comparison:
                stack.callback(self.comparison.remove_if_empty)
            plan = await stack.enter_async_context(programme(entrants, wait))
            if box:
                boxes: Sequence[Box] = [
                    await stack.enter_async_context(this_box(box, plan.suite, plan.tasks[0].id, wait))
                ]
            else:
                from rig.runner.cluster.driver import cluster_boxes

                stack.enter_context(redirect_stdout(sys.stderr))  # Ray prints its warnings where the result goes
                boxes = await stack.enter_async_context(cluster_boxes(str(cluster), entrants, plan, wait))
            await Rota(entrants, plan, deadline, self.still_in, self._keep_rules).run(boxes)

    def _keep_rules(self) -> None:
        if self.comparison and self.rules:
            self.comparison.write(self.rules)
