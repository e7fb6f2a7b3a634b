"""Attempting tasks from only what the agent sees, to find those whose fair answer fails.

python -m tests.trace.blind list SUITE            an opaque name for each task, since ids can give the trap away
python -m tests.trace.blind show SUITE ATTEMPTS   what each attempt sees next
python -m tests.trace.blind grade SUITE ATTEMPTS  verdicts, with the real ids

ATTEMPTS is a JSON file like {"3fa2c1d0": [TURN, ...]}, and an empty list shows the opening and the tools.
A turn is "text", {"TOOL": {"ARGUMENT": value}}, or a list of those made together.
"""

import argparse
import asyncio
import json
import sys
from pathlib import Path

from rig.schema.episode import EpisodeOver, Outcome
from rig.schema.errors import BadInput, RigError
from rig.schema.record import digest
from rig.suites.trace.documents import parse, reading
from rig.suites.trace.examples import play_agent, play_turns
from rig.suites.trace.language import Turn
from rig.suites.trace.loading import load


async def next_request(task, turns):
    """None once the episode is over."""
    left, waiting = list(turns), []

    def agent(request):
        if left:
            return left.pop(0)
        waiting.append(request)
        raise EpisodeOver(Outcome.INTERRUPTED, "")

    await play_agent(task, agent)
    return waiting[0] if waiting else None


async def show(attempts):
    shown_tools, over = {}, 0
    for name, task, turns in attempts:
        if not (request := await next_request(task, turns)):
            over += 1
            continue
        print(f"=== {name}, turn {len(turns) + 1}")
        for tool in [] if turns else request.tools or []:
            text = json.dumps(tool["function"], ensure_ascii=False)
            first = shown_tools.setdefault(text, name)
            print("tool:", text if first == name else f"{tool['function']['name']}, as in {first}")
        replies = [at for at, message in enumerate(request.messages) if message["role"] == "assistant"]
        for message in request.messages[replies[-1] if turns else 0 :]:
            calls = [
                f"-> {call['function']['name']} {call['function']['arguments']}"
                for call in message.get("tool_calls", [])
            ]
            print(f"[{message['role']}]", *filter(None, [message["content"], *calls]))
    print(f"{over} of {len(attempts)} attempts are over.")


async def grade(attempts):
    for name, task, turns in attempts:
        played = await play_turns(task, turns)
        verdict = {True: "passed", False: "FAILED", None: "NOT GRADED"}[played.passed]
        print(f"{verdict} {name} ({task.id})" + ("" if played.passed else f": {played.reason}"))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["list", "show", "grade"])
    parser.add_argument("suite")
    parser.add_argument("attempts", type=Path, nargs="?", default=Path("attempts.json"))
    given = parser.parse_args(arguments)
    tasks = {digest(task.id)[:8]: task for task in load(given.suite).tasks.values()}
    if given.action == "list":
        print(*sorted(tasks), sep="\n")
        return
    with reading(given.attempts) as document:
        written = parse(dict[str, list[Turn]], document)
    if unknown := written.keys() - tasks.keys():
        raise BadInput(f"There is no task '{min(unknown)}'. Use the names from `list`.")
    attempts = [(name, tasks[name], turns) for name, turns in written.items()]
    asyncio.run((show if given.action == "show" else grade)(attempts))


if __name__ == "__main__":
    try:
        main()
    except RigError as error:
        sys.exit(f"error: {error}")
