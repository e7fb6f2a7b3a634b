"""An episode as the page's script reads it."""

import json
from collections.abc import Iterator, Mapping, Sequence

from rig.analysis.failures import CallPair, explain
from rig.report import text
from rig.report.conversation import step_label
from rig.schema.chat import Call, ToolCall
from rig.schema.episode import Episode, as_message
from rig.schema.judging import Signal
from rig.schema.record import Json
from rig.schema.run import Run
from rig.schema.units import plural

Signals = Mapping[int, Sequence[Signal]]  # by a message's place in the conversation


def result_of(episode: Episode) -> str:
    """The three kinds of result that have a colour each."""
    return "passed" if episode.passed else "open" if episode.outcome.is_open else "failed"


def describe(run: Run, episode: Episode, signals: Signals) -> Json:
    """Messages are numbered from 1."""
    task, failure = run.tasks[episode.task], explain(run, episode)
    costs = [plural(episode.turns, "turn"), *([text.duration(episode.seconds)] if episode.seconds else [])]
    return {
        "task": episode.task,
        "trial": episode.trial,
        "groups": [f"{way}: {name}" for way, name in task.groups.items()],
        "outcome": episode.outcome.value,
        "result": result_of(episode),
        "scored": episode.outcome.is_scored,
        "cost": ", ".join(costs),
        "scenario": task.scenario,
        "failure": failure
        and {
            "reason": failure.reason,
            "message": _number(failure.message),
            "call": failure.call,
            "problems": failure.problems,
            "calls": [_pair(pair) for pair in failure.calls],
        },
        "steps": list(_steps(episode, signals)),
    }


def _number(place: int | None) -> int | None:
    return None if place is None else place + 1


def _steps(episode: Episode, signals: Signals) -> Iterator[Json]:
    count = 0
    for step in episode.steps:
        is_message, said = as_message(step) is not None, step.reply if isinstance(step, Call) else step
        count += is_message
        parts = {
            "number": count if is_message else None,
            "speaker": step.role if isinstance(step, Call) else step.speaker,
            "label": step_label(step),
            "content": said.content,
            "reasoning": said.reasoning,
            "calls": [call.canonical() for call in said.tool_calls],
            "fault": step.fault.detail if isinstance(step, Call) and step.fault else None,
            "signals": is_message and [_signal(each) for each in signals.get(count - 1, ())],
        }
        yield {name: part for name, part in parts.items() if part}


def _signal(signal: Signal) -> Json:
    return {"judge": signal.judge, "name": signal.name, "question": signal.question, "yes": signal.probability}


def _pair(pair: CallPair) -> Json:
    return {
        "status": pair.status,
        "write": pair.is_write,
        "by": pair.by,
        "message": _number(pair.message),
        "reference": pair.reference and _call(pair.reference, pair.made, pair.differing),
        "made": pair.made and _call(pair.made, pair.reference, pair.differing),
    }


def _call(call: ToolCall, other: ToolCall | None, differing: Sequence[str]) -> Json:
    """A line for each value, marked where the other call has another. In a list of flights, that may be one date."""
    given, theirs = call.parsed() or {}, (other and other.parsed()) or {}
    lines = [
        (path, value, name in differing and (path, value) not in set(_leaves(theirs.get(name), name)))
        for name in sorted({*given, *differing})
        for path, value in (_leaves(given[name], name) if name in given else [(name, "(not given)")])
    ]
    return {"name": call.name, "arguments": lines}


def _leaves(value: object, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for key in sorted(value):
            yield from _leaves(value[key], f"{path}.{key}")
    elif isinstance(value, list) and value:
        for place, each in enumerate(value):
            yield from _leaves(each, f"{path}[{place}]")
    else:
        yield path, json.dumps(value, ensure_ascii=False)
