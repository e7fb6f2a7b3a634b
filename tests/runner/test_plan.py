import time
from datetime import datetime

import pytest

from rig.analysis.likeness import model_family, talks_alike
from rig.cli.deadline import parse_deadline
from rig.schema.errors import BadInput
from rig.schema.profile import Profile
from tests.support.model_server import Says
from tests.support.projects import calls_yes, write_suite
from tests.support.runs import manifest
from tests.support.user import OFFLINE, chat

MINE = ("--suite", "mine", "--json")


def test_a_probe_is_played_once_and_counts_toward_the_run(rig, tiny):
    tiny()
    write_suite(rig, tasks="abcdefg")
    args = ("--profile", "model", *MINE, "--limit", "7", "--no-preflight")
    planned = rig("plan", *args)
    forecast = planned.json
    assert "5 episodes of a probe" in forecast["source"] and "takes its episodes over" in planned.err
    assert 0 < forecast["seconds"]["p10"] < forecast["seconds"]["p50"] < forecast["seconds"]["p90"]
    assert (forecast["episodes"], forecast["energy_wh"]) == (7, None)

    assert "series" in rig("plan", *args).json["source"]
    played = rig("run", *args).json
    (folder,) = (rig.folder / "runs").iterdir()
    assert (played["scored"], len(rig.journal(folder, "ended"))) == (7, 7)
    assert "5 episodes came from the probe of `rig plan`, played by 'model'" in " ".join(played["notes"])


def test_a_probe_of_unverified_weights_counts_for_no_run(rig):
    write_suite(rig, tasks="abcdef")
    server, args = rig.serve(calls_yes), ("--profile", "model", *MINE, "--no-preflight")
    assert "plays these tasks again" in rig("plan", *args).err
    server.respond = lambda _: "No."  # its owner loads another model
    played = rig("run", *args)
    assert played.outcomes == ["failed"] * 6
    rig.serve(calls_yes, "other")
    rig("run", "--profile", "other", *MINE, "--no-preflight", "--out", "runs/other")
    found = rig("compare", played.json["series"], "other", "--json").json
    assert (found["losses"], len(found["left_out"])) == (6, 1)


def test_from_a_run_needs_no_profile_or_server(rig):
    server = rig.serve(chat(delay=0.05))
    seconds = rig.run("--limit", "5").json["seconds"]
    server.close()
    (rig.folder / "profiles/model.toml").unlink()

    forecast = rig("plan", "--from", "a", "--trials", "4", "--for", f"{seconds * 8:.0f}s", "--json").json
    assert forecast["episodes"] == 200
    assert forecast["seconds"]["p10"] < 40 * seconds < forecast["seconds"]["p90"]
    assert forecast["episodes_by_deadline"]["p10"] < 40 < forecast["episodes_by_deadline"]["p90"]
    whole = rig("plan", "--from", "a", "--boxes", "2", "--json").json
    assert whole["profiles"][0]["interval_width"] < forecast["profiles"][0]["interval_width"]
    assert "--concurrency" in rig("plan", "--from", "a", "--concurrency", "8").error(2)
    assert "points wide" in rig("plan", "--from", "a").out
    assert "another benchmark" in rig("plan", "--from", "a", "--domain", "retail").error(2)


def test_another_profiles_tokens_are_scaled_by_measured_speed(rig):
    rig.serve(chat(2))
    rig.run("--limit", "3")
    slow = rig.serve(lambda _: Says("Hello.", tokens=3, delay=0.199), "model-Q8_0")  # 10 tokens a second
    forecast = rig("plan", "--profile", "model-Q8_0", "--domain", "airline", *OFFLINE, "--limit", "3", "--json").json
    assert "'model', using their token counts" in forecast["source"]
    assert 25 < forecast["seconds"]["p50"] - forecast["profiles"][0]["load_seconds"] < 35  # 3 episodes of 100 tokens
    assert len(slow.requests) <= 6  # preflight alone
    assert [path.name for path in (rig.folder / "runs").iterdir()] == ["a"]


def test_endpoints_that_share_only_a_model_name_share_no_episodes(rig):
    def serve(respond, name):
        server = rig.serve(respond, name)
        rig.write(f"profiles/{name}.toml", f'engine = "endpoint"\nurl = "{server.url}"\nmodel = "local"')
        return server

    write_suite(rig, tasks="abcdef")
    good, _ = serve(calls_yes, "good"), serve(lambda _: "No.", "bad")
    rig("plan", "--profile", "good", *MINE, "--no-preflight")
    assert "a probe" in rig("plan", "--profile", "bad", *MINE, "--no-preflight", "--seed", "1").json["source"]
    bad = rig("run", "--profile", "bad", *MINE, "--no-preflight", "--seed", "300")
    assert bad.outcomes == ["failed"] * 6

    own = rig("run", "--profile", "good", *MINE, "--no-preflight")
    assert (own.json["passed"], own.json["series"], len(good.requests)) == (6, bad.json["series"], (5 + 6) * 2)

    serve(calls_yes, "good")  # the same profile, at another URL
    moved = rig("run", "--profile", "good", *MINE, "--no-preflight", "--limit", "1")
    assert "of series" not in moved.err and "of series" in own.err + bad.err
    assert moved.json["episodes"][0]["limit"]["seconds"] is None


def test_a_model_that_is_seen_to_think_borrows_nothing_from_one_that_did_not(rig):
    write_suite(rig)
    rig.serve(calls_yes)
    rig("run", "--profile", "model", *MINE, "--no-preflight")
    rig.serve(lambda _: Says("Done.", reasoning="Hmm."), "model-Q8_0")
    assert "using their token counts" not in rig("run", "--profile", "model-Q8_0", *MINE, "--out", "elsewhere").err
    assert "a probe" in rig("plan", "--profile", "model-Q8_0", *MINE).json["source"]


@pytest.mark.parametrize("role", ["agent", "user"])
@pytest.mark.parametrize("change", [{"thinking": False}, {"reasoning_effort": "low"}, {"max_tokens": 512}, {}])
def test_only_a_like_profile_lends_its_tokens(role, change):
    def with_profile(**fields):
        return one.model_copy(update={"profiles": one.profiles | {role: Profile(name="other", **fields)}})

    one = manifest("qwen-4b")
    assert talks_alike(one, with_profile(model="org/Qwen-4B-GGUF", quant="Q8_0", **{role: {"temperature": 1}}))
    assert not talks_alike(one, with_profile(model="qwen-4b" if change else "gemma-4b", **{role: change}))


def test_a_family_is_a_models_name_without_its_quant_or_format():
    alike = [
        "unsloth/Qwen3.5-4B-MTP-GGUF",
        "/w/Qwen3.5-4B-UD-Q4_K_XL-00001-of-00003.gguf",
        "qwen3.5:4b",
        "Qwen3.5-4B-FP8",
    ]
    others = ["Qwen3-4B", "Qwen3.5-9B", "Qwen3.5-4B-Thinking"]
    assert len(set(map(model_family, alike))) == 1 and len(set(map(model_family, alike + others))) == 4


def test_a_deadline_that_has_just_passed_asks_for_a_duration(rig):
    rig.serve(chat())
    assert "--for" in rig.run(
        "--limit", "1", "--until", time.strftime("%H:%M", time.localtime(time.time() - 60))
    ).error(2)
    night = datetime(2027, 1, 5, 0, 10).timestamp()
    with pytest.raises(BadInput, match="less than 60 minutes ago"):
        parse_deadline("23:11", None, night)
    assert [parse_deadline(*each, night) - night for each in (("23:10", None), ("00:05", "8h"))] == [
        23 * 3600,
        8 * 3600,
    ]
