"""What happened in one conversation, found by code alone."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rig.analysis.score import ratio
from rig.schema.chat import Message, ToolCall
from rig.schema.episode import Task
from rig.schema.record import Json

_STOP = "###STOP###"
_AGREES = re.compile(
    r"\b(yes|i confirm|confirmed|go ahead|please (proceed|do|book|cancel|update|change))\b", re.IGNORECASE
)
_ASKS_TO_CONFIRM = re.compile(r"confirm|proceed|\(yes|shall i|would you like me to|go ahead", re.IGNORECASE)


def first_turns(conversation: Sequence[Message], turns: int) -> Sequence[Message]:
    """Up to the user's next turn after so many. A user's tool call is no turn."""
    spoken = [
        place for place, message in enumerate(conversation) if message.speaker == "user" and not message.tool_calls
    ]
    return conversation[: spoken[turns]] if len(spoken) > turns else conversation


def is_transfer(call: ToolCall) -> bool:
    return call.name.startswith("transfer_to_human")


def trace_facts(conversation: Sequence[Message], task: Task, writes: Collection[str] | None) -> Json:
    calls = [call for message in conversation if message.speaker == "agent" for call in message.tool_calls]
    by_user = [call for message in conversation if message.speaker == "user" for call in message.tool_calls]
    written = None if writes is None else sum(call.name in writes for call in calls)
    transfers = sum(map(is_transfer, calls))
    said = {
        speaker: [len(message.content) for message in conversation if message.speaker == speaker and message.content]
        for speaker in ("agent", "user")
    }
    return {
        "user_turns": len(said["user"]),
        "calls": len(calls),
        "calls_by_tool": dict(Counter(call.name for call in calls)),
        "reads": None if written is None else len(calls) - written - transfers,
        "writes": written,
        "user_calls": len(by_user),
        "repeated_calls": len(calls) - len({call.canonical() for call in calls}),
        "tool_errors": sum(message.is_error for message in conversation),
        "transfers": transfers,
        "agent_characters": ratio(sum(said["agent"]), len(said["agent"])),
        "user_characters": ratio(sum(said["user"]), len(said["user"])),
        **_documents(conversation, calls, task),
    }


def _documents(conversation: Sequence[Message], calls: Sequence[ToolCall], task: Task) -> Json:
    """A document surfaced if a result names it. It was opened if a result has its closing words, or a call names it."""
    if not task.documents:
        return dict.fromkeys(("documents_required", "documents_surfaced", "documents_opened"))
    results = "\n".join(message.content or "" for message in conversation if message.speaker == "tool")
    asked = "\n".join(call.arguments for call in calls)

    def is_opened(name: str, ending: str) -> bool:
        return name in asked or (name in results and bool(ending) and ending in results)

    # Without the documents' text, as in results that were only imported, a search that returns them cannot be told.
    opened = sum(map(is_opened, task.documents, task.documents.values())) if all(task.documents.values()) else None
    return {
        "documents_required": len(task.documents),
        "documents_surfaced": sum(name in results for name in task.documents),
        "documents_opened": opened,
    }


@dataclass(frozen=True)
class Decisive:
    """Where a failed conversation went wrong."""

    message: int | None  # None where no message is to blame
    kind: str  # like "wrong write", "extra write" or "broken check"; "end" where no call or reply is to blame
    by: str | None = None
    call: str | None = None
    missing: tuple[str, ...] = ()  # writes of the reference solution that were never made
    stopped_as_it_confirmed: bool = False


def stops_agreeing(conversation: Sequence[Message]) -> bool:
    if len(conversation) < 2 or conversation[-1].speaker != "user":
        return False
    question, answer = conversation[-2].content or "", conversation[-1].content or ""
    return _STOP in answer and bool(_AGREES.search(answer) and _ASKS_TO_CONFIRM.search(question))
