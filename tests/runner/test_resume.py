import os
import pty
import random
import signal
import threading
import time

import pytest

from tests.support import recordings
from tests.support.model_server import Says
from tests.support.runs import with_new_checksums
from tests.support.user import AIRLINE, EASY, HARD, chat, eventually

RUN = ("run", "--profile", "model", *AIRLINE, "--out", "runs/a", "--json")
KILLS = int(os.environ.get("RIG_TEST_KILLS", "10"))


class Gate:
    """Holds the agent's second reply until it is opened."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def __call__(self, asked):
        if asked.turn == 1:
            self.reached.set()
            self.opened.wait(120)


def held(rig, *args, **popen):
    gate = Gate()
    server = rig.serve(chat(3, gate))
    process = rig.start(*RUN, "--tasks", f"{EASY[0]},{EASY[1]}", *args, **popen)
    assert gate.reached.wait(120)
    return gate, server, process


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_signal_costs_only_the_call_in_flight(rig, number, status):
    gate, server, process = held(rig)
    assert rig("show", "a", "--json").outcomes == ["interrupted", "not_run"]
    assert rig.children()
    process.send_signal(number)
    assert rig.finish(process).status == status
    eventually(lambda: not rig.children(), 10)
    stopped = rig("show", "a", "--json").json
    assert (stopped["pass_rate"], stopped["started"], stopped["pass_rate_min"], stopped["pass_rate_max"]) == (
        None,
        1,
        0,
        1,
    )

    gate.opened.set()
    with (rig.folder / "runs/a/journal.jsonl").open("ab") as journal:
        journal.write(b'{"at":1,"task":"0","tri\0\0\0')  # as a power cut leaves it
    assert (rig("resume", "a", "--json").outcomes, len(server.requests)) == (["passed", "passed"], 2 * 7 + 1)


@pytest.mark.recordings
def test_seeded_kills_resume_to_the_outcomes_of_an_uninterrupted_run(rig):
    file, chance = "airline-sonnet45-aide.json.gz", random.Random(0)
    replay, trigger = recordings.Replay(file), {}

    def kill():
        time.sleep(trigger["after"])  # so that it lands in a call, a tool, the journal's write or the grader
        trigger["process"].kill()

    def respond(asked):
        if len(server.requests) == trigger.get("at"):
            threading.Thread(target=kill).start()
        return replay(asked)

    def essence(result):
        return [(each["task"], each["outcome"], each["turns"], each["restarts"]) for each in result.json["episodes"]]

    server = rig.serve(respond)
    args = ("run", "--profile", "model", "--domain", "airline", "--no-preflight", "--json", "--limit", "12", "--out")
    whole = essence(rig(*args, "runs/whole"))
    calls, kills = len(server.requests), 0
    while kills < KILLS:
        server.requests.clear()
        out, before = f"runs/killed-{kills}", kills
        command = (*args, out)
        while True:
            trigger |= {"at": len(server.requests) + chance.randint(1, 20) if kills < KILLS else None}
            trigger |= {"after": chance.choice([0, 0.002, 0.01, 0.1]) * chance.random(), "process": rig.start(*command)}
            result, command = rig.finish(trigger["process"]), ("resume", out, "--json")
            if result.status != -9:
                break
            kills += 1
        assert essence(result) == whole
        assert calls <= len(server.requests) <= calls + kills - before


def test_a_run_whose_terminal_is_closed_finishes(rig):
    ours, theirs = pty.openpty()
    gate, _, process = held(rig, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    seen = b""
    while b"turn 4: agent" not in seen:
        seen += os.read(ours, 4096)
    os.close(ours)
    process.send_signal(signal.SIGHUP)
    gate.opened.set()
    assert rig.finish(process).status == 0
    assert rig("show", "a", "--json").outcomes == ["passed", "passed"]
    assert "2 of 2 passed" in (rig.folder / "runs/a/rig.log").read_text()


def test_two_rigs_share_neither_a_folder_nor_a_server(rig):
    gate, _, first = held(rig)
    for second in (rig("resume", "a"), rig.run("--tasks", EASY[0], out="runs/b")):
        assert f"process {first.pid}: rig run" in second.error(1)
    waiting = rig.start("run", "--profile", "model", *AIRLINE, "--tasks", EASY[0], "--wait", "--json")
    assert "Waiting" in waiting.stderr.readline()
    gate.opened.set()
    assert (rig.finish(first).outcomes, rig.finish(waiting).outcomes) == (["passed"] * 2, ["passed"])
    assert "rig resume runs/a" in rig.run().error(2)


def test_changed_pins_are_refused(rig):
    gate, server, process = held(rig)
    process.kill()
    gate.opened.set()
    rig.write(
        "profiles/model.toml", f'engine = "endpoint"\nurl = "{server.url}"\nmodel = "model"\n[user]\ntemperature = 1'
    )
    assert "user.temperature: 0.0 -> 1.0" in rig("resume", "a").error(2)
    assert "rig pin model" in rig.run(out="runs/b").error(2)
    assert "temperature: 0.0 -> 1.0" in rig("pin", "model").out
    assert "pins have changed" in rig("resume", "a").error(2)
    assert rig.run("--limit", "1", out="runs/b").json["series"] != rig("show", "a", "--json").json["series"]


def test_an_episode_whose_journal_no_longer_matches_begins_again_alone(rig):
    gate, server, process = held(rig)
    process.kill()
    gate.opened.set()
    journal = rig.folder / "runs/a/journal.jsonl"
    edited = journal.read_text().replace(rig.journal(event="called")[1]["call"]["request"], "0" * 16)
    journal.write_bytes(with_new_checksums(edited.encode()))
    result = rig("resume", "a", "--json").json
    assert [(each["outcome"], each["restarts"], each["turns"]) for each in result["episodes"]] == [
        ("passed", 1, 7),
        ("passed", 0, 7),
    ]
    assert len(server.requests) == 4 + 2 * 7


def test_resume_adds_tasks_and_trials_and_plays_nothing_twice(rig):
    server = rig.serve(chat())
    sample = [each["task"] for each in rig.run("--limit", "2").json["episodes"]]
    assert sample != ["0", "1"]
    grown = rig("resume", "a", "--limit", "3", "--trials", "2", "--json").json
    assert [each["task"] for each in grown["episodes"]][:2] == sample
    assert rig("resume", "a", "--tasks", HARD[0], "--json").json["planned"] == 8
    server.close()
    assert (rig("resume", "a", "--json").json["scored"], len(server.requests)) == (8, 8 * 3)


def test_a_deadline_leaves_a_sample_that_says_so(rig):
    server = rig.serve(chat(agent=lambda _: Says(then="hang") if len(server.requests) > 6 else None))
    rig.run("--tasks", ",".join(EASY + HARD[:1]), "--for", "15s", "--task-timeout", "1h")
    result = rig("show", "a", "--json")
    assert [outcome in ("passed", "failed") for outcome in result.outcomes[:2]] == [True, True]
    assert result.outcomes[2:] == ["interrupted", "not_run"]
    assert "2 of 4 episodes are scored" in " ".join(result.json["notes"])
    assert rig.journal()[-1]["at"] < rig.journal(event="sitting")[0]["deadline"]
