"""A request as text, for someone who wants to see what the agent sees."""

import json
from collections.abc import Iterator, Sequence

from rig.schema.record import Json


def problem_lines(problem: Json) -> Iterator[str]:
    for tool in problem["tools"] or []:
        yield f"[offered] {json.dumps(tool['function'], ensure_ascii=False)}"
    yield from message_lines(problem["messages"])


def message_lines(messages: Sequence[Json]) -> Iterator[str]:
    for message in messages:
        calls = [
            f"-> {each['function']['name']} {each['function']['arguments']}" for each in message.get("tool_calls", [])
        ]
        yield " ".join([f"[{message['role']}]", *filter(None, [message["content"], *calls])])
