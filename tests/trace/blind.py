"""Attempting tasks from only what the agent sees, to find those whose fair answer fails.

python -m tests.trace.blind start STATE SUITE --seed N   shows each opening, under an opaque name
python -m tests.trace.blind reply STATE REPLIES          adds a turn to some attempts, and shows what they see next
python -m tests.trace.blind grade STATE                  explains each failure, with the real id

STATE is a file that keeps the attempts. REPLIES is a JSON file like {"3fa2c1d0": TURN, ...}.
A turn is "text", {"TOOL": {"ARGUMENT": value}}, or a list of those made together.
Of a trap and its twin, one is shown, since each would give the other away. --other shows the other.
"""

import argparse
import asyncio
import json
import sys
from pathlib import Path

from rig.schema.errors import BadInput, RigError
from rig.schema.record import digest
from rig.suites.trace.documents import parse, reading
from rig.suites.trace.examples import play_turns
from rig.suites.trace.language import Turn
from rig.suites.trace.loading import load
from rig.suites.trace.viewing import message_lines


def chosen(state):
    """By opaque name, in an order that says nothing."""
    templates = load(state["suite"]).tasks
    twins = {template.twin_of: template for template in templates.values() if template.twin_of}
    named = {}
    for template in templates.values():
        if not template.twin_of:
            name = digest([state["seed"], template.id])
            is_twin = template.id in twins and int(name[-1], 16) % 2 != state["other"]
            named[name[:8]] = twins[template.id] if is_twin else template
    part, parts = state["part"]
    return {name: named[name] for name in sorted(named)[part - 1 :: parts]}


def played(state, tasks, name):
    return asyncio.run(play_turns(tasks[name].draw(state["seed"]), state["turns"].get(name, [])))


def show(state, tasks, names):
    first_with = {}
    for name in names:
        if not (attempt := played(state, tasks, name)).is_waiting:
            continue
        request, turns = attempt.last_request, state["turns"].get(name, [])
        print(f"=== {name}, turn {len(turns) + 1}")
        if turns:
            last = max(at for at, message in enumerate(request.messages) if message["role"] == "assistant")
            print(*message_lines(request.messages[last:]), sep="\n")
            continue
        tools = {
            json.dumps(each["function"], ensure_ascii=False): each["function"]["name"] for each in request.tools or []
        }
        if (first := first_with.setdefault(tuple(tools), name)) != name:
            print(f"[offered] as in {first}")
        else:
            for text, tool in tools.items():
                print(
                    "[offered]",
                    text if first_with.setdefault(text, name) == name else f"{tool}, as in {first_with[text]}",
                )
        for line in message_lines(request.messages):
            is_repeat = line.startswith("[system]") and first_with.setdefault(line, name) != name
            print(f"[system] as in {first_with[line]}" if is_repeat else line)
    waiting = [name for name in tasks if played(state, tasks, name).is_waiting]
    print(f"{len(waiting)} of {len(tasks)} attempts wait for a reply.", *waiting)


def grade(state, tasks):
    attempts = {name: played(state, tasks, name) for name in tasks}
    for name, attempt in attempts.items():
        if not attempt.passed:
            print(f"{'NOT GRADED' if attempt.passed is None else 'FAILED'} {name} ({tasks[name].id}): {attempt.reason}")
    print(f"{sum(bool(attempt.passed) for attempt in attempts.values())} of {len(attempts)} passed.")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["start", "reply", "grade"])
    parser.add_argument("state", type=Path)
    parser.add_argument("source", nargs="?", default="", metavar="SUITE|REPLIES")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--other", action="store_true")
    parser.add_argument("--part", type=int, nargs=2, default=[1, 1], metavar=("K", "N"), help="the kth of n shares")
    given = parser.parse_args(arguments)
    if given.action == "start":
        state = {"suite": given.source, "seed": given.seed, "other": given.other, "part": given.part, "turns": {}}
    else:
        with reading(given.state) as document:
            state = document
    names = tasks = chosen(state)
    if given.action == "grade":
        grade(state, tasks)
        return
    if given.action == "reply":
        with reading(Path(given.source)) as document:
            names = parse(dict[str, Turn], document)
        for name, turn in names.items():
            if name not in tasks or not played(state, tasks, name).is_waiting:
                raise BadInput(f"No attempt '{name}' waits for a reply. Remove it; nothing was added.")
            state["turns"].setdefault(name, []).append(turn)
    given.state.write_text(json.dumps(state))
    show(state, tasks, names)


if __name__ == "__main__":
    try:
        main()
    except RigError as error:
        sys.exit(f"error: {error}")
