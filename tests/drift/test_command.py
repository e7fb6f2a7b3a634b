"""`rig drift` as a user runs it, on servers whose probabilities and faults are set."""

import json
import shlex
import signal
import time

import pytest

from tests.drift.fake_llama import CALL, FakeLlama
from tests.support.model_server import Raw
from tests.support.user import eventually

DRIFT = ("drift", "--baseline", "base", "--json")
SHORT = (*DRIFT, "--tokens", 300)


def rows(result):
    return {row["profile"]: row for row in result.json["profiles"]}


def test_profiles_are_ordered_shown_and_added_without_the_baseline(rig):
    base = FakeLlama(rig, "base")
    FakeLlama(rig, "near", 0.1)
    FakeLlama(rig, "far", says=f"I will look. {CALL.replace('A17', 'A71')}", template="other")
    first = rig(*SHORT, "--profile", "near")
    assert first.status == 0 and "Forecast" in first.err
    base.server.close()
    result = rig(*SHORT, "--profile", "far")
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
    assert [(each["kind"], each["runs"][0]["state"]) for each in rig("ls", "--json").json] == [("drift", "complete")]
    assert "is a measurement" in rig("resume", folder).error(2)
    assert (folder / "telemetry.jsonl").stat().st_size and (rig.folder / "pins/far.lock.json").exists()
    assert "another --tokens" in rig(*DRIFT, "--profile", "near", "--out", folder).error(2)


@pytest.mark.parametrize("thoughts", [0, 700])
def test_by_default_a_quant_takes_15_minutes_and_five_with_their_baseline_two_hours(rig, thoughts):
    says = ("<think>" + " hmm" * thoughts + " </think>" if thoughts else "") + " word" * 40
    base, quant = FakeLlama(rig, "base", says=f"{says} {CALL}"), FakeLlama(rig, "quant", says=f"{says} {CALL}")
    quant.script[-3] = 1  # so that it also writes calls of its own
    result = rig(*DRIFT, "--profile", "quant", "--all-tokens")
    baseline, each = (server.prefilled / 210 + server.decoded / 20 for server in (base, quant))
    row = rows(result)["quant"]

    assert each <= 15 * 60 and baseline + 5 * each < 2 * 3600
    assert result.json["seconds_per_profile"] == pytest.approx(each, rel=0.15)
    assert row["tokens"] > 2000 and row["conversations"] >= 12 and len(row["worst_calls"]) == 3
    assert row["parts"]["thinking"]["tokens"] <= 96 * row["turns"] * bool(thoughts)


def test_a_profile_stops_when_its_place_is_clear_and_goes_on_when_another_comes_close(rig):
    for name, noise in {"base": 0, "a": 0.1, "b": 0.5, "like-b": 0.5}.items():
        FakeLlama(rig, name, noise, says=" word" * 24)
    apart = rig(*DRIFT, "--tokens", 1200, "--profile", "a", "--profile", "b")
    total = apart.json["baseline"]["tokens"]
    assert all(row["stopped_early"] and total / 3 <= row["tokens"] < total for row in rows(apart).values())

    close = rows(rig(*DRIFT, "--tokens", 1200, "--profile", "a", "--profile", "b", "--profile", "like-b"))
    assert [close[name]["tokens"] for name in ("a", "b", "like-b")] == [rows(apart)["a"]["tokens"], total, total]
    assert "is not clear" in rig("show").out


def test_it_continues_after_a_kill_a_signal_and_damage_with_the_same_figures(rig):
    base, quant = FakeLlama(rig, "base"), FakeLlama(rig, "quant", 0.3)
    command = (*SHORT, "--profile", "quant", "--all-tokens")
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


def test_a_profile_that_fails_costs_only_its_row(rig):
    names = ("base", "words", "nan", "mute", "down", "flaky", "short")
    servers = {name: FakeLlama(rig, name, 0.1 * (name != "base")) for name in names}
    servers["words"].shift, servers["short"].context = 1, 64
    timings = dict.fromkeys(["prompt_n", "prompt_ms", "predicted_n", "predicted_ms"], 1)
    nan = [{"id": 1, "top_logprobs": [{"id": 1, "logprob": None}]}]
    servers["nan"].fault = lambda _: {"timings": timings, "completion_probabilities": nan}
    servers["mute"].fault = lambda _: {"content": "Hello."}
    servers["down"].fault = lambda _: Raw(500, "out of memory")
    servers["flaky"].fault = {2: Raw(503, "Loading model"), 5: Raw(500, "oops")}.get
    rig.serve(lambda _: "Hello.", "hosted")
    command = (*SHORT, *(word for name in (*names[1:], "hosted") for word in ("--profile", name)))
    result = rig(*command)

    assert result.error(1).count("was not measured") == 5
    causes = {"words": "tokenizer", "nan": "not numbers", "mute": "without the tokens", "down": "out of memory"}
    for name, cause in (causes | {"hosted": "Only llama-server and vLLM"}).items():
        assert cause in rows(result)[name]["error"] and rows(result)[name]["kl"] is None
    assert rows(result)["flaky"]["kl"] > 0 and rows(result)["short"]["turns_too_long"] > 0
    servers["down"].fault = lambda _: None
    again = rows(rig(*SHORT, "--profile", "down"))["down"]
    assert again["error"] is None and again["kl"] > 0


def test_a_model_that_is_swapped_meanwhile_is_not_measured_as_the_first(rig):
    FakeLlama(rig, "base")
    quant = FakeLlama(rig, "quant")
    quant.fault = lambda count: setattr(quant, "template", "new") if count == 4 else None
    assert "has changed" in rig(*SHORT, "--profile", "quant").error(1)


def test_bad_input_leaves_no_folder_and_a_newer_format_is_not_touched(rig):
    FakeLlama(rig, "base")
    rig.write("profiles/small.toml", 'extends = "base"\ncontext = 256')
    assert "fits a context of 256" in rig(*SHORT, "--profile", "small").error(2)
    assert "no run at" in rig(*SHORT, "--from", "nowhere").error(2)
    assert not (rig.folder / "runs").exists()
    manifest = rig.write("new/measurement.json", json.dumps({"format": 2}))
    assert "newer rig" in rig(*SHORT, "--out", "new").error(1) and list(manifest.parent.iterdir()) == [manifest]
