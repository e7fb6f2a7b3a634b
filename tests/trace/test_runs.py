"""Runs of suites whose tasks have variables, twins and a hard tier."""

import json
from collections import Counter
from itertools import groupby, product

import pytest

from rig import frames
from rig.analysis.account import next_command
from rig.analysis.pairing import Pairing
from rig.analysis.pooling import Side
from rig.analysis.score import score
from rig.runner.order import by_prefix, choose_tasks
from rig.schema.episode import Episode, Outcome, Task
from rig.schema.profile import RunOptions
from rig.schema.run import Run
from rig.store.folder import RunFolder
from tests.support.model_server import Raw, Says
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
    assert "word for word" not in " ".join(run["notes"])
    assert len(set(openings(good))) == 30 and set(openings(good)) == set(openings(timid))
    assert all(any(each["drawn"]["door"] in text for text in openings(timid)) for each in run["episodes"])
    assert "both right     0.0%, 0 of 15" in rig("show", run["run"]).out and "0.0% both right" in rig("ls").out
    rig("report", run["run"], "--out", "timid.html")
    assert "0 of 15 had both" in (rig.folder / "timid.html").read_text()
    compared = rig("compare", *(each["run"] for each in result.json["runs"]), "--json").json
    assert (compared["verdict"], compared["distinct_pairs"]) == ("better", 15)
    assert all(flip["task"].endswith(".twin") and flip["call"] == 1 for flip in compared["flips"])
    assert compared["beyond_do_nothing"]["tasks"] == 5
    assert [each["per_correct_task"]["tokens"] for each in compared["profiles"]] == [40, None]
    table = [line.split() for line in rig("compare", *(each["run"] for each in result.json["runs"])).out.splitlines()]
    assert ["best", "script", "with", "no", "skill", "0.0%", "0.0%"] in table
    assert next(row for row in table if row[:2] == ["95%", "interval"])[-3] == "0%"
    rows = frames.episodes(rig.folder / run["run"])
    assert {*rows.twin_of.dropna()} == {f"door{number}" for number in range(5)}
    assert [*map(json.loads, rows.drawn)] == [each["drawn"] for each in run["episodes"]]


def test_pooled_runs_join_a_trap_to_the_twin_of_its_own_draw(rig):
    write(rig, [door(0)])
    opens = ["alarmed", "quiet"]
    rig.serve(agent(opens))
    rig(*RUN, "--profile", "model", "--seed", "1", "--tasks", "door0")
    opens.remove("alarmed")
    series = rig(*RUN, "--profile", "model", "--seed", "2").json["series"]
    rig.serve(agent(opens), "other")
    rig(*RUN, "--profile", "other", "--out", "runs/b")
    pooled, _ = rig("compare", series, "runs/b", "--json").json["profiles"]
    assert (pooled["scored"], pooled["twins"]["both_right"]["pass_rate"]) == (3, 1)


def test_the_range_that_open_episodes_allow_is_the_headlines(rig):
    write(rig, [door(0)])
    rig.serve(lambda asked: Raw(400, "{}") if "quiet" in asked.messages[-1]["content"] else "No.")
    rig(*RUN, "--profile", "model")
    assert "both right is 0.0% if every open episode fails, 100.0% if" in rig("show").out


def test_a_probe_is_taken_over_in_a_suite_with_several_prefixes_and_a_task_left_out(rig, tiny):
    tiny()
    tasks = [door(number) | {"system": f"Desk {number % 3}."} for number in range(6)]
    write(rig, [*tasks, *(door(number, 40000) for number in (6, 7))])
    args = *RUN[1:], "--profile", "model", "--limit", "16"
    rig("plan", *args)
    assert "came from the probe" in " ".join(rig("run", *args).json["notes"])


@pytest.mark.parametrize(("temperature", "episodes"), [(0, 1), (0.7, 3)])
def test_a_suite_with_no_variables_plays_one_trial_when_greedy(rig, temperature, episodes):
    rig.write("fixed/suite.json", '{"trials": 3}')
    rig.write("fixed/a.json", json.dumps({"id": "a", "messages": "Hello", "checks": [{"no_calls": True}]}))
    rig.serve(agent([]), settings=f"agent.temperature = {temperature}")
    assert rig("run", "--profile", "model", "--suite", "fixed", "--no-preflight", "--json").json["planned"] == episodes
    assert rig("plan", "--from", next((rig.folder / "runs").iterdir()), "--json").json["episodes"] == episodes


@pytest.mark.parametrize("is_declared", [True, False])
def test_hard_tasks_that_do_not_fit_are_left_out_and_named(rig, is_declared):
    write(rig, [door(0), door(1, 1000), door(2, 12000)])
    props = {"/props": {"default_generation_settings": {"n_ctx": 4096}, "total_slots": 1}}
    server = rig.serve(agent(["quiet"]), **{"settings": "context = 4096"} if is_declared else {"pages": props})
    result = rig(*RUN, "--profile", "model", "--out", "runs/a")
    assert (result.json["left_out_tasks"], result.json["passed"]) == (["door2", "door2.twin"], 4)
    assert "door2, door2.twin" in result.err and "door2, door2.twin" in " ".join(result.json["notes"])
    assert "complete already" in rig(*RUN, "--profile", "model", "--out", "runs/a").err and len(server.requests) == 4
    assert rig("plan", "--from", "runs/a", "--json").json["episodes"] == 4
    assert "--limit" not in next_command(RunFolder(rig.folder / "runs/a").read())[0]
    assert "door2, door2.twin" in " ".join(
        rig("compare", "a", rig(*RUN, "--profile", "model").json["run"], "--json").json["notes"]
    )
    sampled = rig(*RUN, "--profile", "model", "--limit", "4", "--seed", "3").json  # door2 would come first
    assert (sampled["passed"], len(sampled["left_out_tasks"])) == (4, 2)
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


def test_an_episode_with_no_grade_is_not_rescored_or_resumed_under_a_task_that_it_did_not_play(rig):
    endless = door(0) | {"max_turns": 2}
    write(rig, [endless])
    rig.serve(lambda _: Says(calls=[("open", {})]))
    assert rig(*RUN, "--profile", "model", "--out", "runs/a").outcomes == ["step_limit"] * 2
    write(rig, [endless | {"messages": "Shut ${door} ${state}"}])
    assert "keeps its grades" in rig("rescore", "a").error(2)
    assert "by an edit or by an upgrade of rig" in rig("resume", "a", "--trials", "2").error(2)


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


def test_a_half_that_the_limit_parts_from_its_twin_is_played_but_not_paired(rig):
    write(rig, [door(number) for number in range(3)])
    rig.serve(agent(["quiet"]), "a"), rig.serve(agent([]), "b")
    result = rig(*RUN, "--profile", "a", "--profile", "b", "--limit", "5").json
    assert (result["pairs"], result["difference"], result["runs"][0]["started"]) == (2, 1, 5)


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
