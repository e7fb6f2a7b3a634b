"""Why an episode did not pass: a reason, the decisive message, and the reference calls beside the agent's."""

from dataclasses import dataclass
from typing import NamedTuple

from rig.analysis.facts import Decisive
from rig.analysis.reasons import early_endings, tau2, trace
from rig.analysis.reasons.causes import Cause
from rig.analysis.reasons.reference_calls import Row, Status, made_calls, paired
from rig.schema.chat import Message, ToolCall
from rig.schema.episode import Episode, Outcome
from rig.schema.run import Run


@dataclass(frozen=True)
class CallPair:
    """One row of the reference calls beside those that were made."""

    reference: ToolCall | None
    made: ToolCall | None
    message: int | None  # the place of the made call's message in the conversation
    by: str | None  # "agent" or "user"
    status: Status  # "refused" if the tool returned an error
    differing: tuple[str, ...]  # the names of the arguments that differ
    is_write: bool | None  # None where the run does not know which tools write


@dataclass(frozen=True)
class Failure:
    reason: str
    message: int | None  # the decisive one; None where no message is to blame
    call: int | None  # a place among that message's tool calls
    problems: tuple[str, ...]  # each failed check, or how the episode ended
    calls: tuple[CallPair, ...]


class _Findings(NamedTuple):
    cause: Cause
    problems: tuple[str, ...]
    rows: list[Row]


def explain(run: Run, episode: Episode) -> Failure | None:
    """The episode must hold its steps."""
    if episode.passed or episode.outcome is Outcome.NOT_RUN:
        return None
    cause, problems, rows = _examine(run, episode, episode.conversation())
    return Failure(cause.reason, cause.message, cause.call, problems, tuple(map(_pair, rows)))


def decisive(run: Run, episode: Episode) -> Decisive | None:
    """Only for the agent's failures: an open episode has no verdict to explain."""
    if episode.passed or episode.outcome is Outcome.NOT_RUN or episode.outcome.is_open:
        return None
    cause, _, rows = _examine(run, episode, conversation := episode.conversation())
    message = None if cause.message is None else conversation[cause.message]
    return Decisive(
        cause.message,
        cause.kind,
        by=message.speaker if message and cause.kind != "end" else None,
        call=message.tool_calls[cause.call].canonical() if message and cause.call is not None else None,
        missing=tuple(row.call.name for row in rows if row.is_write and row.reference and row.status != "matched"),
        stopped_as_it_confirmed=cause.stopped_as_it_confirmed,
    )


def _examine(run: Run, episode: Episode, conversation: list[Message]) -> _Findings:
    benchmark, made = run.pins.graded_by, list(made_calls(conversation))
    is_trace = benchmark.suite == "trace"
    rows = [] if is_trace else paired(run.tasks[episode.task].solution, made, benchmark.writes)
    if not episode.outcome.is_graded:
        return _Findings(early_endings.cause(episode, conversation, made), (early_endings.problem(episode),), rows)
    failed = [check for check in episode.grade.checks if not check.passed] if episode.grade else []
    if not failed:
        reason = f"The grader gave a reward of {episode.reward:g}, and did not record which check failed."
        return _Findings(Cause(reason), (reason,), rows)
    if is_trace:
        return _Findings(trace.cause(failed, conversation), tuple(map(trace.problem, failed)), rows)
    cause, rows = tau2.cause(failed, rows, conversation, made)
    return _Findings(cause, tuple(map(tau2.problem, failed)), rows)


def _pair(row: Row) -> CallPair:
    made = row.made
    call, message, by = (made.call, made.message, made.by) if made else (None, None, None)
    return CallPair(row.reference, call, message, by, row.status, row.differing, row.is_write)
