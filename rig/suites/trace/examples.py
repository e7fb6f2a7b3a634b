"""Playing scripted turns through the real backend and grader."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rig.schema.chat import Message, Reply, Request
from rig.schema.episode import EpisodeOver, Outcome
from rig.schema.units import plural
from rig.suites.trace.grading import grade
from rig.suites.trace.language import Turn
from rig.suites.trace.playing import play
from rig.suites.trace.scripted import AGENTS, Agent
from rig.suites.trace.task import TraceTask, agent_message


@dataclass(frozen=True)
class Played:
    passed: bool | None  # None when the script or the grader is at fault
    reason: str
    last_request: Request
    is_waiting: bool = False  # the script ran out before the episode ended


async def play_agent(task: TraceTask, agent: Agent) -> Played:
    conversation: list[Message] = []
    requests: list[Request] = []

    async def ask(request: Request) -> Reply:
        requests.append(request)
        conversation.append(turn := agent_message(agent(request), len(conversation)))
        return Reply(content=turn.content, tool_calls=turn.tool_calls)

    try:
        await play(task, task.max_turns + 1, ask, conversation.append)
        result = grade(task, conversation)
    except EpisodeOver as over:
        passed = False if over.outcome is Outcome.STEP_LIMIT else None
        return Played(passed, f"{over.detail}.", requests[-1], over.outcome is Outcome.INTERRUPTED)
    failed = [f"Wanted: {check.name}. {check.detail}" for check in result.checks if not check.passed]
    return Played(not failed, " ".join(failed) or "Every check passed.", requests[-1])


async def play_turns(task: TraceTask, turns: Sequence[Turn]) -> Played:
    left = list(turns)

    def agent(_: Request) -> Turn:
        if not left:
            ending = "a call of report" if task.has_report else "the agent's closing message"
            raise EpisodeOver(Outcome.INTERRUPTED, f"it stops before the episode ends. Add {ending}")
        return left.pop(0)

    played = await play_agent(task, agent)
    if left and played.passed is not None:
        advice = "Calls made together go in one inner list."
        reason = f"the episode ends with {plural(len(left), 'turn')} unplayed. {advice}"
        return replace(played, passed=None, reason=reason)
    return played


async def play_scripted(task: TraceTask) -> dict[str, bool | None]:
    """Whether each agent with no skill passes."""
    return {name: (await play_agent(task, agent(task))).passed for name, agent in AGENTS.items()}
