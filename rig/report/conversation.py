"""An episode's conversation and why it failed, as text."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from textwrap import indent

from pydantic_core import to_jsonable_python

from rig.analysis.failures import CallPair, Failure, explain
from rig.report import text
from rig.schema.chat import Call, Message, Reply, ToolCall
from rig.schema.episode import Episode, as_message
from rig.schema.record import Json
from rig.schema.run import Run

_DECISIVE = "<- decisive"


def conversation_lines(run: Run, episode: Episode) -> Iterator[str]:
    failure, scenario = explain(run, episode), run.tasks[episode.task].scenario
    yield f"Task {episode.task}, trial {episode.trial}: {episode.outcome}"
    if failure:
        yield from _failure_lines(failure)
    if scenario:
        yield from ("", "The customer's scenario:", _indented(scenario.strip()))
    yield from _step_lines(episode, failure)
    yield ""
    for check in episode.grade.checks if episode.grade else ():
        yield f"passed: {check.name}. {check.detail}".rstrip() if check.passed else f"FAILED: {check.name}."


def _indented(part: str, depth: int = 2) -> str:
    """So that no reply can pass for a speaker's heading."""
    return indent(part, " " * depth, lambda _: True)


def _failure_lines(failure: Failure) -> Iterator[str]:
    yield f"Why: {failure.reason}" + ("" if failure.message is None else f" See message {failure.message + 1}.")
    yield from (_indented(f"- {problem}") for problem in failure.problems if problem != failure.reason)
    if failure.calls:
        yield from ("", "Reference calls, and the calls made:")
    for pair in failure.calls:
        yield from _pair_lines(pair)


def _pair_lines(pair: CallPair) -> Iterator[str]:
    call = pair.made or pair.reference
    assert call
    notes = ["a write"] * bool(pair.is_write) + ["by the customer"] * (pair.by == "user")
    notes += [] if pair.message is None else [f"message {pair.message + 1}"]
    yield _indented(f"{pair.status:<8} {call.canonical()}" + (f"  [{', '.join(notes)}]" if notes else ""))
    for name in pair.differing:
        for label, each in (("reference", pair.reference), ("made", pair.made)):
            yield _indented(f"{name}, {label + ':':<10} {_argument(each, name)}", 11)


def _argument(call: ToolCall | None, name: str) -> str:
    arguments = (call and call.parsed()) or {}
    return json.dumps(arguments[name], ensure_ascii=False, sort_keys=True) if name in arguments else "left out"


def _step_lines(episode: Episode, failure: Failure | None) -> Iterator[str]:
    """A judge's call or a failed one is no message, and has no number."""
    count = 0
    for step in episode.steps:
        is_message = as_message(step) is not None
        marked = failure if failure and is_message and failure.message == count else None
        count += is_message
        yield ""
        yield (f"{count}. " if is_message else "") + f"[{step_label(step)}]" + (f"  {_DECISIVE}" if marked else "")
        yield from map(
            _indented, _parts(step.reply if isinstance(step, Call) else step, marked.call if marked else None)
        )
        if isinstance(step, Call) and step.fault:
            yield _indented(f"({step.fault.kind}) {step.fault.detail}")


def step_label(step: Message | Call) -> str:
    if isinstance(step, Message):
        # The model's own replies are calls. Its greeting, and a task's earlier turns, are written for it.
        return "tool error" if step.is_error else "agent, scripted" if step.speaker == "agent" else step.speaker
    meter = step.meter
    costs = [f"{meter.completion_tokens:,} tokens"] if meter.completion_tokens is not None else []
    costs += [text.duration(meter.seconds)] if meter.seconds is not None else []
    return ", ".join([step.role, *costs, *(["cut off"] if step.reply.is_truncated else [])])


def _parts(said: Message | Reply, decisive_call: int | None) -> Iterator[str]:
    if said.reasoning:
        yield f"(thinking) {said.reasoning.strip()}"
    if said.content:
        yield said.content.strip()
    for at, call in enumerate(said.tool_calls):
        is_marked = at == decisive_call and len(said.tool_calls) > 1
        yield f"-> {call.name}({call.arguments})" + (f"  {_DECISIVE}" if is_marked else "")


def conversation_document(run: Run, episode: Episode) -> Json:
    failure = explain(run, episode)
    return {
        "task": episode.task,
        "trial": episode.trial,
        "outcome": episode.outcome.value,
        "detail": episode.detail or None,
        "failure": failure and to_jsonable_python(asdict(failure)),
        "scenario": run.tasks[episode.task].scenario,
        "drawn": episode.drawn or None,
        "grade": episode.grade and episode.grade.model_dump(mode="json"),
        "messages": [message.model_dump(mode="json") for message in episode.conversation()],
        "calls": [step.model_dump(mode="json") for step in episode.steps if isinstance(step, Call)],
    }
