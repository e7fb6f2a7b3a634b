"""`rig drift` as a user runs it, on servers whose probabilities and faults are set."""

import asyncio
import json
import shlex
import signal
import time

import pytest

from rig.store.folder import RunFolder
from rig.workflows.traffic import sample_traffic
from tests.drift.fake_llama import CALL, FakeLlama
from tests.support.model_server import Raw
from tests.support.recordings import PINNED_DATA, RECORDINGS
from tests.support.user import OFFLINE, chat, eventually

DRIFT = ("drift", "--baseline", "base", "--json")


@pytest.fixture
def drift(turns):
    return *DRIFT, *turns


def rows(result):
    return {row["profile"]: row for row in result.json["profiles"]}


def test_profiles_are_ordered_shown_and_added_without_the_baseline(rig, drift):
    base = FakeLlama(rig, "base")
    FakeLlama(rig, "near", 0.1)
    FakeLlama(rig, "far", says=f"I will look. {CALL.replace('A17', 'A71')}", template="other")
    first = rig(*drift, "--profile", "near")
    assert first.status == 0 and "Forecast" in first.err
    base.server.close()
    result = rig(*drift, "--profile", "far")
    near, far = result.json["profiles"]

    assert (result.status, result.json["run"], result.json["state"]) == (0, first.json["run"], "complete")
    assert (near["profile"], near["calls_changed"], near["top1_agreement"], near["at_floor"]) == ("near", 0, 1, False)
    assert 0 < near["interval"][0] < near["kl"] < near["interval"][1] < far["interval"][0]
    assert (far["calls_changed"], far["parts"]["prose"]["kl"], far["parts"]["thinking"]["kl"]) == (1, 0, None)
    assert (far["worst_calls"][0]["baseline"], far["worst_calls"][0]["profile"]) == (
        f" {CALL}",
        f" {CALL.replace('A17', 'A71')}",
    )
    assert "no_worse" not in result.out

    shown, folder = rig("show").out, rig.folder / result.json["run"]
    assert "not a score" in shown and "far has another chat template" in shown and "near has" not in shown
    assert shlex.split(shown.splitlines()[-1])[:6] == ["rig", "run", "--baseline", "base", "--profile", "near"]
    assert "&lt;tool_call&gt;" in (page := (folder / "report.html").read_text()) and "<tool_call>" not in page
    assert rig("report", folder, "--out", "a.md").status == 0 and "| near |" in (rig.folder / "a.md").read_text()
    [listed] = rig("ls", "--measurements", "--json").json
    assert (listed["kind"], listed["state"], listed["profiles"]) == ("drift", "complete", ["base", "near", "far"])
    assert rig("ls", "--json").json == [] and "drift of base, near, far" in rig("ls").out
    assert "is a measurement" in rig("resume", folder).error(2)
    assert (folder / "telemetry.jsonl").stat().st_size and (rig.folder / "pins/far.lock.json").exists()
    assert "another --tokens" in rig(*drift, "--tokens", 9, "--profile", "near", "--out", folder).error(2)


def test_one_address_serves_each_model_in_turn_and_no_figures_pass_to_another(rig, drift):
    server = FakeLlama(rig, "base")
    for name in ("forgotten", "quant"):
        rig.write(f"profiles/{name}.toml", 'extends = "base"')
    command = (*drift, "--tokens", 200, "--profile")
    assert "the baseline's model" in rows(rig(*command, "forgotten"))["forgotten"]["not_worth_testing"]
    server.template, server.noise = "second", 0.3
    first = rig(*command, "quant")
    assert rows(first)["quant"]["kl"] > 0 and rows(rig(*command, "quant")) == rows(first)

    server.template = "third"
    refused = rig(*command, "quant")
    assert "has changed since" in refused.error(2) and not refused.out
    assert rig("show", "--json").json["state"] == "complete"


@pytest.mark.recordings
def test_the_suggested_run_plays_the_benchmark_that_the_turns_came_from(rig):
    rig.serve(chat())
    assert rig.run("--limit", 1).status == 0
    FakeLlama(rig, "base")
    FakeLlama(rig, "near", 0.1)
    command = shlex.split(rig(*DRIFT, "--profile", "near", "--from", "runs/a").json["next"])
    assert command[-4:] == ["--domain", "airline", *OFFLINE]


def test_by_default_a_quant_takes_15_minutes_and_five_with_their_baseline_two_hours(rig):
    says = "<think>" + " hmm" * 600 + " </think>" + " word" * 60
    base, quant = FakeLlama(rig, "base", says=f"{says} {CALL}"), FakeLlama(rig, "quant", says=f"{says} {CALL}")
    quant.script[-3] = 1  # so that it also writes calls of its own
    result = rig(*DRIFT, "--profile", "quant", "--all-tokens")
    baseline, each = (server.prefilled / 210 + server.decoded / 20 for server in (base, quant))
    row = rows(result)["quant"]

    assert each <= 15 * 60 and baseline + 5 * each < 2 * 3600
    assert result.json["seconds_per_profile"] == pytest.approx(each, rel=0.15)
    assert row["tokens"] > 2000 and row["conversations"] >= 12 and len(row["worst_calls"]) == 3
    assert row["depths"][-1]["from"] >= 8192  # in words, as this server's tokens are
    assert 0 < row["parts"]["thinking"]["tokens"] <= 96 * row["turns"]


def test_a_profile_stops_when_its_place_is_clear_and_goes_on_when_another_comes_close(rig, drift):
    for name, noise in {"base": 0, "a": 0.1, "b": 0.5, "like-b": 0.5}.items():
        FakeLlama(rig, name, noise, says=" word" * 40)
    apart = rig(*drift, "--profile", "a", "--profile", "b")
    total = apart.json["baseline"]["tokens"]
    assert all(row["stopped_early"] and total / 3 <= row["tokens"] < total for row in rows(apart).values())

    close = rows(rig(*drift, "--profile", "a", "--profile", "b", "--profile", "like-b"))
    assert [close[name]["tokens"] for name in ("a", "b", "like-b")] == [rows(apart)["a"]["tokens"], total, total]
    assert "is not clear" in rig("show").out


def test_it_continues_after_a_kill_a_signal_and_damage_with_the_same_figures(rig, drift):
    base, quant = FakeLlama(rig, "base"), FakeLlama(rig, "quant", 0.3)
    command = (*drift, "--profile", "quant", "--all-tokens")
    whole, work = rig(*command, "--out", "whole"), base.completions + quant.completions
    for server, number in ((base, signal.SIGKILL), (quant, signal.SIGINT)):
        stop_at, process = server.completions + 9, rig.start(*command)
        server.fault = lambda count, stop_at=stop_at: time.sleep(60) if count == stop_at else None
        eventually(lambda server=server, stop_at=stop_at: server.completions >= stop_at)
        if number == signal.SIGINT:
            assert rig("show", "--json").json["state"] == "running" and "another rig" in rig(*command).error(1)
        process.send_signal(number)
        stopped = rig.finish(process)
    assert (stopped.status, stopped.json["state"]) == (130, "stopped")
    assert "rig drift --baseline base" in rig("resume").error(2)
    results = rig.folder / stopped.json["run"] / "results.jsonl"
    head, _, tail = results.read_text().rpartition('"same_prompt":true')
    results.write_text(f'{head}"same_prompt":false{tail}{{"event":"meas')

    result = rig(*command)
    assert [rows(result)["quant"][key] for key in ("tokens", "turns_with_other_prompt")] == [
        rows(whole)["quant"]["tokens"],
        0,
    ]
    assert rows(result)["quant"]["kl"] == pytest.approx(rows(whole)["quant"]["kl"])
    assert result.json["damaged_lines"] == 1 and base.completions + quant.completions < 2 * work + 20


def test_a_profile_that_fails_costs_only_its_row(rig, drift):
    names = ("base", "words", "nan", "mute", "down", "swapped", "flaky", "short")
    servers = {name: FakeLlama(rig, name, 0.1 * (name != "base")) for name in names}
    servers["words"].shift, servers["short"].context = 1, 64
    timings = dict.fromkeys(["prompt_n", "prompt_ms", "predicted_n", "predicted_ms"], 1)
    nan = [{"id": 1, "top_logprobs": [{"id": 1, "logprob": None}]}]
    servers["nan"].fault = lambda _: {"timings": timings, "completion_probabilities": nan}
    servers["mute"].fault = lambda _: {"content": "Hello."}
    servers["down"].fault = lambda _: Raw(500, "out of memory")
    servers["flaky"].fault = {2: Raw(503, "Loading model"), 5: Raw(500, "oops")}.get
    servers["swapped"].fault = lambda _: setattr(servers["swapped"], "template", "new")
    rig.serve(lambda _: "Hello.", "hosted")
    command = (*drift, *(word for name in (*names[1:], "hosted") for word in ("--profile", name)))
    result = rig(*command)

    assert result.error(1).count("was not measured") == 6
    causes = {"words": "tokenizer", "nan": "not numbers", "mute": "without the tokens", "down": "out of memory"}
    for name, cause in (causes | {"swapped": "has changed", "hosted": "Only llama-server and vLLM"}).items():
        assert cause in rows(result)[name]["error"] and rows(result)[name]["kl"] is None
    assert rows(result)["flaky"]["kl"] > 0 and rows(result)["short"]["turns_too_long"] > 0
    servers["down"].fault = lambda _: None
    again = rows(rig(*drift, "--profile", "down"))["down"]
    assert again["error"] is None and again["kl"] > 0


def test_bad_input_leaves_no_folder_and_a_newer_format_is_not_touched(rig, drift):
    FakeLlama(rig, "base")
    rig.write("profiles/small.toml", 'extends = "base"\ncontext = 256')
    assert "fits a context of 256" in rig(*drift, "--profile", "small").error(2)
    assert "no run at" in rig(*DRIFT, "--from", "nowhere").error(2)
    assert not (rig.folder / "runs").exists()
    manifest = rig.write("new/measurement.json", json.dumps({"format": 2}))
    assert "newer rig" in rig(*drift, "--out", "new").error(1) and list(manifest.parent.iterdir()) == [manifest]


def test_the_budget_holds_when_no_prefix_is_reused_and_when_no_whole_call_fits(rig, drift):
    calling = FakeLlama(rig, "calling", says=CALL)
    assert rig("drift", "--baseline", "calling", *drift[3:], "--tokens", 20).json["baseline"]["tokens"] == 14
    assert calling.decoded < 60

    base, quant = FakeLlama(rig, "base", says="Hi"), FakeLlama(rig, "quant", says="Hi")
    base.reuses = quant.reuses = False  # like a hybrid model with no checkpoint
    result = rig(*drift, "--profile", "quant", "--tokens", 60, "--all-tokens")
    assert 900 < quant.prefilled <= 18 * 60 and result.json["baseline"]["turns"] < 20


@pytest.mark.recordings
def test_an_import_gives_every_turn_of_both_speakers(rig):
    assert rig("import", RECORDINGS / "airline-gpt41-sierra.json.gz", "--out", "a").status == 0
    folder = RunFolder(rig.folder / "a")
    recorded = {f"{each.task}/{each.trial}": each.conversation() for each in folder.conversations(folder.read())}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RIG_TAU2_DATA", str(PINNED_DATA))
        traffic = asyncio.run(sample_traffic(folder, 0, 3, [], rig.folder / "log"))
    for conversation in traffic:
        spoken = [each for each in recorded[conversation.id][1:] if each.speaker != "tool"]
        assert [(turn.request.role, turn.reply.content) for turn in conversation.turns] == [
            (each.speaker, each.content) for each in spoken
        ]
    assert len(traffic) == 3
