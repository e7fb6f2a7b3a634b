"""Conversations and runs in memory, for tests of why an episode failed."""

import json

from rig.schema.chat import Message, ToolCall
from rig.schema.episode import Episode, Grade, Outcome, Task
from rig.schema.run import Run
from tests.support.runs import manifest


def tool_call(name, id="", **arguments):
    return ToolCall(id=id, name=name, arguments=json.dumps(arguments))


def act(name, speaker="agent", result="ok", **arguments):
    content = result if isinstance(result, str) else json.dumps(result)
    call = Message(speaker=speaker, tool_calls=[tool_call(name, **arguments)])
    return [call, Message(speaker="tool", content=content, is_error=content.startswith("Error"))]


def says(speaker, text):
    return [Message(speaker=speaker, content=text)]


def failed(steps, checks=(), solution=(), writes=None, suite="tau2", outcome="failed", detail=""):
    """A run, and its one episode."""
    described = manifest()
    benchmark = described.pins.benchmark.model_copy(update={"suite": suite, "writes": writes})
    described = described.model_copy(update={"pins": described.pins.model_copy(update={"benchmark": benchmark})})
    grade = Grade(reward=outcome == "passed", checks=checks) if Outcome(outcome).is_graded else None
    run = Run("a", described, tasks={"t": Task(id="t", solution=solution)})
    return run, Episode("t", 0, Outcome(outcome), detail, grade, steps=tuple(steps))
