"""On the real llama-server, with the tiny model."""

import asyncio
import json
import time
from pathlib import Path

import pytest

from rig.analysis.bench import timings_of
from rig.profiles.loading import load_profile
from rig.runner.spec import load_agents
from rig.schema.bench import Change, Timing, changed
from rig.schema.errors import RigError
from rig.schema.profile import Profile
from rig.servers.engines import engine_for
from rig.servers.help import Help, ask
from rig.servers.weights import Weights
from rig.store.measurement import MeasurementFolder
from rig.workflows.bench import page, search
from rig.workflows.bench.playing import Player
from rig.workflows.bench.timing import Bench
from rig.workflows.bench.writing import write_profile
from rig.workflows.measurements import describe
from rig.workflows.measuring import MeasurementSpec, measuring
from scripts.simulate_bench import turn
from tests.support.builds import pinned_server


def test_every_round_finds_the_cache_as_a_run_does(rig, tiny):
    tiny()
    ran = rig("run", "--profile", "model", "--limit", 3, "--no-preflight", "--out", "runs/a", "--json").json
    result = rig("bench", "--profile", "model", "--vary", "slots=1", "--from", "runs/a", "--rounds", 2, "--out", "b")
    assert result.status == 0, result.err
    counts = [each[role] for each in ran["episodes"][1:] for role in ("agent", "user")]
    in_the_run = sum(each["prompt_tokens"] - each["cached_tokens"] for each in counts) / sum(c["calls"] for c in counts)
    for timing in MeasurementFolder(rig.folder / "b").read().results(Timing):
        processed = [each.meter.prefill_tokens for each in timing.turns]
        assert min(processed) > 4
        assert sum(processed) / len(processed) == pytest.approx(in_the_run, rel=0.3)
        assert {each.meter.prompt_tokens > 4000 for each in timing.turns} == {True, False}  # both speakers


def test_a_finished_measurement_does_not_pass_to_other_weights_of_the_same_name(rig, tiny, tiny_model):
    tiny()
    (weights := rig.folder / "own.gguf").write_bytes(tiny_model.read_bytes())
    short = ("--rounds", 2, "--turns", 1, "--reply-tokens", 2, "--from", "runs/a", "--json")
    command = ("bench", "--profile", weights, "--like", "model", "--vary", "slots=1", *short)
    rig.serve(lambda _: "Yes.", "mock")
    tasks = [{"task_id": "t", "messages": [{"role": "user", "content": "Hi"}], "expected": {"tool": "find"}}]
    tool = {"type": "function", "function": {"name": "find", "parameters": {"type": "object"}}}
    suite, tools = rig.write("tasks.json", json.dumps({"tasks": tasks})), rig.write("tools.json", json.dumps([tool]))
    rig("run", "--profile", "mock", "--suite", suite, "--tools", tools, "--no-preflight", "--out", "runs/a")
    assert rig(*command).json["state"] == "complete"
    weights.write_bytes(tiny_model.read_bytes()[:-4] + b"\1\2\3\4")
    refused = rig(*command)
    assert "has changed since" in refused.error(2) and not refused.out


OFFERS = [
    Change(kind="batch", label="lucky", args=("-ub", "128")),
    Change(kind="broken", label="broken", args=("--rope-scaling", "sideways")),
    Change(kind="speculation", label="good", keys={"speculation": "ngram-mod"}),
    Change(kind="slots", label="pair", keys={"slots": 2}, concurrency=2),
]


@pytest.fixture
def searched(rig, tiny, monkeypatch):
    """A search with real loads, in which `gain(label, is_screening)` stands in for the clock."""
    monkeypatch.chdir(rig.folder)
    monkeypatch.setenv("RIG_CLAIMS", str(rig.folder))
    folder = MeasurementFolder(Path("b"))

    def run(offers, gain, lines="", deadline=None):
        async def play(self, warm_up, windows):
            labels, seconds = self._profile.name.split("+")[1:], 1
            for label in labels:
                seconds /= gain(label, self._seed == 0)
            greedy = ("x", str("good" in labels)) if self._sampling or not lines else None
            return [turn("x", 0, seconds, 10, seconds).model_copy(update={"greedy": greedy})]

        async def main():
            spec = MeasurementSpec("bench", [load_profile("model")], None, 0, {"profile": ["model"]}, 4)
            async with measuring(spec, folder, wait=False) as session:
                await search.search(Bench(session, 2, 1, 8, deadline))

        tiny(lines)
        monkeypatch.setattr(Player, "play", play)
        monkeypatch.setattr("rig.servers.engines.llama_cpp.LlamaCpp.changes", lambda *_: offers)
        asyncio.run(main())
        return describe(folder)

    return run


def test_winners_are_combined_confirmed_and_written_beside_the_users_file(rig, searched):
    own = rig.write("profiles/model-fast.toml", "# mine")
    gains = {"lucky": 1.01, "good": 1.5, "pair": 1.2}
    document = searched(OFFERS, lambda label, _: gains[label], "agent.temperature = 0.7")
    rows = {row["profile"]: row for row in document["profiles"]}
    assert (rows["model+good+pair"]["verdict"], rows["model+good+pair"]["speedup"]) == ("faster", pytest.approx(1.8))
    assert (rows["model+broken"]["verdict"], rows["model+good"]["interval"]) == ("failed", None)
    assert (own.read_text(), document["search"]["written"]) == ("# mine", "profiles/model-fast-2.toml")
    assert 'extends = "model"' in Path(document["search"]["written"]).read_text()
    fast = load_profile("model-fast-2")
    assert (fast.speculation, fast.slots, fast.run.concurrency, fast.run.limit) == ("ngram-mod", 2, 2, 1)
    assert "It changes greedy replies: 1 of 1 differed." in page(document).notes[-1]
    assert page(document).next[0] == "rig run --profile profiles/model-fast-2.toml --suite tooltrap --suite selection"


def test_settings_that_fail_their_greedy_round_are_not_written(searched):
    plays = iter([2, 2, 2])

    def gain(*_):
        if found := next(plays, None):
            return found
        raise RigError("It crashed.")

    document = searched([OFFERS[2]], gain, "agent.temperature = 0.7")
    assert (document["profiles"][1]["verdict"], document["search"]["written"]) == ("failed", None)


def test_a_winner_by_luck_is_not_written_and_a_deadline_ends_the_screening(searched):
    document = searched([OFFERS[0], OFFERS[2]], lambda _, is_screening: 1 + is_screening, deadline=time.time())
    _, lucky, untried = document["profiles"]
    assert (lucky["speedup"], lucky["verdict"], untried["stage"]) == (1, "noise", None)
    assert document["search"] == {"chosen": "model+lucky", "written": None}
    assert len(timings_of(MeasurementFolder(Path("b")).read().results(Timing), "model", "screen")) == 2


@pytest.mark.parametrize("like", [None, "model", "smoke"])
def test_a_gguf_files_fastest_settings_load_as_they_were_measured(rig, tiny, tiny_model, monkeypatch, like):
    tiny()
    monkeypatch.chdir(rig.folder)
    [base] = load_agents([str(tiny_model)], None, like)
    fastest = changed(base, OFFERS[:1] + OFFERS[2:])
    written = load_profile(str(write_profile(base, fastest)))
    assert (written.serving(), written.settings(), written.run) == (fastest.serving(), fastest.settings(), fastest.run)


def offered(help_text, shape, **keys):
    engine = engine_for(Profile(name="a", context=4096, **keys))
    engine.help = Help(help_text)
    return {change.label: change for change in engine.changes(Weights(Path(), [], 0, shape))}


def test_llama_cpp_is_offered_only_what_its_help_and_the_model_have():
    text = asyncio.run(ask([str(pinned_server()), "--help"], {}))
    head = {"general.architecture": "qwen35", "qwen35.nextn_predict_layers": 1}
    usual = {"ngram-mod", "ngram-simple", "concurrency-4", "concurrency-2", "ubatch-size-2048", "ubatch-size-1024"}
    assert offered(text, {}).keys() == usual | {"flash-off"}
    assert offered(text, head, kv_type="q8_0").keys() == usual | {"draft-mtp"}
    tuned = offered(text, head, speculation="draft-mtp", args=("-ub", "2048"))
    assert tuned.keys() ^ usual == {"no-speculation", "ubatch-size-2048", "ubatch-size-512", "flash-off"}
    assert offered("--port PORT", head, gpu_layers=0).keys() == {"concurrency-2", "flash-off"}


def test_vllm_is_offered_mtp_only_for_a_model_with_a_head():
    keys = {"engine": "vllm", "tool_parser": "hermes"}
    found = offered("  --speculative-config JSON", {"text_config": {"mtp_num_hidden_layers": 1}}, **keys)
    assert json.loads(found["mtp"].keys["speculation"])["method"] == "mtp"
    assert found.keys() - offered("  --speculative-config JSON", {}, **keys).keys() == {"mtp"}
    assert offered("  --port PORT", {}, **keys).keys() == {"concurrency-4", "concurrency-2"}
