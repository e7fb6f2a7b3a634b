"""Against a real llama-server, which rig installs."""

import asyncio
import json
import shutil
import signal

import pytest

from rig.profiles.loading import load_profile
from rig.schema.chat import Request
from rig.schema.profile import Sampling
from rig.servers.model import ModelClient
from rig.servers.pool import ServerPool
from tests.support.builds import pinned_server
from tests.support.user import ROOT, eventually

RUN = ("run", "--profile", "model", "--out", "runs/a", "--json")
QUICK = (*RUN, "--no-preflight", "--max-steps", "1")


def llama_server(rig):
    return next(child for child in rig.children() if child.name() == "llama-server")


def test_a_run_is_metered_pinned_and_leaves_no_process(rig, tiny):
    tiny('kv_type = "F32"')
    rig.env |= {"LLAMA_ARG_N_PREDICT": "1", "LLAMA_ARG_TOP_K": "7", "LLAMA_API_KEY": "locked"}
    result = rig(*RUN)
    summary, effective = result.json, result.json["pins"]["agent"]["effective"]

    assert (result.status, result.outcomes, rig.children()) == (0, ["step_limit"], [])
    assert (effective["backend"], effective["context"], effective["slots"], effective["kv_type"]) == (
        "CPU",
        8192,
        1,
        "f32",
    )
    assert (effective["default_sampling"]["top_k"], summary["agent"]["completion_tokens"]) == (40, 2 * 8)
    assert summary["unverified"]["agent"] == [] and summary["marks"] in ([], ["shared"])
    assert summary["agent"]["cached_tokens"] > 0.9 * summary["agent"]["prompt_tokens"] > 9000
    assert summary["agent"]["decode_tps"] > 0 and summary["hardware"]["peak_server_rss_bytes"] > 10 * 2**20
    start = rig.journal(event="sitting")[0]
    assert start["preflight"]["cache_survives"] and "127.0.0.1" in start["server_commands"]["model"]
    assert "model loaded" in (rig.folder / "runs/a/server.log").read_text()
    assert json.loads((rig.folder / "pins/model.lock.json").read_text()) == summary["pins"]["agent"]


@pytest.mark.parametrize(
    ("lines", "says"),
    [
        ('template = "plain.jinja"', "drops the tools"),
        ('template = "strict.jinja"', "The user must speak first"),
        ("context = '16k'", "asks for context = 16384, but the server runs 8192"),
        ("context = 2048", "the first prompt does not fit"),
        ("gpu_layers = 'all'\ndevices = [63]", "names device 63"),
    ],
)
def test_preflight_refuses_what_would_void_the_night(rig, tiny, lines, says):
    rig.write("profiles/plain.jinja", "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:")
    strict = (
        "{% if messages[1] and messages[1].role == 'assistant' and messages[0].role == 'system' %}{{"
        " raise_exception('The user must speak first') }}{% endif %}"
    )
    rig.write("profiles/strict.jinja", strict + (ROOT / "profiles/smoke.jinja").read_text())
    tiny(lines)
    result = rig(*RUN)
    assert says in result.error(result.status or 1)
    assert (
        not rig.children() and not (rig.folder / "pins").exists() and not (rig.folder / "runs/a/manifest.json").exists()
    )


def test_a_gpu_profile_never_runs_on_the_cpu(rig, tiny):
    tiny(
        "gpu_layers = 'all'\nenv = {CUDA_VISIBLE_DEVICES = '', GGML_VK_VISIBLE_DEVICES = '', ROCR_VISIBLE_DEVICES = ''}"
    )
    assert "sees none" in rig(*RUN).error(1)


def test_doctor_reports_a_disabled_prompt_cache(rig, tiny):
    tiny('args = ["--threads", 1, "--cache-ram", 0]')
    found = rig("doctor", "--profile", "model", "--json").json
    assert found["cache_survives"] is False and "8 to 10 times" in " ".join(found["warnings"])
    assert found["speeds"]["prefill_tps"] > 0 and found["speeds"]["decode_tps"] > 0


def test_one_changed_byte_of_the_weights_is_refused_until_it_is_pinned(rig, tiny, tiny_model):
    tiny()
    copy = rig.folder / "my models" / "é.gguf"
    copy.parent.mkdir()
    shutil.copy(tiny_model, copy)
    assert rig("pin", "model").status == 0
    series = rig(*QUICK, "--weights", copy).json["series"]

    with copy.open("r+b") as file:
        file.seek(-4, 2)
        file.write(b"\x01")
    shutil.copystat(tiny_model, copy)
    again = [word.replace("runs/a", "runs/b") for word in QUICK]
    error = rig(*again, "--weights", copy).error(2)
    assert "weights:" in error and f"rig pin model --weights '{copy}'" in error
    assert "pins have changed" in rig("resume", "a", "--trials", "2").error(2)
    rig("pin", "model", "--weights", copy)
    assert rig(*again, "--weights", copy).json["series"] != series


def test_a_server_that_dies_at_start_is_quoted(rig, tiny):
    tiny()
    error = rig(*RUN, "--weights", rig.write("broken.gguf", "<html>Not Found</html>")).error(1)
    assert "invalid magic" in error and "runs/a/server.log" in error
    assert rig(*QUICK).status == 0


def test_a_load_that_stops_progressing_is_an_error(rig, tiny):
    tiny()
    stuck = rig.write(
        "stuck",
        f"#!/bin/sh\ncase $1 in --help|--version) exec {pinned_server()} $1;; esac\n"
        "(trap '' TERM; sleep 600) &\nwhile :; do echo waiting $(date +%N); sleep 0.1; done",
    )
    stuck.chmod(0o755)
    rig.env["RIG_LLAMA_SERVER"] = str(stuck)
    assert "made no progress" in rig(*RUN, "--stall-timeout", "2s").error(1)
    assert not rig.children()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_server_killed_or_wedged_mid_episode_is_restarted(rig, tiny, number):
    tiny("agent.max_tokens = 32\nrun.max_steps = 8")
    process = rig.start(*RUN, "--no-preflight", "--stall-timeout", "3s")
    eventually(lambda: len(rig.journal(event="called")) >= 2)
    llama_server(rig).send_signal(number)
    result = rig.finish(process)
    assert (result.status, result.outcomes, result.json["episodes"][0]["turns"]) == (0, ["step_limit"], 8)
    assert (len(rig.journal(event="server_restarted")), len(rig.journal(event="called")), rig.children()) == (1, 9, [])


def test_nothing_outlives_a_kill_of_rig(rig, tiny):
    tiny("run.max_steps = 100")
    tiny("slots = 2\ncontext = 4096", "other")
    process = rig.start(*RUN, "--no-preflight", "--user", "other")
    eventually(lambda: rig.journal(event="called"))
    assert [child.name() for child in rig.children()].count("llama-server") == 2
    process.kill()
    eventually(lambda: not rig.children(), 10)


def test_reasoning_tokens_are_the_count_that_a_grammar_forces(rig, tiny, monkeypatch):
    tiny()
    monkeypatch.chdir(rig.folder)

    async def think(pool, profile):
        async with pool.open([profile], wait=False):
            server = (await pool.load({"agent": profile}, lambda name: rig.folder / f"{name}.log"))["agent"]

            async def tokens(text):
                return (await server.api.json("/tokenize", {"content": text}))["tokens"]

            thought, rest = await tokens("<think>Two and two make four, so I say four"), await tokens("</think>Four.")
            grammar = "root ::= " + " ".join(f"<[{token}]>" for token in thought + rest)
            server.engine.adapt = lambda body: body | {"grammar": grammar}
            request = Request("agent", [{"role": "user", "content": "2 + 2?"}])
            return len(thought), len(rest), await ModelClient(server).generate(request, Sampling())

    thought, rest, call = asyncio.run(think(ServerPool(), load_profile("model")))
    assert (call.reply.reasoning, call.reply.content) == ("Two and two make four, so I say four", "Four.")
    assert (call.meter.reasoning_tokens, call.meter.reasoning_counted_by) == (thought, "stream")
    assert call.meter.completion_tokens == thought + rest + 1


@pytest.mark.parametrize("suite", ["tooltrap", "selection"])
def test_a_trace_suite_has_speed_and_telemetry_beside_its_score(rig, tiny, suite):
    tiny()
    summary = rig(*RUN, "--suite", suite, "--limit", "4").json
    assert (summary["scored"], summary["passed"]) == (12 if suite == "tooltrap" else 4, 0)
    assert summary["groups"] and summary["agent"]["decode_tps"] > 0 and summary["hardware"]["peak_server_rss_bytes"] > 0


def test_a_comparison_swaps_real_servers_and_resumes(rig, tiny):
    tiny("run.limit = 4")
    tiny("kv_type = 'f32'", "wide")
    process = rig.start(*RUN, "--profile", "wide", "--no-preflight")
    eventually(lambda: rig.journal("runs/a/wide", "called"))
    assert [child.name() for child in rig.children()].count("llama-server") == 1
    process.send_signal(signal.SIGINT)
    assert rig.finish(process).status == 130
    found = rig("resume", "a", "--json").json
    assert (found["pairs"], found["timings_compare"], found["pins_that_differ"]["agent.effective.kv_type"]) == (
        4,
        True,
        ["f16", "f32"],
    )


def test_the_endpoint_example_attaches_to_a_running_server(rig, tiny):
    tiny("run.max_steps = 200\nrun.limit = 50")
    owner = rig.start(*RUN, "--no-preflight")  # only to have a server up
    start = eventually(lambda: rig.journal(event="sitting"))[0]
    owner.send_signal(signal.SIGSTOP)
    command = start["server_commands"]["model"]
    url = f"http://127.0.0.1:{command[command.index('--port') + 1]}"
    rig.write("profiles/mine.toml", f'extends = "endpoint"\nurl = "{url}"\nagent.max_tokens = 8\nuser.max_tokens = 8')
    summary = rig.run("--limit", "1", "--max-steps", "2", profile="mine", out="runs/b").json
    assert (summary["outcomes"], summary["pins"]["agent"]["effective"]["model"]) == ({"step_limit": 1}, "tiny.gguf")
    assert {"weights", "kv_type"} <= set(summary["unverified"]["agent"]) and "context" not in summary["unverified"][
        "agent"
    ]
    assert summary["agent"]["prefill_tps"] > 0 and summary["hardware"]["peak_server_rss_bytes"] > 10 * 2**20


def test_episodes_that_share_a_wedged_server_restart_it_once(rig, tiny):
    tiny("slots = 3\nagent.max_tokens = 32\nrun.limit = 3\nrun.concurrency = 3")
    process = rig.start(*RUN, "--no-preflight", "--stall-timeout", "4s")
    eventually(lambda: len(rig.journal(event="called")) >= 3)
    llama_server(rig).send_signal(signal.SIGSTOP)
    assert (rig.finish(process).outcomes, len(rig.journal(event="server_restarted"))) == (["step_limit"] * 3, 1)
