"""A small suite of a project's own, and a model that passes it."""

import json

from tests.support.model_server import Says

RUN = ("run", "--profile", "model", "--suite", "mine", "--no-preflight", "--out", "runs/a", "--json")


def write_suite(rig, answer="yes", folder="mine", tasks=("one", "two", "three")):
    tools = [{"name": name, "description": "Do it."} for name in ("yes", "no")]
    shared = {
        "tools": tools,
        "max_turns": 2,
        "mocks": {"yes": {"result": "ok"}},
        "checks": [{"calls": answer}, {"mentions": ["Done"]}],
    }
    written = [{"id": task, "messages": [{"user": f"Task {task}."}], **shared} for task in tasks]
    rig.write(f"{folder}/tasks.json", json.dumps({"tasks": written}))


def calls_yes(asked):
    return Says("Done.") if asked.messages[-1]["role"] == "tool" else Says(calls=[("yes", {})])
