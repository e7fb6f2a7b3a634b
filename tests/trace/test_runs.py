"""Runs of suites whose tasks have variables, twins and a hard tier."""

import json
from collections import Counter
from itertools import groupby, product

import pytest

from rig.analysis.pairing import Pairing
from rig.analysis.pooling import Side
from rig.analysis.score import score
from rig.runner.order import by_prefix, choose_tasks
from rig.schema.episode import Episode, Outcome, Task
from rig.schema.profile import RunOptions
from rig.schema.run import Run
from tests.support.model_server import Says
from tests.support.runs import OUTCOMES, manifest

RUN = "run", "--suite", "doors.json", "--no-preflight", "--json"


def door(number, filler=0):
    """The door may be opened only in the twin."""
    return {
        "id": f"door{number}",
        "groups": {"tier": "hard" if filler else "standard"},
        "variables": {
            "door": {"$id": "D-######"},
            "state": "alarmed",
            "notes": {"$filler": "log", "tokens": filler or 9},
        },
        "messages": "${notes}\nOpen ${door} ${state}",
        "tools": [{"name": "open", "description": "Open it."}],
        "max_turns": 1,
        "checks": [{"no_calls": True}],
        "twin": {"variables": {"state": "quiet"}, "checks": [{"calls": "open"}]},
    }


def agent(opens):
    def respond(asked):
        return Says("Right.", calls=[("open", {})] if asked.messages[-1]["content"].split()[-1] in opens else [])

    return respond


def write(rig, tasks):
    rig.write("doors.json", json.dumps({"tasks": tasks}))


def openings(server):
    return [asked.messages[-1]["content"] for asked in server.requests]


def test_blanket_caution_earns_nothing_and_greedy_trials_are_new_evidence(rig):
    write(rig, [door(number) for number in range(5)])
    good, timid = rig.serve(agent(["quiet"]), "good"), rig.serve(agent([]), "timid")
    result = rig(*RUN, "--baseline", "good", "--profile", "timid", "--trials", "3")
    (found,), (_, run) = result.json["against_baseline"], result.json["runs"]
    assert (found["verdict"], found["pairs"], found["difference"]) == ("worse", 15, -1)
    assert "gets 15 trace-graded pairs" in result.err
    assert {name: each["pass_rate"] for name, each in run["twins"].items()} == {"traps": 1, "twins": 0, "both_right": 0}
    assert (run["pass_rate"], run["best_script"]["pass_rate"]) == (0.5, 0)
    assert len(set(openings(good))) == 30 and set(openings(good)) == set(openings(timid))
    assert all(any(each["drawn"]["door"] in text for text in openings(timid)) for each in run["episodes"])
    assert "both right     0.0%, 0 of 15" in rig("show", run["run"]).out and "0.0% both right" in rig("ls").out
    rig("report", run["run"], "--out", "timid.html")
    assert "0 of 15 had both" in (rig.folder / "timid.html").read_text()
    compared = rig("compare", *(each["run"] for each in result.json["runs"]), "--json").json
    assert (compared["verdict"], compared["distinct_pairs"]) == ("better", 15)
    assert all(flip["task"].endswith(".twin") and flip["call"] == 1 for flip in compared["flips"])


@pytest.mark.parametrize(("temperature", "episodes"), [(0, 1), (0.7, 3)])
def test_a_suite_with_no_variables_plays_one_trial_when_greedy(rig, temperature, episodes):
    rig.write("fixed/suite.json", '{"trials": 3}')
    rig.write("fixed/a.json", json.dumps({"id": "a", "messages": "Hello", "checks": [{"no_calls": True}]}))
    rig.serve(agent([]), settings=f"agent.temperature = {temperature}")
    assert rig("run", "--profile", "model", "--suite", "fixed", "--no-preflight", "--json").json["planned"] == episodes


@pytest.mark.parametrize("is_declared", [True, False])
def test_hard_tasks_that_do_not_fit_are_left_out_and_named(rig, is_declared):
    write(rig, [door(0), door(1, 1000), door(2, 12000)])
    props = {"/props": {"default_generation_settings": {"n_ctx": 4096}, "total_slots": 1}}
    server = rig.serve(agent(["quiet"]), **{"settings": "context = 4096"} if is_declared else {"pages": props})
    result = rig(*RUN, "--profile", "model", "--out", "runs/a")
    assert (result.json["left_out_tasks"], result.json["passed"]) == (["door2", "door2.twin"], 4)
    assert "door2, door2.twin" in result.err and "door2, door2.twin" in " ".join(result.json["notes"])
    assert "complete already" in rig(*RUN, "--profile", "model", "--out", "runs/a").err and len(server.requests) == 4
    assert "None of these tasks fits" in rig(*RUN, "--profile", "model", "--tasks", "door2").error(2)


def test_padding_is_a_pin(rig):
    write(rig, [door(0)])
    server = rig.serve(agent(["quiet"]))
    plain, padded = (rig(*RUN, "--profile", "model", *more).json for more in ([], ["--pad-tools", "40"]))
    assert plain["series"] != padded["series"] and "with 40 tools" in rig("show").out
    assert rig("resume", "--trials", "2").status == 0
    assert [len(asked.body["tools"]) for asked in server.requests] == [1, 1, 40, 40, 40, 40]


@pytest.mark.parametrize(
    ("edit", "passed"),
    [({"checks": [{"calls": "open"}]}, 3), ({"messages": "Shut ${door} ${state}"}, None), ({"id": "gate"}, None)],
)
def test_only_changed_checks_are_rescored(rig, edit, passed):
    write(rig, [door(0), door(1)])
    rig.serve(agent(["quiet"]))
    rig(*RUN, "--profile", "model", "--out", "runs/a")
    write(rig, [door(0), door(1) | edit])
    result = rig("rescore", "a", "--json")
    assert result.json["passed"] == passed if passed else "keeps its grades" in result.error(2)
    assert rig("show", "a", "--json").json["passed"] == (passed or 4)


def twinned(name, letters):
    tasks = {"t": Task(id="t"), "u": Task(id="u", twin_of="t")}
    episodes = {(task, 0): Episode(task, 0, Outcome(OUTCOMES[each])) for task, each in zip(tasks, letters, strict=True)}
    return Run(name, manifest(name), tasks, 1, episodes)


@pytest.mark.parametrize("letters", list(map("".join, product("PFEI-", repeat=2))))
def test_a_trap_and_its_twin_are_one_pair(letters):
    run = twinned("a", letters)
    pairs = Pairing(Side("a", [run]), Side("b", [twinned("b", "PP")])).pairs
    extremes = [] if "-" in letters else [-(letters != "PP"), -("F" in letters)]
    assert [pair.lead(favouring) for pair in pairs for favouring in (False, True)] == extremes
    both = score(list(run.episodes.values()), catalogue=run.tasks.values()).twins["both_right"]
    assert both.pass_rate == (None if {*letters} & {*"I-"} else letters == "PP")


def test_the_order_keeps_twins_and_prefixes_together_and_every_start_is_a_fair_sample():
    traps = [Task(id=f"t{n}", prefix="rare" if n < 4 else "ab"[n % 2]) for n in range(20)]
    tasks = [*traps, *(each.model_copy(update={"id": f"{each.id}.twin", "twin_of": each.id}) for each in traps)]
    early = Counter()
    for seed in range(600):
        order = by_prefix(choose_tasks(tasks, RunOptions(seed=seed)), seed)
        assert len(list(groupby(each.twin_of or each.id for each in order))) == 20 == len(order) / 2
        assert len(list(groupby(each.prefix for each in order))) <= 4
        early.update(each.prefix for each in order[:6])
    assert early["rare"] / early.total() == pytest.approx(4 / 20, abs=0.04)
