"""An episode's conversation, as text."""

from collections.abc import Iterator
from textwrap import indent

from rig.report import text
from rig.schema.chat import Call, Message, Reply
from rig.schema.episode import Episode
from rig.schema.record import Json


def conversation_lines(episode: Episode) -> Iterator[str]:
    yield f"Task {episode.task}, trial {episode.trial}: {episode.outcome}" + (
        f", as {episode.detail}" if episode.detail else ""
    )
    for step in episode.steps:
        yield ""
        yield f"[{step_label(step)}]"
        # Indented, so that no reply can pass for a speaker's heading.
        yield from (
            indent(part, "  ", lambda _: True) for part in _parts(step.reply if isinstance(step, Call) else step)
        )
        if isinstance(step, Call) and step.fault:
            yield indent(f"({step.fault.kind}) {step.fault.detail}", "  ")
    yield ""
    for check in episode.grade.checks if episode.grade else ():
        yield f"{'passed' if check.passed else 'FAILED'}: {check.name}. {check.detail}".rstrip()


def step_label(step: Message | Call) -> str:
    if isinstance(step, Message):
        return "tool error" if step.is_error else step.speaker
    meter = step.meter
    costs = [f"{meter.completion_tokens:,} tokens"] if meter.completion_tokens is not None else []
    costs += [text.duration(meter.seconds)] if meter.seconds is not None else []
    return ", ".join([step.role, *costs, *(["cut off"] if step.reply.is_truncated else [])])


def _parts(said: Message | Reply) -> Iterator[str]:
    if said.reasoning:
        yield f"(thinking) {said.reasoning.strip()}"
    if said.content:
        yield said.content.strip()
    for call in said.tool_calls:
        yield f"-> {call.name}({call.arguments})"


def conversation_document(episode: Episode) -> Json:
    return {
        "task": episode.task,
        "trial": episode.trial,
        "outcome": episode.outcome.value,
        "detail": episode.detail or None,
        "drawn": episode.drawn or None,
        "grade": episode.grade and episode.grade.model_dump(mode="json"),
        "messages": [message.model_dump(mode="json") for message in episode.conversation()],
        "calls": [step.model_dump(mode="json") for step in episode.steps if isinstance(step, Call)],
    }
