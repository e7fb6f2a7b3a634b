"""Comparing profiles, on mock servers."""

import signal
import threading

from tests.support.model_server import Raw, Says
from tests.support.user import eventually

SHORT = ("--rounds", 2, "--turns", 2, "--out", "runs/b", "--json")


def bench(*names):
    return ("bench", *(word for name in names for word in ("--profile", name)), *SHORT)


def is_timed(asked):
    return asked.body["max_tokens"] == 256


def test_profiles_alternate_over_the_same_turns_and_a_broken_one_costs_only_its_row(rig):
    asked = []
    for name in "ab":
        rig.serve(lambda each: asked.append(each) or Says("Yes.", delay=0.002), name)
    rig.serve(lambda _: Raw(400, '{"error": "no such thing"}'), "broken")
    result = rig(*bench("a", "broken", "b"))
    a, broken, b = result.json["profiles"]
    assert (result.status, result.json["state"], a["speedup"], a["energy_wh"]) == (0, "complete", 1, None)
    assert b["interval"][0] <= b["speedup"] <= b["interval"][1]
    assert (broken["verdict"], broken["seconds_per_episode"], "no such thing" in broken["error"]) == (
        "failed",
        None,
        True,
    )

    timed = list(filter(is_timed, asked))
    loads = {each.messages[0]["content"].partition("\n")[0]: each.body["model"] for each in timed}
    assert list(loads.values()) == list("abba")  # each with a first line that no cache has
    ours, theirs = ([each.messages[1:] for each in timed if each.body["model"] == name] for name in "ab")
    assert ours == theirs
    assert not is_timed(asked[0])
    assert not any("ignore_eos" in each.body for each in asked)
    assert "no such thing" in rig("show", "runs/b").out
    assert rig("report", "runs/b", "--out", "b.html").status == 0
    assert "speed-up" in (rig.folder / "b.html").read_text()


def test_the_same_command_plays_only_what_is_missing(rig):
    may_answer = threading.Event()
    a = rig.serve(lambda _: Says("Yes.", delay=0.002), "a")
    b = rig.serve(lambda _: may_answer.wait(60) and Says("Yes.", delay=0.002), "b")
    process = rig.start(*bench("a", "b"))
    eventually(lambda: b.requests)
    process.send_signal(signal.SIGINT)
    stopped = rig.finish(process)
    assert (stopped.status, stopped.json["state"], stopped.json["profiles"][1]["speedup"]) == (130, "stopped", None)
    may_answer.set()
    assert [row["rounds"] for row in rig(*bench("a", "b")).json["profiles"]] == [2, 2]
    assert sum(map(is_timed, a.requests)) == rig("show", "runs/b", "--json").json["profiles"][0]["turns"]


def test_a_model_that_is_swapped_during_its_last_round_gives_no_figure(rig):
    loads = set()
    props = {"/props": lambda: {"default_generation_settings": {"n_ctx": 65536}, "chat_template": str(len(loads) > 1)}}
    rig.serve(lambda _: Says("Yes.", delay=0.002), "a")
    rig.serve(lambda each: loads.add(each.messages[0]["content"][:17]) or Says("Yes.", delay=0.002), "b", pages=props)
    row = rig(*bench("a", "b"), "--no-preflight").json["profiles"][1]
    assert (row["verdict"], row["rounds"]) == ("failed", 1) and "has changed" in row["error"]


def test_nothing_is_measured_without_the_first_profile(rig):
    rig.serve(lambda _: Raw(400, '{"error": "no such thing"}'), "a")
    b = rig.serve(lambda _: "Yes.", "b")
    assert "no such thing" in rig(*bench("a", "b")).error(1)
    assert b.requests == []


def test_an_attached_server_is_timed_but_not_searched(rig):
    rig.serve(lambda _: Says("Yes.", delay=0.002), "a")
    assert "no settings to try" in rig("bench", "--profile", "a", "--rounds", 2, "--turns", 1).out
    assert [path.name for path in (rig.folder / "profiles").iterdir()] == ["a.toml"]
