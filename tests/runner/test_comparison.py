"""`rig run` with several profiles."""

import json
import shlex
import threading
from itertools import groupby

from tests.support.model_server import Raw, Says
from tests.support.runs import with_new_checksums, write_run
from tests.support.user import AIRLINE, EASY, chat, fresh_words


def write_suite(rig, count=40):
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
        for n in range(count)
    ]
    rig.write("jobs.json", json.dumps({"tasks": tasks}))


def model(passes):
    def respond(asked):
        number = int(asked.messages[-1]["content"].split()[-1])
        words = str(asked.body["seed"] * asked.body["temperature"])
        return Says(words, calls=[("act", {})] if passes(number) else [], delay=0.01)

    return respond


def comparison(rig, *args, **models):
    write_suite(rig)
    servers = {name: rig.serve(model(passes), name) for name, passes in models.items()}
    profiles = [word for name in models for word in ("--profile", name)]
    return rig("run", *profiles, "--suite", "jobs.json", "--no-preflight", "--out", "runs/c", "--json", *args), servers


def test_it_stops_at_a_verdict_and_stops_spending_on_a_loser(rig):
    result, servers = comparison(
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
    result, servers = comparison(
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


def test_episodes_are_played_at_once_up_to_the_slots(rig):
    together = threading.Barrier(3, timeout=60)
    rig.serve(chat(agent=lambda _: f"I am number {together.wait()}."), settings="slots = 3")
    result = rig.run("--tasks", ",".join(EASY), "--concurrency", "3").json
    assert (result["passed"], result["pins"]["concurrency"], result["episodes"][0]["hardware"]["energy_shared"]) == (
        3,
        3,
        True,
    )


def acts(_):
    return Says(calls=[("act", {})])


def versus(rig, *args):
    named = ("--profile", "a", "--profile", "b")
    return rig("run", *named, "--suite", "jobs.json", "--no-preflight", "--out", "runs/c", "--json", *args)


def test_a_slow_twin_is_undecided_everywhere_until_its_timeouts_are_closed(rig):
    write_suite(rig, 12)
    rig.serve(acts, "a", "slots = 6")
    slow = rig.serve(lambda _: Says(then="hang"), "b", "slots = 6")
    found = versus(rig, "--until-decided", "--trials", "1", "--task-timeout", "1s", "--concurrency", "6").json
    assert (found["verdict"], found["broken_pairs"], found["difference"]) == ("undecided", 12, None)
    assert found["interval"][0] < 0 and found["profiles"][1]["beaten_by"] is None
    [remedy] = found["open"]
    rig("report", "c", "--out", "c.md")
    for shown in (rig("show", "c").out, *((rig.folder / name).read_text() for name in ("c.md", "runs/c/report.html"))):
        assert "a against b is undecided" in shown and remedy["command"] in shown

    slow.respond = acts
    found = rig(*shlex.split(remedy["command"])[1:], "--json").json
    assert (found["pairs"], found["broken_pairs"], found["difference"]) == (12, 0, 0)


def test_resume_continues_a_timeout_whose_measured_limit_was_already_doubled(rig):
    write_suite(rig, 1)
    server = rig.serve(lambda _: Says(then="hang"))
    rig("run", "--profile", "model", "--suite", "jobs.json", "--no-preflight", "--task-timeout", "1s", "--out", "a")
    assert "To go further: rig resume a --task-timeout" in rig("show", "a").out
    journal = rig.folder / "a/journal.jsonl"  # as if that second had been measured, which would take 20
    measured = journal.read_text().replace('"source":"--task-timeout"', '"source":"twice the shortest limit"')
    journal.write_bytes(with_new_checksums(measured.replace('"task_timeout":"1s"', '"task_timeout":null').encode()))
    assert "To go further: rig resume a\n" in rig("show", "a").out
    server.respond = acts
    assert rig("resume", "a", "--json").outcomes == ["passed"]


def test_a_model_that_never_ends_loses_at_a_bounded_cost(rig):
    rig.serve(chat(), "a")
    endless = rig.serve(chat(999, agent=lambda asked: Says(fresh_words(asked.turn), tokens=16_000)), "b")
    tasks = "0,1,4,6,10,13,26,28,31,34"  # doing nothing passes them
    found = rig("run", "--profile", "a", "--profile", "b", *AIRLINE, "--tasks", tasks, "--until-decided", "--json").json
    assert (found["verdict"], found["broken_pairs"], found["runs"][1]["outcomes"]["timeout"]) == ("better", 0, 10)
    assert len(endless.requests) <= 10 * 160


def test_a_quant_that_breaks_its_own_simulator_is_not_equivalent(rig):
    write_run(rig.folder / "runs/q2", ["PF" * 30 + "S" * 40])
    write_run(rig.folder / "runs/q8", ["PF" * 50], name="q8")
    found = rig("compare", "q2", "q8", "--json").json
    assert (found["verdict"], found["difference_min"], found["difference_max"]) == ("undecided", -0.2, 0.2)
    assert found["interval"][0] < -0.2 and "--user P" in found["open"][0]["advice"]


def test_a_profile_whose_server_answered_no_call_has_no_score(rig):
    write_suite(rig, 2)
    rig.serve(acts, "a"), rig.serve(lambda _: Raw(400, "no"), "b")
    found = versus(rig).json
    listed = [each["runs"][0] for each in rig("ls", "--json").json]
    for scores in (found["profiles"], found["runs"], listed):
        assert [(each["pass_rate"], each["interval"] is None) for each in scores] == [(1, False), (None, True)]
    assert "no score, as its server answered no call" in rig("show", "c/b").out


def test_endpoints_that_share_only_a_model_name_are_never_pooled(rig):
    write_suite(rig, 4)
    for name, respond, limit in (("good", acts, 3), ("bad", lambda _: "No.", 4)):
        rig.write(f"profiles/{name}.toml", f'engine = "endpoint"\nurl = "{rig.serve(respond).url}"\nmodel = "model"')
        rig(
            "run",
            "--profile",
            name,
            "--suite",
            "jobs.json",
            "--no-preflight",
            "--limit",
            limit,
            "--out",
            f"runs/{name}",
        )
    good, bad = rig("ls", "--json").json
    assert good["series"] == bad["series"] and (good["cite"], bad["cite"]) == ("runs/good", "runs/bad")
    names = [f"{good['series']}@runs/{name}" for name in ("good", "bad")]
    assert ", ".join(names) in rig("compare", good["series"], "bad").error(2)
    assert rig("compare", *names, "--json").json["difference"] == 1
