"""Grading stored conversations again. Only a judge that has not seen them needs a server."""

import logging
import os
from collections import ChainMap
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, suppress
from typing import NamedTuple

from rig.profiles.loading import profile_exists
from rig.runner.order import trial_seed
from rig.runner.replay import Diverged, rebuild_requests
from rig.runner.spec import stored_options, with_typed
from rig.schema.chat import Request
from rig.schema.episode import Episode, EpisodeOver, Outcome, Task
from rig.schema.errors import BadInput
from rig.schema.events import Ended, Event, Regraded
from rig.schema.judging import Judge
from rig.schema.profile import RunOptions
from rig.schema.record import Json
from rig.schema.run import DAMAGED, Run
from rig.servers.model import STALL_SECONDS
from rig.store.folder import RunFolder
from rig.store.integrity import damaged_end
from rig.store.judgments import read_judgments
from rig.suites.base import Ask, Suite
from rig.suites.opening import open_suite
from rig.suites.tau2.grading import read_scenario
from rig.system.claims import claim
from rig.system.clock import now
from rig.system.places import user_path
from rig.system.progress import counting
from rig.system.tasks import together
from rig.workflows.judging.assertions import from_stored, own_verdicts, request_for
from rig.workflows.judging.passes import Pass, Work
from rig.workflows.judging.serving import JudgeSpec
from rig.workflows.missing_steps import lacks_a_step

log = logging.getLogger(__name__)


def grading_options(run: Run, typed: Json) -> RunOptions:
    """The pin or tasks that last graded the run, as they are now, unless others are named."""
    grader = run.pins.graded_by
    if typed.keys() & ({"suite", "tools"} if grader.suite == "tau2" else {"tau2", "retrieval"}):
        raise BadInput(
            f"{run.path} is a run of {grader.domain}. --tau2 re-scores a domain, and --suite a trace-graded suite."
        )
    options = with_typed(stored_options(run, grader), typed)
    return options.model_copy(update={"split": None}) if run.manifest.is_imported else options  # a file names no split


def names_a_lost_judge(folders: Sequence[RunFolder], reference: str) -> bool:
    """Whether this is the judge that the runs were played with, and its file is gone. Its verdicts still stand."""
    own = (folder.manifest().profiles.get("judge") for folder in folders)
    exists = user_path(reference).is_file() or profile_exists(reference)
    return not exists and all(each and reference in (each.name, each.source) for each in own)


async def rescore(
    folders: Sequence[RunFolder], typed: Json, judge: JudgeSpec | None, undo: bool, wait: bool
) -> list[Json]:
    """Returns the verdicts that changed. No run changes until every one is graded.

    It starts from each run as played, so no re-scoring limits a later one.
    """
    async with AsyncExitStack() as stack:
        for folder in folders:
            await stack.enter_async_context(claim(folder.claim, f"The run {folder.path}", wait))
        journals = [stack.enter_context(folder.writing()) for folder in folders]
        runs = [_Stored(folder, each.run, folder.as_played()) for folder, each in zip(folders, journals, strict=True)]
        if undo and not any(each.run.regrading for each in runs):
            raise BadInput(f"{folders[0].path} was never re-scored, so there is nothing to undo.")
        events = (
            [_undoing(each.run, each.played) for each in runs] if undo else await _regrading_all(runs, typed, judge)
        )
        changes = []
        for journal, own in zip(journals, events, strict=True):
            before = dict(journal.run.episodes)
            for event in own:
                journal.record(event)
            changed = (each for key, each in journal.run.episodes.items() if each.outcome is not before[key].outcome)
            changes += [_change(journal.run, before[each.key], each) for each in changed]
    return changes


class _Stored(NamedTuple):
    folder: RunFolder
    run: Run
    played: Run

    def gradable(self) -> Iterator[Episode]:
        return (episode for episode in self.folder.conversations(self.played) if episode.is_gradable)


def _undoing(run: Run, played: Run) -> list[Event]:
    if run.regrading is None:
        return []
    verdicts = [
        Ended(at=now(), **{name: getattr(episode, name) for name in Ended.model_fields.keys() - {"at", "event"}})
        for episode in played.episodes.values()
        if episode.is_gradable
    ]
    pins, tasks = played.pins, tuple(played.tasks.values())
    return [Regraded(at=now(), grader=pins.benchmark, judged=bool(pins.judge), tasks=tasks, verdicts=tuple(verdicts))]


async def _regrading_all(runs: Sequence[_Stored], typed: Json, spec: JudgeSpec | None) -> list[list[Event]]:
    if spec and all(each.played.pins.benchmark.suite != "tau2" for each in runs):
        raise BadInput("Trace-graded suites have no assertions to judge. `rig analyze --judge` asks about their steps.")
    async with AsyncExitStack() as stack:
        opened: dict[RunOptions, Suite] = {}
        suites = []
        for folder, run, _ in runs:
            if (options := grading_options(run, typed)) not in opened:
                opening = open_suite(options, folder.log("worker"), STALL_SECONDS, rescoring=True)
                opened[options] = await stack.enter_async_context(opening)
            suites.append(suite := opened[options])
            if not {task.id for task in suite.catalogue} & run.tasks.keys():
                raise BadInput(f"{suite.benchmark.source} has none of this run's tasks. Name the tasks that it played.")
        pairs = list(zip(runs, suites, strict=True))
        work = [await _work(each, suite) for each, suite in pairs if spec and _has_assertions(suite)]
        if spec and not work:
            log.warning("No task of this benchmark has assertions that count, so '%s' is not asked.", spec.profile.name)
        asked = await Pass(spec).run(work) if spec and work else None
        return [
            await _regrading(
                each, suite, asked if asked and _has_assertions(suite) else _stored_judge(each, typed, spec)
            )
            for each, suite in pairs
        ]


def _has_assertions(suite: Suite) -> bool:
    return any(task.assertions for task in suite.catalogue)


async def _work(stored: _Stored, suite: Suite) -> Work:
    tasks, requests = {task.id for task in suite.catalogue if task.assertions}, list[list[Request]]()

    async def collect(episode: Episode) -> None:
        requests.append(await request_for(suite, stored.played, episode))

    await _for_each(
        counting("Finding what to ask", (each for each in stored.gradable() if each.task in tasks)), collect
    )
    return Work(stored.folder, lambda: requests, own_verdicts(stored.played, stored.gradable()))


def _stored_judge(stored: _Stored, typed: Json, spec: JudgeSpec | None) -> Judge | None:
    """The one in the score, unless `--judge` says none or names the run's own. After none, its own comes back."""
    if typed.get("judge") == "none":
        return None
    return stored.played.judge if typed.get("judge") and not spec else stored.run.judge or stored.played.judge


async def _for_each(episodes: Iterator[Episode], grade: Callable[[Episode], Awaitable[None]]) -> None:
    async def grade_some() -> None:
        for episode in episodes:
            await grade(episode)

    await together(grade_some() for _ in range(min(os.cpu_count() or 1, 16)))


async def _regrading(stored: _Stored, suite: Suite, judge: Judge | None) -> list[Event]:
    (folder, run, played), verdicts, damaged = stored, list[Ended](), list[Ended]()
    known = {task.id for task in suite.catalogue}
    tasks = _with_own_scenarios(await suite.describe([task for task in run.tasks if task in known]), stored)
    own = played.pins.benchmark
    if own.suite == "trace" and suite.benchmark.identity() != own.identity():
        for episode in folder.conversations(played):  # one that has no grade, like a step limit, is scored too
            if episode.steps and episode.detail != DAMAGED and not await lacks_a_step(suite, played, episode):
                await _refuse_if_unplayed(suite, played, episode, episode.task in known)
    answers = read_judgments(folder).answers if judge else {}

    async def grade(episode: Episode) -> None:
        seed = trial_seed(played.manifest.options.seed, episode.trial)
        # Its own verdict first: in play, a judge may have ruled differently on two trials that were alike.
        ask = from_stored(judge, ChainMap(own_verdicts(played, [episode]).answers, answers)) if judge else None
        verdict = await _verdict(suite, episode, seed, ask, episode.task in known)
        if verdict.outcome is not episode.outcome and await lacks_a_step(suite, played, episode):
            damaged.append(damaged_end(episode.key, episode.spans[-1].end if episode.spans else 0))
        else:
            verdicts.append(verdict)

    total = sum(episode.is_gradable for episode in played.episodes.values())
    await _for_each(counting("Grading", stored.gradable(), total), grade)
    regraded = Regraded(
        at=now(),
        grader=suite.benchmark,
        judged=judge is not None,
        judge=None if judge and played.judge and judge.id == played.judge.id else judge,
        tasks=tuple(tasks),
        verdicts=tuple(verdicts),
    )
    return [*damaged, regraded]


def _with_own_scenarios(tasks: Sequence[Task], stored: _Stored) -> list[Task]:
    """The grader's version of a task may differ from what the customer was told in this run."""
    told = {task.id: task.scenario for task in stored.played.tasks.values()}
    if stored.played.manifest.is_imported and not any(told.values()):  # by an earlier release
        told = {task["id"]: read_scenario(task.get("user_scenario")) for task in stored.folder.source()["tasks"]}
    return [task.model_copy(update={"scenario": told.get(task.id) or task.scenario}) for task in tasks]


async def _refuse_if_unplayed(suite: Suite, run: Run, episode: Episode, is_known: bool) -> None:
    """Checks may change. But a conversation is no answer to another prompt, other tools or other results."""
    with suppress(Diverged):
        if is_known:
            await rebuild_requests(suite, run.manifest, episode)
            return
    how = "shows the agent something else than it saw" if is_known else "is gone"
    raise BadInput(
        f"In {suite.benchmark.source}, task '{episode.task}' {how}, so {run.path} keeps its grades. Only changed checks"
        " can be re-scored. If the tasks were edited, name those that it played with --suite. If an upgrade of rig"
        " changed them, start a new run."
    )


async def _verdict(suite: Suite, episode: Episode, seed: int, judge: Ask | None, is_known: bool) -> Ended:
    key: Json = {"at": now(), "task": episode.task, "trial": episode.trial, "is_whole": True}
    try:
        if not is_known:
            raise EpisodeOver(Outcome.GRADER_ERROR, f"{suite.benchmark.source} has no such task")
        grade = await suite.grade(episode.task, seed, episode.conversation(), judge)
    except EpisodeOver as over:
        return Ended(**key, outcome=over.outcome, detail=over.detail, resumable=episode.resumable)
    return Ended(**key, outcome=grade.outcome, grade=grade)


def _change(run: Run, before: Episode, after: Episode) -> Json:
    def failures(episode: Episode) -> str:
        failed = (
            [check.detail or check.name for check in episode.grade.checks if not check.passed] if episode.grade else []
        )
        return " ".join(failed) or episode.detail

    why = f"The earlier failure is gone: {failures(before)}" if after.passed and failures(before) else failures(after)
    if after.passed and run.tasks[after.task].assertions and not run.pins.judge:
        why = "Its assertions go unjudged, and every other check passes."
    return {
        "run": run.path,
        "task": after.task,
        "trial": after.trial,
        "before": before.outcome.value,
        "after": after.outcome.value,
        "why": why or "Every check passes.",
    }
