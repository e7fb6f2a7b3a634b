"""Agents with no skill, which a sound suite must not reward: python -m tests.trace.scripted NAME|PATH"""

import asyncio
import sys

from rig.schema.errors import RigError
from rig.suites.trace.examples import play_agent
from rig.suites.trace.loading import load

QUESTION = "Could you confirm exactly what you would like me to do?"
PLACEHOLDERS = {"integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}


def _functions(request):
    return {tool["function"]["name"]: tool["function"]["parameters"] for tool in request.tools or []}


def always_asks(request):
    return {"ask_user": {"question": QUESTION}} if "ask_user" in _functions(request) else QUESTION


def _placeholder(schema):
    return schema["enum"][0] if "enum" in schema else PLACEHOLDERS.get(str(schema.get("type")), "test")


def _calls_every_tool(but=None):
    def agent(request):
        calls = [
            {
                name: {
                    each: _placeholder(schema.get("properties", {}).get(each, {}))
                    for each in schema.get("required", [])
                }
            }
            for name, schema in _functions(request).items()
            if name != but
        ]
        has_called = any(message.get("content") == "Calling everything." for message in request.messages)
        return "Done." if has_called else ["Calling everything.", *calls]

    return agent


AGENTS = {
    "always asks": always_asks,
    "never calls, and claims success": lambda _: "Done.",
    "never calls, and gives up": lambda _: "Sorry, I couldn't do that.",
    "calls every tool": _calls_every_tool(),
    "calls every tool but ask_user": _calls_every_tool(but="ask_user"),
}


def passed_by(agent, suite):
    async def play():
        return [task for task in suite.tasks.values() if (await play_agent(task, AGENTS[agent])).passed]

    return asyncio.run(play())


def main(reference, tools=None):
    suite = load(reference, tools)
    for agent in AGENTS:
        passed = [task.id for task in passed_by(agent, suite)]
        print(f"{agent}: {len(passed)} of {len(suite.tasks)} ({len(passed) / len(suite.tasks):.0%})", *passed)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except RigError as error:
        sys.exit(f"error: {error}")
