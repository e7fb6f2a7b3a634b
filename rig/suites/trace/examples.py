"""Playing scripted turns through the real backend and grader."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rig.schema.chat import Message, Reply, Request
from rig.schema.episode import EpisodeOver, Outcome
from rig.schema.record import Json
from rig.schema.units import plural
from rig.suites.trace.grading import grade
from rig.suites.trace.language import Turn
from rig.suites.trace.loading import TaskSet
from rig.suites.trace.playing import play
from rig.suites.trace.task import TraceTask, agent_message

Agent = Callable[[Request], Turn]


@dataclass(frozen=True)
class Played:
    passed: bool | None  # None when the script or the grader is at fault
    reason: str


async def play_agent(task: TraceTask, agent: Agent) -> Played:
    conversation: list[Message] = []

    async def ask(request: Request) -> Reply:
        conversation.append(turn := agent_message(agent(request), len(conversation)))
        return Reply(content=turn.content, tool_calls=turn.tool_calls)

    try:
        await play(task, task.max_turns, ask, conversation.append)
        result = grade(task, conversation)
    except EpisodeOver as over:
        return Played(False if over.outcome is Outcome.STEP_LIMIT else None, f"{over.detail}.")
    failed = [f"Wanted: {check.name}. {check.detail}" for check in result.checks if not check.passed]
    return Played(not failed, " ".join(failed) or "Every check passed.")


async def play_turns(task: TraceTask, turns: Sequence[Turn]) -> Played:
    left = list(turns)

    def agent(_: Request) -> Turn:
        if not left:
            raise EpisodeOver(Outcome.INTERRUPTED, "it stops before the episode ends. Add the agent's closing message")
        return left.pop(0)

    played = await play_agent(task, agent)
    if left and played.passed is not None:
        advice = "Calls made together go in one inner list."
        return Played(None, f"the episode ends with {plural(len(left), 'turn')} unplayed. {advice}")
    return played


async def check_examples(suite: TaskSet) -> Json:
    problems, tasks = [], suite.tasks.values()
    for task in tasks:
        for kind, examples in (("must_pass", task.must_pass), ("must_fail", task.must_fail)):
            for label, turns in examples.items():
                played = await play_turns(task, turns)
                if played.passed != (kind == "must_pass"):
                    problems.append({"task": task.id, "field": f"{kind}.{label}", "reason": played.reason})
    return {
        "suite": suite.name,
        "source": suite.source,
        "tasks": len(tasks),
        "examples": sum(len(task.must_pass) + len(task.must_fail) for task in tasks),
        "without_must_pass": [task.id for task in tasks if not task.must_pass],
        "without_must_fail": [task.id for task in tasks if not task.must_fail],
        "problems": problems,
    }
