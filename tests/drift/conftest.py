import json
from contextlib import closing

import pytest

from tests.support.model_server import Says
from tests.support.user import User


@pytest.fixture(scope="session")
def turns(tmp_path_factory):
    """`--from` a run of 20 conversations that cost little to read."""
    tool = {"type": "function", "function": {"name": "get_user_details", "parameters": {"type": "object"}}}
    asked = ([{"role": "user", "content": f"Who is user {n}? " * (15 + n)}] for n in range(20))
    tasks = [
        {"task_id": f"t{n}", "messages": each, "expected": {"tool": "get_user_details"}} for n, each in enumerate(asked)
    ]
    with closing(User(tmp_path_factory.mktemp("turns"))) as rig:
        files = rig.write("tasks.json", json.dumps({"tasks": tasks})), rig.write("tools.json", json.dumps([tool]))
        rig.serve(lambda _: Says(calls=[("get_user_details", {})]))
        played = rig(
            "run", "--profile", "model", "--suite", files[0], "--tools", files[1], "--no-preflight", "--out", "a"
        )
    assert played.status == 0, played.err
    return "--from", rig.folder / "a"
