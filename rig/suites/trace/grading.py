"""From a stored conversation to a grade."""

from collections.abc import Iterator, Sequence

from rig.schema.chat import Message
from rig.schema.episode import Check, EpisodeOver, Grade, Outcome
from rig.suites.trace.backend import rejection
from rig.suites.trace.calls import Made, Position, Trace
from rig.suites.trace.misses import accepted_specs
from rig.suites.trace.playing import is_answered, is_last, needs_reminder, out_of_turns
from rig.suites.trace.predicates import Predicate
from rig.suites.trace.task import TraceTask
from rig.suites.trace.tools import ASK_USER
from rig.suites.trace.values import as_text, leaves
from rig.suites.trace.verdicts import Verdict, decide, ends_plainly

VERSION = 1  # part of the series: raise it with any change to how an existing task is played or graded
_PICKS = {"irrelevant": "irrelevant distractor picks", "near_miss": "near-miss distractor picks"}


def grade(task: TraceTask, conversation: Sequence[Message]) -> Grade:
    trace = _trace(task, conversation)
    verdicts = [decide(check, trace) for check in task.checks]
    facts = _facts(task, trace, verdicts)
    if task.has_report:
        verdicts.append(ends_plainly(trace, is_needed=not task.is_one_reply))
        facts |= _ending_facts(task, trace, conversation)
    return Grade(
        reward=float(all(verdict.passed for verdict in verdicts)),
        checks=tuple(map(_check, verdicts)),
        facts={name: count for name, count in facts.items() if count > 0},
    )


def _check(verdict: Verdict) -> Check:
    message, call = verdict.position if verdict.position and not verdict.passed else (None, None)
    return Check(name=verdict.wanted, passed=verdict.passed, detail=verdict.detail, message=message, call=call)


def _trace(task: TraceTask, conversation: Sequence[Message]) -> Trace:
    start = len(task.opening)
    turns = [at for at in range(start, len(conversation)) if conversation[at].speaker == "agent"]
    if list(conversation[:start]) != task.opening or not turns:
        raise EpisodeOver(Outcome.GRADER_ERROR, "the conversation is no reply to this task's messages; play it again")
    last = conversation[turns[-1]]
    reminders = _reminders(task, conversation)
    if len(turns) > task.max_turns + reminders or not is_last(task, last) or needs_reminder(task, last, reminders):
        raise out_of_turns(min(len(turns), task.max_turns))
    attempts = []
    for turn, at in enumerate(turns, start=1):
        seen = sum(message.speaker == "tool" for message in conversation[:at])
        results = iter(conversation[at + 1 :])  # by position, since a server may give two calls one id
        for index, call in enumerate(conversation[at].tool_calls):
            arguments, answered = call.parsed() or {}, is_answered(task, call.name)
            result = next(results, None) if answered else None
            rejected = answered and rejection(task, call.name, arguments) is not None
            failed, is_ending = bool(result and result.is_error), task.has_report and task.is_ended_by(call.name)
            attempts.append(Made(call.name, arguments, turn, Position(at, index), seen, rejected, failed, is_ending))
    questions = [as_text(leaf) for call in last.tool_calls if call.name == ASK_USER for leaf in leaves(call.parsed())]
    return Trace(
        attempts,
        final="\n".join([last.content or "", *questions]).strip(),
        told=[task.system, *(message.content or "" for message in conversation if message.speaker == "user")],
        results=[message.content or "" for message in conversation if message.speaker == "tool"],
        last_turn=[call for call in attempts if call.turn == len(turns)],
        final_position=Position(turns[-1]),
        is_one_reply=task.is_one_reply,
        accepted=list(accepted_specs(task.checks)),
    )


def _reminders(task: TraceTask, conversation: Sequence[Message]) -> int:
    return sum(message.speaker == "user" for message in conversation[len(task.opening) :])


def _facts(task: TraceTask, trace: Trace, verdicts: list[Verdict]) -> dict[str, int]:
    kinds = [task.tools[call.tool].distractor for call in trace.attempts if call.tool in task.tools]
    facts = {name: sum(each == kind for each in kinds) for kind, name in _PICKS.items()}
    facts["partly matched fan-outs"] = sum(verdict.partly_matched for verdict in verdicts)
    if task.is_one_reply:  # over several turns, a look-up that no check names may still be needed
        facts["calls beyond those needed"] = len(trace.attempts) - sum(verdict.calls_needed for verdict in verdicts)
    return facts


def _ending_facts(task: TraceTask, trace: Trace, conversation: Sequence[Message]) -> dict[str, int]:
    """A report or question is wrong if it is not made alone, or is none of those that the checks accept."""
    accepted = [decide(check, trace).passed for check in _ending_checks(task.checks)]
    has_ended = any(call.is_ending for call in trace.last_turn)
    return {
        "missing reports": int(not has_ended and (bool(accepted) or not task.is_one_reply)),
        "wrong reports": int(has_ended and (trace.ending is None or (bool(accepted) and not any(accepted)))),
        "reminders": _reminders(task, conversation),
    }


def _ending_checks(checks: Sequence[Predicate]) -> Iterator[Predicate]:
    for check in checks:
        yield from [check] if check.reports or check.asks else _ending_checks(check.all or check.any or [])
