import signal
from collections import Counter

import psutil
import pytest

from tests.support.model_server import Says
from tests.support.user import EASY, HARD, chat, eventually

pytest.importorskip("ray")
TASKS = ("--tasks", ",".join(EASY + HARD))


def llama_servers(rig):
    return [child for child in rig.children() if child.name() == "llama-server"]


def test_nodes_give_a_serial_runs_outcomes_even_when_one_is_killed(rig, cluster):
    def kill_a_node(asked):
        waiting.append(asked)
        if len(waiting) <= 3:  # every node is now in mid-conversation
            eventually(lambda: len(waiting) >= 3)
            cluster.kill(2)

    for _ in range(3):
        cluster.add_node()
    listening = [
        each
        for process in cluster.processes()
        for each in process.net_connections()
        if each.status == psutil.CONN_LISTEN
    ]
    assert listening and {each.laddr.ip.removeprefix("::ffff:") for each in listening} <= {"127.0.0.1", "::1"}

    waiting = [None] * 3
    server = rig.serve(chat(3, agent=lambda asked: kill_a_node(asked) if asked.turn == 1 else None))
    serial, calls = rig.run(*TASKS, out="runs/serial"), len(server.requests)
    waiting.clear()
    spread = rig.run(*TASKS, "--cluster", cluster.address)

    assert (spread.status, spread.outcomes, spread.json["series"]) == (0, serial.outcomes, serial.json["series"])
    assert "is left out" in spread.err and len(server.requests) == 2 * calls + 1
    assert set(Counter(each["task"] for each in rig.journal(event="ended")).values()) == {1}
    assert (len(rig.journal(event="called")), len(rig.journal(event="started"))) == (calls, 6 + 1)
    assert len({each["node"] for each in spread.json["episodes"]} - {None}) == 2
    assert rig("compare", "a", "serial", "--json").json["difference"] == 0


def test_nodes_launch_real_servers_which_stop_when_the_starting_process_dies(rig, cluster, tiny):
    tiny("run.limit = 6\nrun.max_steps = 6")
    for _ in range(2):
        cluster.add_node()
    process = rig.start("run", "--profile", "model", "--cluster", cluster.address, "--out", "runs/a", "--no-preflight")
    eventually(
        lambda: len({each["node"] for each in rig.journal(event="started")}) == 2 and rig.journal(event="called")
    )
    assert len(llama_servers(rig)) == 2
    program = llama_servers(rig)[0].exe()
    process.kill()
    eventually(lambda: not llama_servers(rig), 30)

    other_build = rig.write("other", f'#!/bin/sh\nexec "{program}" "$@" --top-k 7')
    other_build.chmod(0o755)
    cluster.add_node(RIG_LLAMA_SERVER=str(other_build))
    resumed = rig("resume", "a", "--cluster", cluster.address, "--trials", "3", "--json")
    assert (resumed.status, resumed.outcomes) == (0, ["step_limit"] * 18)
    assert "top_k: 40 -> 7" in resumed.err and len({each["node"] for each in resumed.json["episodes"]}) == 2
    assert resumed.json["episodes"][-1]["hardware"]["peak_server_rss_bytes"]
    assert len(list((rig.folder / "runs/a").glob("server-*.log"))) == 3 and not llama_servers(rig)


def test_a_comparison_is_stopped_on_the_cluster_and_decided_on_one_box(rig, cluster):
    for _ in range(2):
        cluster.add_node()
    rig.serve(lambda _: Says("Done.", delay=0.2), "idle")
    rig.serve(lambda _: Says("Done!", delay=0.2), "lazy")
    args = (
        "--profile",
        "idle",
        "--profile",
        "lazy",
        "--suite",
        "selection",
        "--until-decided",
        "--no-preflight",
        "--json",
    )
    process = rig.start("run", *args, "--margin", "15", "--cluster", cluster.address, "--out", "runs/c")
    eventually(lambda: len(rig.journal("runs/c/lazy", "ended")) >= 2)
    process.send_signal(signal.SIGTERM)
    stopped = rig.finish(process)
    assert (stopped.status, stopped.json["verdict"]) == (143, "undecided")
    assert rig("resume", "c", "--json").json["verdict"] == "equivalent"


def test_a_bad_address_starts_no_cluster_and_one_box_never_imports_ray(rig):
    server = rig.serve(chat())
    assert "write 'local' like" in rig.run("--limit", "1", "--cluster", "local").error(2)
    rig.write("ray.py", "raise SystemExit('ray was imported')")
    rig.env["PYTHONPATH"] = f"{rig.folder}:{rig.env['PYTHONPATH']}"
    assert rig.run("--limit", "1").status == 0
    assert len(server.requests) == 3
