"""A problem that is ready to play: a task with its defaults applied and its variables drawn."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from rig.schema.chat import Message, ToolCall
from rig.schema.record import Json, digest
from rig.suites.trace import endings
from rig.suites.trace.documents import Flaw, Place, with_sorted_keys
from rig.suites.trace.language import Examples, Line, Rule, Turn
from rig.suites.trace.predicates import Predicate
from rig.suites.trace.tools import ASK_USER, Tool
from rig.suites.trace.values import as_text, as_written

MAX_MESSAGES = 500


@dataclass(frozen=True)
class TraceTask:
    id: str
    system: str
    opening: list[Message]
    tools: dict[str, Tool]
    max_turns: int
    checks: list[Predicate]
    groups: dict[str, str]
    mocks: dict[str, list[Rule]] = field(default_factory=dict)
    must_pass: Examples = field(default_factory=dict)
    must_fail: Examples = field(default_factory=dict)
    drawn: Json = field(default_factory=dict)  # the values of its variables, without the long ones

    @property
    def is_one_reply(self) -> bool:
        return self.max_turns == 1

    @property
    def has_report(self) -> bool:
        return isinstance(self.tools.get(endings.REPORT), endings.EndingTool)

    def is_ended_by(self, tool: str) -> bool:
        return (tool == ASK_USER and tool in self.tools) or (tool == endings.REPORT and self.has_report)

    def setting(self) -> list[object]:
        """What is the same in every draw."""
        ending = [endings.VERSION, endings.reminder(ASK_USER in self.tools)] if self.has_report else []
        return [self.id, [tool.fingerprint for tool in self.tools.values()], self.max_turns, self.groups, ending]

    def fingerprint(self) -> str:
        """Its parts are those of the first release, and later ones count only in a task that uses them."""
        opening = [message.model_dump(exclude_defaults=True) for message in self.opening]
        tools = [tool.fingerprint for tool in self.tools.values()]
        mocks = {tool: [as_written(rule) for rule in rules] for tool, rules in self.mocks.items()}
        checks = [as_written(check) for check in self.checks]
        replies = [[rule.result, rule.error] for tool in sorted(self.mocks) for rule in self.mocks[tool]]
        later: list[object] = [self.setting()] if self.has_report else []
        later += [] if (text := json.dumps(replies)) == json.dumps(with_sorted_keys(replies)) else [text]
        return digest([self.id, self.system, opening, tools, self.max_turns, mocks, checks, self.groups, *later])


def agent_message(turn: Turn, position: int) -> Message:
    """`position` is the message's in its conversation, and keeps the ids of its calls apart from others."""
    parts = turn if isinstance(turn, list) else [turn]
    calls = [call for part in parts if isinstance(part, dict) for call in part.items()]
    return Message(
        speaker="agent",
        content="\n".join(part for part in parts if isinstance(part, str)) or None,
        tool_calls=tuple(
            ToolCall(id=call_id(position, index), name=name, arguments=json.dumps(arguments, ensure_ascii=False))
            for index, (name, arguments) in enumerate(calls)
        ),
    )


def call_id(position: int, index: int) -> str:
    """Nine letters and digits, which the strictest chat templates demand."""
    return f"c{position:04}n{index:03}"


def opening_of(lines: Sequence[Line | None], earlier: Sequence[Message], place: Place) -> list[Message]:
    """Refuses a history that a server would refuse. None holds the place of a system message."""
    messages, waiting = list(earlier), list[ToolCall]()
    for index, line in enumerate(lines):
        if line is None:
            continue
        if line.tool is not None and not waiting:
            raise Flaw((*place, index), "this tool result answers no call. Put the agent's call before it.")
        if line.tool is None and waiting:
            raise Flaw((*place, index), f"the call of {waiting[0].name} has no result. Add one before this message.")
        if line.agent is not None:
            messages.append(agent_message(line.agent, len(messages)))
            waiting = list(messages[-1].tool_calls)
        elif line.user is not None:
            messages.append(Message(speaker="user", content=line.user))
        else:
            messages.append(Message(speaker="tool", content=as_text(line.tool), answers=waiting.pop(0).id))
        if len(messages) > MAX_MESSAGES:
            raise Flaw(place, f"there are more than the limit of {MAX_MESSAGES} messages. Shorten the history.")
    if waiting or not messages or messages[-1].speaker == "agent":
        raise Flaw(place, "the agent speaks next, so end with a user's message, or with a result for every call.")
    return messages
