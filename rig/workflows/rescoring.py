"""Grading stored conversations again, with no server."""

import os
from collections.abc import Iterator
from contextlib import suppress

from rig.runner.order import trial_seed
from rig.runner.replay import Diverged, rebuild_requests
from rig.runner.spec import stored_options, with_typed
from rig.schema.chat import Call, Reply, Request
from rig.schema.episode import Episode, EpisodeOver, Outcome
from rig.schema.errors import BadInput
from rig.schema.events import Ended, Event, Regraded
from rig.schema.profile import RunOptions
from rig.schema.record import Json
from rig.schema.run import DAMAGED, Run
from rig.servers.model import STALL_SECONDS
from rig.store.folder import RunFolder
from rig.store.integrity import damaged_end
from rig.suites.base import Suite
from rig.suites.opening import open_suite
from rig.system.claims import claim
from rig.system.clock import now
from rig.system.progress import counting
from rig.system.tasks import together
from rig.workflows.missing_steps import lacks_a_step


def grading_options(run: Run, typed: Json) -> RunOptions:
    """The pin or tasks that last graded the run, as they are now, unless others are named."""
    grader = run.pins.graded_by
    if typed.keys() & ({"suite", "tools"} if grader.suite == "tau2" else {"tau2", "retrieval"}):
        raise BadInput(
            f"{run.path} is a run of {grader.domain}. --tau2 re-scores a domain, and --suite a trace-graded suite."
        )
    options = with_typed(stored_options(run, grader), typed)
    return options.model_copy(update={"split": None}) if run.manifest.is_imported else options  # a file names no split


async def rescore(folder: RunFolder, typed: Json, undo: bool, wait: bool) -> list[Json]:
    """Returns the verdicts that changed. It starts from the run as played, so no re-scoring limits a later one."""
    async with claim(folder.claim, f"The run {folder.path}", wait):
        with folder.writing() as journal:
            run, played = journal.run, folder.as_played()
            before = dict(run.episodes)
            for event in _undoing(run, played) if undo else await _regrading(folder, run, played, typed):
                journal.record(event)
    return [
        _change(before[key], after) for key, after in run.episodes.items() if after.outcome is not before[key].outcome
    ]


def _undoing(run: Run, played: Run) -> list[Event]:
    if run.regrading is None:
        raise BadInput(f"{run.path} was never re-scored, so there is nothing to undo.")
    verdicts = [
        Ended(at=now(), **{name: getattr(episode, name) for name in Ended.model_fields.keys() - {"at", "event"}})
        for episode in played.episodes.values()
        if episode.is_gradable
    ]
    pins, tasks = played.pins, tuple(played.tasks.values())
    return [Regraded(at=now(), grader=pins.benchmark, judged=bool(pins.judge), tasks=tasks, verdicts=tuple(verdicts))]


async def _regrading(folder: RunFolder, run: Run, played: Run, typed: Json) -> list[Event]:
    judged, verdicts, damaged = _uses_judge(played, typed.get("judge")), list[Ended](), list[Ended]()
    async with open_suite(grading_options(run, typed), folder.log("worker"), STALL_SECONDS, rescoring=True) as suite:
        known = {task.id for task in suite.catalogue}
        if not known & run.tasks.keys():
            raise BadInput(f"{suite.benchmark.source} has none of this run's tasks. Name the tasks that it played.")
        tasks = await suite.describe([task for task in run.tasks if task in known])
        own = played.pins.benchmark
        if own.suite == "trace" and suite.benchmark.identity() != own.identity():
            for episode in folder.conversations(played):  # one that has no grade, like a step limit, is scored too
                if episode.steps and episode.detail != DAMAGED and not await lacks_a_step(suite, played, episode):
                    await _refuse_if_unplayed(suite, played, episode, episode.task in known)
        gradable = (episode for episode in folder.conversations(played) if episode.is_gradable)
        episodes = counting("Grading", gradable, sum(episode.is_gradable for episode in played.episodes.values()))

        async def grade_some(waiting: Iterator[Episode]) -> None:
            for episode in waiting:
                seed = trial_seed(played.manifest.options.seed, episode.trial)
                verdict = await _verdict(suite, episode, seed, judged, episode.task in known)
                if verdict.outcome is not episode.outcome and await lacks_a_step(suite, played, episode):
                    damaged.append(damaged_end(episode.key, episode.spans[-1].end if episode.spans else 0))
                else:
                    verdicts.append(verdict)

        await together(grade_some(episodes) for _ in range(min(os.cpu_count() or 1, 16)))
    regraded = Regraded(at=now(), grader=suite.benchmark, judged=judged, tasks=tuple(tasks), verdicts=tuple(verdicts))
    return [*damaged, regraded]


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


def _uses_judge(played: Run, typed: str | None) -> bool:
    own = played.manifest.profiles.get("judge")
    if typed not in (None, "none", own and own.name, own and own.source):
        raise BadInput(
            "Re-scoring calls no model: it uses the stored verdicts of the run's own judge, or with `--judge none`"
            " leaves them out."
        )
    return played.pins.judge is not None and typed != "none"


async def _verdict(suite: Suite, episode: Episode, seed: int, judged: bool, is_known: bool) -> Ended:
    async def stored_verdict(request: Request) -> Reply:
        for step in episode.steps:
            if isinstance(step, Call) and step.request == request.fingerprint and not step.fault:
                return step.reply
        raise EpisodeOver(Outcome.GRADER_ERROR, "the judge was never asked this. `--judge none` re-scores without it")

    key: Json = {"at": now(), "task": episode.task, "trial": episode.trial, "is_whole": True}
    try:
        if not is_known:
            raise EpisodeOver(Outcome.GRADER_ERROR, f"{suite.benchmark.source} has no such task")
        grade = await suite.grade(episode.task, seed, episode.conversation(), stored_verdict if judged else None)
    except EpisodeOver as over:
        return Ended(**key, outcome=over.outcome, detail=over.detail, resumable=episode.resumable)
    return Ended(**key, outcome=grade.outcome, grade=grade)


def _change(before: Episode, after: Episode) -> Json:
    def failures(episode: Episode) -> str:
        failed = (
            [check.detail or check.name for check in episode.grade.checks if not check.passed] if episode.grade else []
        )
        return " ".join(failed) or episode.detail

    why = f"The earlier failure is gone: {failures(before)}" if after.passed and failures(before) else failures(after)
    return {
        "task": after.task,
        "trial": after.trial,
        "before": before.outcome.value,
        "after": after.outcome.value,
        "why": why or "Every check passes.",
    }
