"""tau2's results in and out, and grading again."""

import copy
import gzip
import json
import os
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from rig import frames
from rig.suites.tau2.tools import known_tool_types, writes_among
from tests.support import recordings
from tests.support.model_server import Says
from tests.support.user import EASY, HARD, OFFLINE, chat
from tests.tau2.upstream import UPSTREAM_ROWS, rows

TAU2 = os.environ.get("RIG_TEST_TAU2", "tau2-1.0.1")
SMALL = "airline-gpt41-sierra.json.gz"


def imported(rig, file, out="runs/a"):
    return rig("import", recordings.RECORDINGS / file, "--out", out, "--json")


def rewards(summary):
    return {each["task"]: each["reward"] for each in summary["episodes"] if each["outcome"] != "server_error"}


@pytest.mark.recordings
@pytest.mark.parametrize("file", recordings.files())
def test_every_recording_imports_and_rescores_to_upstreams_rewards(rig, file):
    expected, before = recordings.expected(file), imported(rig, file).json
    assert rewards(before) == {task: float(row["recorded"]) for task, row in expected.items()}
    assert before["scored"] == len(recordings.load(file)["tasks"])  # with those that tau2 lost
    assert "REDACTED" not in "".join(path.read_text() for path in (rig.folder / "runs/a").iterdir())

    after = rig("rescore", "a", "--tau2", TAU2, "--json").json
    ungradable = {task for task, row in expected.items() if row["strict_replay"] == "raises" and TAU2 == "tau2-1.0.1"}
    assert rewards(after) == {
        task: None if task in ungradable else float(row["v1.0.1"]) for task, row in expected.items()
    }
    assert {each["task"] for each in after["changes"]} == {
        task for task in expected if rewards(after)[task] != rewards(before)[task]
    }
    assert all(each["why"] for each in after["changes"])
    if file in UPSTREAM_ROWS:
        assert rows(after) == UPSTREAM_ROWS[file]
    assert tuple(after["pins"]["grader"]["writes"]) == writes_among(known_tool_types(recordings.domain(file)))
    graded = [each for each in after["episodes"] if each["earlier_rewards"]]
    assert graded and all(each["earlier_rewards"] == [rewards(before)[each["task"]]] for each in graded)


@pytest.mark.recordings
def test_the_folder_form_and_a_byte_order_mark_are_the_same_run(rig):
    results = copy.deepcopy(recordings.load(SMALL))
    results["info"]["agent_info"]["llm_args"] |= {
        "extra_headers": {"X-Auth": "SECRET"},
        "api_base": "https://SECRET@host",
    }
    rig.write("my results/plain é.json", "\ufeff" + json.dumps(results, indent=1).replace("\n", "\r\n"))
    for simulation in results.pop("simulations"):
        rig.write(f"saved/simulations/{simulation['id']}.json", json.dumps(simulation))
    rig.write("saved/results.json", json.dumps(results))
    episodes = imported(rig, SMALL).json["episodes"]
    assert (
        rig("import", "saved", "--json").json["episodes"]
        == rig("import", "my results/plain é.json", "--json").json["episodes"]
        == episodes
    )
    assert "SECRET" not in "".join(path.read_text() for path in rig.folder.glob("runs/*/*"))
    assert rig("plan", "--from", "saved", "--json").json["seconds"]["p50"] > 0
    assert "was imported" in rig("resume", "saved").error(2)


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("a.json", b'{"info": {"agent', "not whole JSON"),
        ("a.json", b'{"tasks": []}', "not tau2's results (info: Field required)"),
        ("a.json", b"[" * 100_000, "recursion limit"),
        ("a.json.gz", b"plain text", "not whole JSON"),
        ("a.json.gz", gzip.compress(b" " * 2**24) * 100, "the limit for a file of its size"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_gets_one_error_and_leaves_no_run(rig, name, content, says):
    (rig.folder / name).write_bytes(content)
    assert says in rig("import", name).error(2)
    assert not list(rig.folder.glob("runs/*"))


def played(rig):
    def agent(asked):
        if "sophia_silva" in asked.messages[2]["content"] + server.asked("user")[-1].messages[0]["content"]:
            return Says(calls=[("get_user_details", "{broken")])
        return (
            None if asked.turn else Says("=HYPERLINK(1)", calls=[("list_all_airports", {})], reasoning="Let me look.")
        )

    server = rig.serve(chat(agent=agent))
    return rig.run("--tasks", f"{EASY[0]},{HARD[0]},{HARD[1]}").json


def test_an_export_comes_back_with_the_same_outcomes(rig):
    summary = played(rig)
    assert sorted(summary["outcomes"]) == ["bad_reply", "failed", "passed"]
    rig("export", "a", "--format", "tau2", "--out", "out.json")
    back = rig("import", "out.json", "--json").json
    assert (back["outcomes"], back["agent"]["completion_tokens"]) == (
        summary["outcomes"],
        summary["agent"]["completion_tokens"],
    )
    assert rig("rescore", "out", *OFFLINE, "--json").json["changes"] == []
    again = rig("rescore", "a", "--json").json
    assert (again["changes"], again["series"]) == ([], summary["series"])


@pytest.mark.skipif("RIG_TEST_TAU2" not in os.environ, reason="RIG_TEST_TAU2 names no checkout of tau2-bench")
def test_upstream_accepts_an_export_and_gives_the_same_rewards(rig):
    summary = played(rig)
    rig("export", "a", "--format", "tau2", "--out", "out.json")
    command = [Path(TAU2) / ".venv/bin/tau2", "evaluate-trajs", "out.json", "-o", "graded"]
    subprocess.run(command, cwd=rig.folder, env=rig.env | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}, check=True)
    graded = json.loads(next((rig.folder / "graded").glob("*.json")).read_bytes())["simulations"]
    assert {each["task_id"]: each["reward_info"]["reward"] for each in graded} == rewards(summary)


def test_tables_have_a_row_for_each_episode_or_call(rig, monkeypatch):
    summary = played(rig)
    rig("export", "a", "--format", "parquet", "--out", "episodes.parquet")
    rig("export", "a", "--format", "csv", "--rows", "calls", "--out", "calls.csv")
    monkeypatch.chdir(rig.folder)
    episodes, calls = frames.episodes("a"), frames.calls("a")
    assert pd.read_parquet("episodes.parquet").astype(str).equals(episodes.astype(str))
    assert (episodes.passed.mean(), episodes.energy_wh.isna().all()) == (summary["pass_rate"], True)
    assert len(calls) == episodes.agent_calls.sum() + episodes.user_calls.sum() == len(pd.read_csv("calls.csv"))
    assert "=HYPERLINK(1)" in set(calls.content) and "'=HYPERLINK(1)" in set(pd.read_csv("calls.csv").content)


def test_a_trace_run_is_rescored_under_its_mended_tasks(rig):
    def write(tool):
        tools = [{"name": name, "description": "Do it."} for name in ("left", "right")]
        task = {
            "id": "turn",
            "messages": [{"user": "Turn."}],
            "tools": tools,
            "max_turns": 1,
            "checks": [{"calls": tool}],
        }
        rig.write("turns.json", json.dumps(task))

    write("left")
    server = rig.serve(lambda _: Says(calls=[("right", {})]))
    before = rig(
        "run", "--profile", "model", "--suite", "turns.json", "--no-preflight", "--out", "runs/a", "--json"
    ).json
    server.close()
    write("right")
    assert "failed -> passed" in rig("rescore", "a").out
    after = rig("show", "a", "--json").json
    assert (before["pass_rate"], after["pass_rate"], after["episodes"][0]["earlier_rewards"]) == (0, 1, [0])
    assert after["pins"]["grader"]["data_hash"] != before["pins"]["benchmark"]["data_hash"]


@pytest.mark.recordings
def test_an_import_destroys_nothing_and_credits_no_silent_agent(rig):
    results = copy.deepcopy(recordings.load(SMALL))
    silent = next(each for each in results["simulations"] if each["reward_info"]["reward"] == 1)
    del silent["messages"][2:]
    rig.write("results.json", json.dumps(results))
    mine = rig.write("logs/mine.log", "precious")
    assert "is not empty" in rig("import", "results.json", "--out", "logs").error(2)
    assert mine.read_text() == "precious"
    assert rig("import", "results.json", "--json").json["outcomes"]["simulator_error"] == 1


@pytest.mark.recordings
def test_episodes_that_tau2_lost_are_not_free(rig):
    imported(rig, "airline-opus46-ironshell.json.gz"), imported(rig, "airline-sonnet45-aide.json.gz", "runs/b")
    lossy, whole = rig("compare", "a", "b", "--json").json["profiles"]
    assert (lossy["per_correct_task"]["tokens"], lossy["on_frontier"], whole["on_frontier"]) == (None, None, True)
