"""Failure is by run, servers outlast runs, and the way from the command to the socket is short."""

import asyncio
import json
import subprocess
import sys
from graphlib import TopologicalSorter

import grimp
import pytest

from rig.runner.replay import rebuild_requests
from rig.store.folder import RunFolder
from rig.suites.opening import open_suite
from tests.runner.test_comparison import model, write_suite
from tests.support.model_server import Raw, Says
from tests.support.user import AIRLINE, chat, fresh_words

JOBS = ("--suite", "jobs.json", "--no-preflight", "--out", "runs/c", "--json")
ACTS = model(lambda _: True)


def versus(rig, names, *args):
    write_suite(rig)
    return rig("run", *(word for name in names for word in ("--profile", name)), *JOBS, *args)


def passes(result):
    return {run["profile"]: run["passed"] for run in result.json["runs"]}


@pytest.mark.parametrize("names", ["abc", "ba"])
def test_a_profile_that_fails_to_load_costs_only_itself_and_resume_starts_it(rig, names):
    servers = {name: rig.serve(ACTS, name) for name in names}
    servers["b"].close()
    result = versus(rig, names)
    assert "'b' did not finish. Nothing answers" in result.error(1)
    assert passes(result) == dict.fromkeys(names.replace("b", ""), 40)
    assert "'b' has no results" in rig("show", "c").out

    rig.serve(ACTS, "b")
    resumed = rig("resume", "c", "--json")
    assert (resumed.status, passes(resumed), len(servers["a"].requests)) == (0, dict.fromkeys(names, 40), 40)


def test_a_server_that_dies_for_good_costs_only_its_profile(rig):
    def dies(asked):
        if len(b.requests) > 3:
            b.close()
        return ACTS(asked)

    _, b, _ = rig.serve(ACTS, "a"), rig.serve(dies, "b"), rig.serve(ACTS, "c")
    result = versus(rig, "abc", "--stall-timeout", "1s")
    assert passes(result) == {"a": 40, "b": 3, "c": 40} and "'b' did not finish" in result.error(1)


def test_a_profile_that_fails_every_call_stops_after_three(rig):
    rig.serve(ACTS, "a")
    b = rig.serve(lambda _: Raw(400, "no"), "b")
    result = versus(rig, "ab")
    assert (passes(result)["a"], len(b.requests)) == (40, 3) and "3 episodes in a row" in result.error(1)


def test_if_no_profile_starts_nothing_is_left_behind(rig):
    for name in "ab":
        rig.serve(ACTS, name).close()
    assert versus(rig, "ab").error(1).count("Nothing answers") == 2 and not list(rig.folder.glob("runs/*"))


def test_a_profile_that_has_lost_is_not_loaded_at_resume(rig):
    sampled = "agent.temperature = 1"
    _, _, c = rig.serve(ACTS, "a", sampled), rig.serve(ACTS, "b", sampled), rig.serve(model(lambda _: False), "c")
    before = passes(versus(rig, "abc", "--until-decided", "--trials", "1", "--margin", "1"))
    c.close()
    resumed = rig("resume", "c", "--trials", "2", "--json")
    assert (resumed.status, before["a"], passes(resumed)["a"]) == (0, 40, 80)


def test_a_profile_that_starts_late_stops_at_the_verdict(rig):
    rig.serve(ACTS, "a"), rig.serve(ACTS, "b").close()
    versus(rig, "ab", "--until-decided", "--trials", "1")
    b = rig.serve(model(lambda _: False), "b")
    assert rig("resume", "c", "--json").json["verdict"] == "better" and len(b.requests) < 20


def test_a_deadline_does_not_hide_that_a_profile_failed(rig):
    rig.serve(lambda _: Says(then="hang"), "a"), rig.serve(ACTS, "b").close()
    assert "'b' did not finish. Nothing answers" in versus(rig, "ab", "--for", "12s").error(1)


def test_a_fixed_simulator_is_loaded_once(rig, tiny):
    tiny("run.limit = 2\nrun.max_steps = 2", "a"), tiny("kv_type = 'f32'", "b"), tiny("kv_type = 'bf16'", "customer")
    result = rig("run", "--profile", "a", "--profile", "b", "--user", "customer", "--no-preflight", "--json")
    loads = [line.split("'")[1] for line in result.err.splitlines() if line.startswith("Loading")]
    assert (result.json["pairs"], loads) == (2, ["b", "customer", "a", "b", "a"])


def test_a_change_of_benchmark_loads_nothing(rig, tiny):
    tiny()
    write_suite(rig)
    suites = "--suite", "selection", "--suite", "jobs.json", "--trials", "1"
    result = rig("run", "--profile", "model", *suites, "--no-preflight", "--json")
    assert [each["started"] for each in result.json["runs"]] == [1, 1]
    assert sum(line.startswith("Loading") for line in result.err.splitlines()) == 1


def test_every_stored_request_can_be_rebuilt(rig):
    def agent(asked):
        if asked.turn == 1:
            return Says(calls=[("get_user_details", {"user_id": "mia_li_3668"})], reasoning="Who is this?")
        return Raw(400, "no") if asked.turn == 3 else Says(fresh_words(asked.turn), reasoning="Hm.")

    server = rig.serve(chat(9, agent=agent), settings="agent.send_reasoning = true")
    rig.run("--limit", "1")
    run = (folder := RunFolder(rig.folder / "runs/a")).read()

    async def rebuilt():
        async with open_suite(run.manifest.options, rig.folder / "worker.log", 60) as suite:
            return await rebuild_requests(suite, run.manifest, next(folder.conversations(run)))

    requests = asyncio.run(rebuilt())
    assert list(requests) == [each["call"]["request"] for each in rig.journal(event="called")]
    assert [(each.messages, each.tools) for each in requests.values()] == [
        (asked.messages, asked.body.get("tools")) for asked in server.requests
    ]


# Prints rig's functions between the command and each request, following a task back to where it was created.
TRACING = """
import asyncio, json, sys, traceback, rig.cli, rig.servers.api as api

def own_frames():
    inherited = getattr(asyncio.current_task(), "created_in", []) if asyncio._get_running_loop() else []
    stack = traceback.extract_stack()
    if inherited:
        stack = stack[max(place for place, frame in enumerate(stack) if frame.name == "_run"):]
    return inherited + [frame.name for frame in stack if frame.filename.startswith(rig.__path__[0])]

def create_task(loop, coroutine, create=asyncio.BaseEventLoop.create_task, **named):
    task = create(loop, coroutine, **named)
    task.created_in = own_frames()
    return task

def chat(*args, send=api.Api.chat):
    frames = own_frames()
    print(json.dumps([*frames[frames.index("command"):], "chat"]), file=sys.__stderr__)
    return send(*args)

asyncio.BaseEventLoop.create_task, api.Api.chat = create_task, chat
rig.cli.main()
"""


def test_a_request_passes_few_functions_between_the_command_and_the_socket(rig):
    rig.serve(chat())
    command = [sys.executable, "-c", TRACING, "run", "--profile", "model", *AIRLINE, "--limit", "1"]
    lines = subprocess.run(command, cwd=rig.folder, env=rig.env, capture_output=True, text=True).stderr.splitlines()
    paths = [json.loads(line) for line in lines if line.startswith('["')]
    assert len(paths) == 3 and all("_work" in path and len(path) <= 18 for path in paths), paths[:1]


def test_no_module_imports_itself_by_any_way():
    graph = grimp.build_graph("rig")
    TopologicalSorter({name: graph.find_modules_directly_imported_by(name) for name in graph.modules}).prepare()
    assert len(graph.modules) > 100
