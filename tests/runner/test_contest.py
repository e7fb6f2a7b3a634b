"""`rig run` with several profiles."""

import json
import threading
from itertools import groupby

from tests.support.model_server import Says
from tests.support.user import AIRLINE, EASY, chat


def write_suite(rig):
    """Tasks that are passed by calling `act`."""
    tool = {"name": "act", "description": "Do it."}
    tasks = [
        {
            "id": f"t{n}",
            "messages": [{"user": f"Job {n}"}],
            "tools": [tool],
            "max_turns": 1,
            "checks": [{"calls": "act"}],
        }
        for n in range(40)
    ]
    rig.write("jobs.json", json.dumps({"tasks": tasks}))


def model(passes):
    def respond(asked):
        number = int(asked.messages[-1]["content"].split()[-1])
        words = str(asked.body["seed"] * asked.body["temperature"])
        return Says(words, calls=[("act", {})] if passes(number) else [], delay=0.01)

    return respond


def contest(rig, *args, **models):
    write_suite(rig)
    servers = {name: rig.serve(model(passes), name) for name, passes in models.items()}
    profiles = [word for name in models for word in ("--profile", name)]
    return rig("run", *profiles, "--suite", "jobs.json", "--no-preflight", "--out", "runs/c", "--json", *args), servers


def test_it_stops_at_a_verdict_and_stops_spending_on_a_loser(rig):
    result, servers = contest(
        rig, "--until-decided", good=lambda _: True, bad=lambda _: False, fair=lambda number: number % 2
    )
    verdicts = {(pair["a"], pair["b"]): pair["verdict"] for pair in result.json["comparisons"]}
    assert (verdicts["good", "bad"], verdicts["good", "fair"]) == ("better", "better")
    assert len(servers["bad"].requests) < len(servers["good"].requests) == len(servers["fair"].requests) <= 80
    calls = sum(len(server.requests) for server in servers.values())
    assert rig("resume", "c", "--json").json["verdict"] == "better"
    assert sum(len(server.requests) for server in servers.values()) == calls
    assert (rig.folder / "runs/c/report.html").exists() and "good is better than bad" in rig("show", "c").out


def test_it_ends_undecided_when_greedy_trials_only_repeat(rig):
    result, servers = contest(
        rig, "--until-decided", "--trials", "20", a=lambda number: number % 2, b=lambda number: number % 3
    )
    assert (result.json["verdict"], result.json["distinct_pairs"]) == ("undecided", 40)
    assert len(servers["a"].requests) < 400
    assert "another domain" in " ".join(result.json["notes"])


def test_profiles_take_turns_on_the_same_tasks_and_seeds_with_one_simulator(rig):
    a, b, simulator = (rig.serve(chat(delay=0.1), name) for name in ("a", "b", "sim"))
    result = rig(
        "run",
        "--profile",
        "a",
        "--profile",
        "b",
        "--user",
        "sim",
        *AIRLINE,
        "--tasks",
        ",".join(EASY),
        "--trials",
        "2",
        "--json",
    )
    assert (result.json["pairs"], result.json["difference"], len(simulator.requests)) == (6, 0, 24)
    assert sorted(each.body["seed"] for each in a.requests) == sorted(each.body["seed"] for each in b.requests)
    order = sorted((each.began, name) for name, server in (("a", a), ("b", b)) for each in server.requests)
    assert [name for name, _ in groupby(name for _, name in order)][:3] == ["a", "b", "a"]
    assert "simulator" not in " ".join(result.json["notes"])
    forecast = rig("plan", "--profile", "a", "--profile", "b", "--user", "sim", *AIRLINE, "--json").json
    assert forecast["episodes"] == 100 and 0.2 < forecast["detectable_difference"] < 0.4


def test_a_broken_second_profile_is_found_before_any_episode(rig):
    first = rig.serve(chat(), "a")
    rig.serve(chat(), "b").close()
    assert "Nothing answers" in rig("run", "--profile", "a", "--profile", "b", *AIRLINE, "--limit", "2").error(1)
    assert not first.requests and not list(rig.folder.glob("runs/*"))


def test_episodes_are_played_at_once_up_to_the_slots(rig):
    together = threading.Barrier(3, timeout=60)
    rig.serve(chat(agent=lambda _: f"I am number {together.wait()}."), settings="slots = 3")
    result = rig.run("--tasks", ",".join(EASY), "--concurrency", "3").json
    assert (result["passed"], result["pins"]["concurrency"], result["episodes"][0]["hardware"]["energy_shared"]) == (
        3,
        3,
        True,
    )
