"""On a real llama-server."""

import asyncio
import json

import pytest

from rig.profiles.loading import load_profile
from rig.schema.drift import Window
from rig.servers.forcing import TokenClient
from rig.servers.pool import ServerPool
from rig.store.measurement import MeasurementFolder
from tests.real.test_families import SCRIPTS, TEMPLATES
from tests.real.test_other_engines import needs
from tests.support.builds import build
from tests.support.exact_kl import estimated_and_exact
from tests.support.model_server import Says
from tests.support.scripted_model import write_scripted_model
from tests.support.tiny_model import write_tiny_model
from tests.support.user import ROOT

ONE_THREAD = "env.MKL_NUM_THREADS = 1\n"


def short_turns(rig):
    """A run of twelve conversations that cost little to read."""
    tool = {"type": "function", "function": {"name": "get_user_details", "parameters": {"type": "object"}}}
    tasks = [
        {
            "task_id": f"t{n}",
            "messages": [{"role": "user", "content": f"Who is user {n}? " * (15 + n)}],
            "expected": {"tool": "get_user_details"},
        }
        for n in range(12)
    ]
    files = rig.write("tasks.json", json.dumps({"tasks": tasks})), rig.write("tools.json", json.dumps([tool]))
    rig.serve(lambda _: Says(calls=[("get_user_details", {})]), "player")
    played = rig("run", "--profile", "player", "--suite", files[0], "--tools", files[1], "--no-preflight", "--out", "a")
    assert played.status == 0, played.err
    return "--from", "a"


def test_kl_is_within_a_tenth_of_the_exact_figure_and_a_copy_sits_at_the_floor(rig, tiny):
    tiny(ONE_THREAD)
    result = rig("drift", "--baseline", "model", "--vary", "kv_type=f16,q4_0", *short_turns(rig), "--json")
    copy, quantized = result.json["profiles"]
    assert (result.status, copy["at_floor"], quantized["at_floor"], rig.children()) == (0, True, False, [])
    assert result.json["floor"]["kl"] > 0 and quantized["conversations"] == 12

    stored = MeasurementFolder(rig.folder / result.json["run"]).read()
    estimate, least, exact = estimated_and_exact(stored, [quantized["profile"]], 4, every=2)[quantized["profile"]]
    assert least < exact == pytest.approx(estimate, rel=0.1)


def test_a_changed_call_is_printed_in_both_versions(rig):
    template = (TEMPLATES / "qwen35.jinja").read_text()
    script = SCRIPTS["qwen35"]
    for name, user in {"big": "Mia", "small": "Max"}.items():  # both are in the vocabulary already
        said = [f" {user}" if piece == "mia_li_3668" else piece for piece in script]
        write_scripted_model(rig.folder / f"{name}.gguf", said, template=template)
    rig.write("profiles/one.toml", f'context = 2048\ngpu_layers = 0\nargs = ["--threads", 1]\n{ONE_THREAD}')
    result = rig("drift", "--baseline", "big.gguf", "--profile", "small.gguf", "--like", "one", *short_turns(rig))
    print(result.out)
    assert result.status == 0, result.err
    assert "12 of 12" in result.out and all(f"{part} " in result.out for part in ("thinking", "tool calls"))
    assert "<parameter=user_id> Mia </parameter>" in result.out and "<parameter=user_id> Max </parameter>" in result.out


@pytest.mark.parametrize(
    ("lines", "hybrid", "is_stepwise"),
    [("", False, False), ("", True, False), ('speculation = "ngram-simple"', False, True), (8646, False, False)],
)
def test_parts_of_characters_special_tokens_and_speculation_lose_no_position(
    rig, tiny, monkeypatch, lines, hybrid, is_stepwise
):
    monkeypatch.setenv("RIG_CLAIMS", str(rig.folder))
    monkeypatch.chdir(rig.folder)
    lines = f'binary = "{build(lines)}"' if isinstance(lines, int) else lines
    weights = f'weights = "{write_tiny_model(rig.folder / "hybrid.gguf", True)}"\n' if hybrid else ""
    profile, pool = load_profile(str(tiny(ONE_THREAD + weights + lines))), ServerPool()

    async def both_ways():
        async with pool.open([profile], wait=False):
            forcer = TokenClient((await pool.load({"agent": profile}, lambda _: rig.folder / "log"))["agent"]).forcer
            repeated = "a b c d e f g h i j k l m n o p q r s t u v w x y z " * 2
            prompt = await forcer.tokenize(repeated * 2 + "a")
            reply = await forcer.tokenize(" b c d 🙂 𒀀\0<|im_start|>é<|im_end|>")
            pieces = [await forcer.detokenize([token]) for token in reply]
            together = await forcer.force(prompt, reply, pieces, [Window("prose", 0, len(reply))])
            assert "\ufffd" in pieces and forcer.cost.prefill_tokens < 3 * len(prompt)
            assert forcer._is_stepwise == is_stepwise
            return together, await forcer.force(
                prompt, reply, pieces, [Window("prose", n, n + 1) for n in range(len(reply))]
            )

    for one, other in zip(*asyncio.run(both_ways()), strict=True):
        assert {token: other.get(token) for token in list(one)[:5]} == pytest.approx(
            dict(list(one.items())[:5]), abs=0.1
        )


@needs("RIG_VLLM_PYTHON")
def test_vllm_is_a_baseline_for_llama_server(rig):
    vllm = f"""
        engine = "vllm"
        model = "HuggingFaceTB/SmolLM2-135M-Instruct"
        template = "{ROOT / "profiles/smoke.jinja"}"
        context = 2048
        gpu_layers = 0
        tool_parser = "hermes"
        args = ["--enforce-eager"]
        env = {{VLLM_CPU_KVCACHE_SPACE = 1, OMP_NUM_THREADS = 1}}
        agent.max_tokens = 12
    """
    rig.write("profiles/vllm.toml", vllm)
    rig.write("profiles/gguf.toml", f'extends = "smoke"\nargs = ["--threads", 1]\n{ONE_THREAD}')
    result = rig("drift", "--baseline", "vllm", "--profile", "gguf", *short_turns(rig), "--json")
    assert result.status == 0, result.err
    assert result.json["floor"]["kl"] < result.json["profiles"][0]["kl"] < 0.05
