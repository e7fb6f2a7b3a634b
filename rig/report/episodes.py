"""An episode as the page's script reads it."""

import json
from collections.abc import Iterator, Mapping, Sequence

from rig.analysis.failures import CallPair, explain
from rig.analysis.reasons.reference_calls import arguments_of
from rig.report import text
from rig.report.conversation import step_label
from rig.schema.chat import Call, ToolCall
from rig.schema.episode import Episode, as_message
from rig.schema.judging import Signal
from rig.schema.record import Json
from rig.schema.run import Run
from rig.schema.units import plural

Signals = Mapping[int, Sequence[Signal]]  # by a message's place in the conversation
_ABSENT = object()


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
            "calls": list(_pairs(failure.calls)),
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


def _pairs(pairs: Sequence[CallPair]) -> Iterator[Json]:
    """A loop may make one extra write a hundred times."""
    alike: dict[object, list[CallPair]] = {}
    for place, pair in enumerate(pairs):
        key = (pair.status, pair.by, pair.made.canonical()) if pair.made and not pair.reference else place
        alike.setdefault(key, []).append(pair)
    return (_pair(same[0]) | {"times": len(same)} for same in alike.values())


def _pair(pair: CallPair) -> Json:
    return {
        "status": pair.status,
        "write": pair.is_write,
        "by": pair.by,
        "message": _number(pair.message),
        "reference": pair.reference and _call(pair.reference, pair.made, pair.differing, is_made=False),
        "made": pair.made and _call(pair.made, pair.reference, pair.differing, is_made=True),
    }


def _call(call: ToolCall, other: ToolCall | None, differing: Sequence[str], is_made: bool) -> Json:
    """A line for each value, marked where the other call has another. In a list of flights, that may be one date."""

    def lines(path: str, value: object, theirs: object) -> Iterator[tuple[str, str, bool]]:
        if isinstance(value, dict) and value:
            # tau2 drops the fields that the reference lacks.
            known = (value if is_made else {}) | theirs if isinstance(theirs, dict) else {}
            for key in sorted(value):
                yield from lines(f"{path}.{key}", value[key], known.get(key, _ABSENT))
        elif isinstance(value, list) and value:
            for place, each in enumerate(_counterparts(value, theirs if isinstance(theirs, list) else [])):
                yield from lines(f"{path}[{place}]", value[place], each)
        else:
            yield path, json.dumps(value, ensure_ascii=False), value != theirs

    given, others = arguments_of(call), arguments_of(other) if other else {}
    arguments: list[tuple[str, str, bool]] = []
    for name in sorted({*given, *differing}):
        theirs = others.get(name, _ABSENT) if name in differing else given[name]
        arguments += lines(name, given[name], theirs) if name in given else [(name, "(not given)", True)]
    return {"name": call.name, "arguments": arguments}


def _counterparts(ours: list[object], theirs: list[object]) -> list[object]:
    """Plain values are found wherever they stand, unless only their order differs."""
    found = [each if ours[:at].count(each) < theirs.count(each) else _ABSENT for at, each in enumerate(ours)]
    if isinstance(ours[0], dict) or (len(ours) == len(theirs) and _ABSENT not in found):
        return [*theirs, *[_ABSENT] * len(ours)][: len(ours)]
    return found
