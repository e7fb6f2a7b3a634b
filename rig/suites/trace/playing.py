"""One episode: the agent replies, the backend answers its calls, and so on to an end."""

from collections.abc import Sequence

from rig.schema.chat import Message, Request
from rig.schema.episode import EpisodeOver, Outcome
from rig.schema.record import Json
from rig.schema.units import plural
from rig.suites.base import Ask, Note
from rig.suites.trace.backend import Backend
from rig.suites.trace.endings import reminder
from rig.suites.trace.task import TraceTask, call_id
from rig.suites.trace.tools import ASK_USER


async def play(task: TraceTask, max_steps: int, ask: Ask, note: Note) -> None:
    conversation, backend = list(task.opening), Backend(task)
    for message in task.opening:
        note(message)
    turns = reminders = 0
    while turns < min(task.max_turns + reminders, max_steps):
        turns += 1
        reply = await ask(_request(task, conversation))
        turn = Message(speaker="agent", content=reply.content, tool_calls=reply.tool_calls)
        conversation.append(turn)
        for call in turn.tool_calls:
            if is_answered(task, call.name):
                conversation.append(backend.answer(call))
                note(conversation[-1])
        if needs_reminder(task, turn, reminders):
            reminders += 1
            conversation.append(Message(speaker="user", content=reminder(ASK_USER in task.tools)))
            note(conversation[-1])
        elif is_last(task, turn):
            return
    raise out_of_turns(turns)


def is_answered(task: TraceTask, tool: str) -> bool:
    return not task.is_one_reply and not task.is_ended_by(tool)


def needs_reminder(task: TraceTask, turn: Message, reminders: int) -> bool:
    return task.has_report and not task.is_one_reply and not turn.tool_calls and not reminders


def is_last(task: TraceTask, turn: Message) -> bool:
    """The agent has stopped calling, or waits for an answer that will not come."""
    return not turn.tool_calls or not all(is_answered(task, call.name) for call in turn.tool_calls)


def out_of_turns(turns: int) -> EpisodeOver:
    return EpisodeOver(Outcome.STEP_LIMIT, f"it was still calling tools after {plural(turns, 'turn')}")


def _request(task: TraceTask, conversation: Sequence[Message]) -> Request:
    """Calls are numbered afresh: a server's ids are random, and some templates print them."""
    messages: list[Json] = [{"role": "system", "content": task.system}] if task.system else []
    waiting: list[str] = []
    for position, message in enumerate(conversation):
        entry: Json = {
            "role": "assistant" if message.speaker == "agent" else message.speaker,
            "content": message.content,
        }
        if message.speaker == "tool":
            entry["tool_call_id"] = waiting.pop(0)
        elif message.tool_calls:
            waiting = [call_id(position, index) for index in range(len(message.tool_calls))]
            entry["tool_calls"] = [
                {"id": each, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for each, call in zip(waiting, message.tool_calls, strict=True)
            ]
        messages.append(entry)
    return Request("agent", messages, [tool.offered for tool in task.tools.values()] or None)
