"""Real conversations, played through `rig run`, get the rewards of tau2 v1.0.1."""

import os

import pytest

from rig.runner.order import choose_tasks
from rig.schema.episode import Task
from rig.schema.profile import RunOptions
from tests.support import recordings
from tests.tau2.upstream import UPSTREAM_ROWS, rows

pytestmark = pytest.mark.recordings
# Set it to an installed checkout of upstream to replay through that in place of the built-in pin.
TAU2 = os.environ.get("RIG_TEST_TAU2", "tau2-1.0.1")


def replay(rig, file, tasks, *args):
    order = [task.id for task in choose_tasks([Task(id=task) for task in tasks], RunOptions())]
    rig.serve(recordings.Replay(file, order))
    options = ("--domain", recordings.domain(file), "--tasks", ",".join(tasks), "--tau2", TAU2)
    return rig("run", "--profile", "model", *options, "--no-preflight", "--json", *args).json


@pytest.mark.parametrize("file", recordings.files("llm_agent"))
def test_rewards_are_upstreams(rig, file):
    expected = recordings.expected(file)
    result = replay(rig, file, list(expected))

    assert {each["task"]: each["reward"] for each in result["episodes"]} == {
        task: float(row["v1.0.1"]) for task, row in expected.items()
    }
    graded = {each["task"] for each in result["episodes"] if each["outcome"] in ("passed", "failed")}
    assert graded == {task for task, row in expected.items() if row["termination"] == "user_stop"}
    if file in UPSTREAM_ROWS:
        assert rows(result) == UPSTREAM_ROWS[file]
    if len(expected) == 50:
        assert result["do_nothing"]["pass_rate"] == 23 / 50
        assert result["do_nothing"]["other_episodes"] == 27
    if file.startswith("retail"):
        assert result["upper_bound"]
        assert f"{result['unjudged_tasks']} tasks had assertions" in " ".join(result["notes"])
        assert ("get_item_details" in " ".join(result["notes"])) == (TAU2 == "tau2-1.0.1")
