"""From a stored conversation to a grade."""

import json
from collections.abc import Sequence

from rig.schema.chat import Message
from rig.schema.episode import Check, EpisodeOver, Grade, Outcome
from rig.suites.trace.backend import rejection
from rig.suites.trace.calls import Made, Trace
from rig.suites.trace.playing import is_answered, is_last, out_of_turns
from rig.suites.trace.task import TraceTask
from rig.suites.trace.tools import ASK_USER
from rig.suites.trace.values import as_text, leaves
from rig.suites.trace.verdicts import Verdict, decide

VERSION = 1  # part of the series: raise it with any change to how a task is played or graded
_PICKS = {"irrelevant": "irrelevant distractor picks", "near_miss": "near-miss distractor picks"}


def grade(task: TraceTask, conversation: Sequence[Message]) -> Grade:
    trace = _trace(task, conversation)
    verdicts = [decide(check, trace) for check in task.checks]
    return Grade(
        reward=float(all(verdict.passed for verdict in verdicts)),
        checks=tuple(Check(name=each.wanted, passed=each.passed, detail=each.detail) for each in verdicts),
        facts=_facts(task, trace, verdicts),
    )


def _trace(task: TraceTask, conversation: Sequence[Message]) -> Trace:
    start = len(task.opening)
    turns = [at for at in range(start, len(conversation)) if conversation[at].speaker == "agent"]
    if list(conversation[:start]) != task.opening or not turns:
        raise EpisodeOver(Outcome.GRADER_ERROR, "the conversation is no reply to this task's messages; play it again")
    last = conversation[turns[-1]]
    if len(turns) > task.max_turns or not is_last(task, last):
        raise out_of_turns(min(len(turns), task.max_turns))
    attempts = []
    for turn, at in enumerate(turns, start=1):
        seen = sum(message.speaker == "tool" for message in conversation[:at])
        results = iter(conversation[at + 1 :])  # by position, since a server may give two calls one id
        for call in conversation[at].tool_calls:
            arguments, answered = call.parsed() or {}, is_answered(task, call.name)
            result = next(results, None) if answered else None
            rejected = answered and rejection(task, call.name, arguments) is not None
            attempts.append(Made(call.name, arguments, turn, seen, rejected, bool(result and result.is_error)))
    questions = [as_text(leaf) for call in last.tool_calls if call.name == ASK_USER for leaf in leaves(call.parsed())]
    return Trace(
        attempts,
        final="\n".join([last.content or "", *questions]).strip(),
        told=[task.system, *(message.content or "" for message in conversation if message.speaker == "user")],
        results=[_unescaped(message.content or "") for message in conversation if message.speaker == "tool"],
    )


def _unescaped(result: str) -> str:
    """A JSON result's own text, and its values as the agent would copy them."""
    try:
        return "\n".join([result, *map(as_text, leaves(json.loads(result)))])
    except (ValueError, RecursionError):
        return result


def _facts(task: TraceTask, trace: Trace, verdicts: list[Verdict]) -> dict[str, int]:
    kinds = [task.tools[call.tool].distractor for call in trace.attempts if call.tool in task.tools]
    facts = {name: sum(each == kind for each in kinds) for kind, name in _PICKS.items()}
    facts["partly matched fan-outs"] = sum(verdict.partly_matched for verdict in verdicts)
    if task.is_one_reply:  # over several turns, a look-up that no check names may still be needed
        facts["calls beyond those needed"] = len(trace.attempts) - sum(verdict.calls_needed for verdict in verdicts)
    return {name: count for name, count in facts.items() if count > 0}
