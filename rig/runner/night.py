"""A night from start to end: the suite, the claims, the servers, the episodes."""

import logging
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from datetime import date
from itertools import count
from pathlib import Path

from rig.protocol.episode import Task
from rig.protocol.errors import BadInput
from rig.protocol.run import Run
from rig.runner import stage
from rig.runner.caller import STALL_SECONDS
from rig.runner.entrant import Entrant, Programme
from rig.runner.order import choose_tasks
from rig.runner.schedule import has_work
from rig.runner.setup import Setup
from rig.servers.fleet import claiming
from rig.servers.preflight import check_disk
from rig.store.folder import RUNS, RunFolder
from rig.suites.base import Suite
from rig.suites.opening import open_suite
from rig.system.claims import claim, is_claimed
from rig.system.progress import logging_to
from rig.system.tasks import together

log = logging.getLogger(__name__)
MIN_SUITE_PATIENCE = 10


def new_folder(setup: Setup, out: str | None, label: str = "") -> RunFolder:
    if out is None:
        benchmark = setup.options.domain or Path(setup.options.suite or "").stem
        name = "-".join(filter(None, [str(date.today()), label, setup.agent.name, Path(benchmark).name]))
        folders = (RunFolder(RUNS / (name if number == 1 else f"{name}-{number}")) for number in count(1))
        return next(folder for folder in folders if folder.is_vacant and not is_claimed(folder.claim))
    folder = RunFolder(Path(out).expanduser())
    if folder.holds_run and not is_claimed(folder.claim):
        raise BadInput(f"{out} already holds a run. Continue it with `rig resume {out}`, or choose another --out.")
    if not folder.holds_run and not folder.is_vacant:
        raise BadInput(f"{out} exists and is not empty. Choose another --out.")
    return folder


@asynccontextmanager
async def occupying(folder: RunFolder, wait: bool) -> AsyncIterator[None]:
    """Hold a folder. If no run comes of it, it is kept only for the log of a server that failed."""
    existed, held_run = folder.path.exists(), folder.holds_run
    folder.path.mkdir(parents=True, exist_ok=True)
    async with claim(folder.claim, f"The run {folder.path}", wait):
        if folder.holds_run and not held_run:
            raise BadInput(f"{folder.path} now holds another rig's run. Choose another --out.")
        try:
            with logging_to(folder.log("rig")):
                yield
        finally:
            if not existed and not folder.holds_run and not any(folder.path.glob("server*.log")):
                shutil.rmtree(folder.path, ignore_errors=True)
                with suppress(OSError):
                    RUNS.rmdir()


def suite_of(setup: Setup, log_file: Path) -> AbstractAsyncContextManager[Suite]:
    return open_suite(setup.options, log_file, max(MIN_SUITE_PATIENCE, setup.stall_timeout or STALL_SECONDS))


@asynccontextmanager
async def ready(entrants: Sequence[Entrant], wait: bool, here: bool = True) -> AsyncIterator[Programme]:
    """Everything short of loading a model, cheapest check first. Unless `here`, the servers run on other boxes."""
    async with AsyncExitStack() as stack:
        for entrant in entrants:
            await stack.enter_async_context(occupying(entrant.folder, wait))
            stack.push_async_callback(entrant.close)
        first, options = entrants[0], entrants[0].setup.options
        suite = await stack.enter_async_context(suite_of(first.setup, first.folder.log("worker")))
        task_ids, trials = (
            [task.id for task in choose_tasks(suite.catalogue, options)],
            options.trials or suite.default_trials,
        )
        if first.folder.holds_run:
            earlier = first.folder.read()
            stage.refuse_changed_pins(earlier.pins.benchmark.identity(), suite.benchmark.identity())
            task_ids, trials = list(dict.fromkeys([*earlier.tasks, *task_ids])), max(trials, earlier.trials)
        if first.setup.checked:
            check_disk(first.folder.path, len(task_ids) * trials * len(entrants))
        local = entrants if here else []
        resources = {name: what for entrant in local for name, what in entrant.fleet.resources().items()}
        await stack.enter_async_context(claiming(resources, wait))
        tasks: list[Task] = []

        async def describe() -> None:
            tasks.extend(await suite.describe(task_ids))

        async def prepare() -> None:
            for entrant in local:
                await stage.prepare(entrant.fleet, entrant.hold, entrant.setup.checked)

        await together([prepare(), describe()])
        yield Programme(suite, tasks, trials)


def is_finished(run: Run, setup: Setup) -> bool:
    """Whether resuming would play nothing, so that no model need be loaded."""
    wanted = choose_tasks(run.manifest.catalogue, setup.options)
    adds = (setup.options.trials or 1) > run.trials or any(task.id not in run.tasks for task in wanted)
    return not adds and not any(has_work(episode, setup.task_timeout) for episode in run.episodes.values())


async def play_alone(entrant: Entrant, wait: bool, deadline: float | None) -> None:
    async with ready([entrant], wait) as plan, entrant.sitting(plan, deadline) as table:
        await entrant.play(table, entrant.run.episodes)
