from tests.support.model_server import Says
from tests.support.user import AIRLINE, OFFLINE, chat


def test_a_probe_is_played_once_and_counts_toward_the_run(rig):
    server = rig.serve(chat())
    args = ("--profile", "model", *AIRLINE, "--limit", "7", "--json")
    forecast = rig("plan", *args).json
    assert "5 episodes of a probe" in forecast["source"]
    assert 0 < forecast["seconds"]["p10"] < forecast["seconds"]["p50"] < forecast["seconds"]["p90"]
    assert (forecast["episodes"], forecast["energy_wh"], len(server.requests)) == (7, None, 5 * 3)

    assert "series" in rig("plan", *args).json["source"]
    assert (rig("run", *args).json["scored"], len(server.requests)) == (7, 7 * 3)
    assert len(list((rig.folder / "runs").iterdir())) == 1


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
    slow = rig.serve(lambda _: Says("Hello.", tokens=3, delay=0.199), "slow")  # 10 tokens a second
    forecast = rig("plan", "--profile", "slow", "--domain", "airline", *OFFLINE, "--limit", "3", "--json").json
    assert "'model', by their tokens" in forecast["source"]
    assert 25 < forecast["seconds"]["p50"] - forecast["profiles"][0]["load_seconds"] < 35  # 3 episodes of 100 tokens
    assert len(slow.requests) <= 5
    assert [path.name for path in (rig.folder / "runs").iterdir()] == ["a"]
