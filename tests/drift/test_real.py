"""On a real llama-server."""

import asyncio
import shlex

import numpy as np
import pytest

from rig.profiles.loading import load_profile
from rig.schema.drift import Answer, Window
from rig.servers.forcing import TokenClient
from rig.servers.pool import ServerPool
from rig.store.measurement import MeasurementFolder
from tests.real.test_families import SCRIPTS, TEMPLATES
from tests.real.test_other_engines import needs
from tests.support.builds import build
from tests.support.exact_kl import exact_logprobs, write_rounded
from tests.support.scripted_model import write_scripted_model
from tests.support.tiny_model import write_tiny_model
from tests.support.user import ROOT

ONE_THREAD = "env.MKL_NUM_THREADS = 1\n"


def test_kl_is_within_a_tenth_of_the_exact_figure_and_a_copy_sits_at_the_floor(rig, tiny, tiny_model, turns):
    rounded = write_rounded(tiny_model, rig.folder / "rounded.gguf", "Q5_0")
    for name, line in {"model": "", "copy": "", "kv": 'kv_type = "q4_0"', "q5": f'weights = "{rounded}"'}.items():
        tiny(ONE_THREAD + line, name)
    profiles = ("--profile", "model", "--profile", "copy", "--profile", "kv", "--profile", "q5")
    result = rig("drift", *profiles, *turns, "--tokens", 80, "--json")
    found = {row["profile"]: row for row in result.json["profiles"]}
    assert (result.status, rig.children()) == (0, []) and result.json["floor"]["kl"] > 0
    assert {name: row["at_floor"] for name, row in found.items()} == {"copy": True, "kv": False, "q5": False}

    answers = MeasurementFolder(rig.folder / result.json["run"]).read().results(Answer)
    p, q = (exact_logprobs(path, answers) for path in (tiny_model, rounded))
    exact = (np.exp(p) * (p - q)).sum(1).mean()
    assert found["q5"]["kl_min"] < exact and found["q5"]["kl"] == pytest.approx(exact, rel=0.1)

    suggested = rig(*shlex.split(result.json["next"])[1:], "--limit", 1, "--no-preflight", "--json")
    assert {each["profile"] for each in suggested.json["against_baseline"]} == {"kv", "q5"}


def test_a_changed_call_is_printed_in_both_versions(rig, turns):
    template = (TEMPLATES / "qwen35.jinja").read_text()
    script = SCRIPTS["qwen35"]
    for name, user in {"big": "Mia", "small": "Max"}.items():  # both are in the vocabulary already
        said = [f" {user}" if piece == "mia_li_3668" else piece for piece in script]
        write_scripted_model(rig.folder / f"{name}.gguf", said, template=template)
    rig.write("profiles/one.toml", f'context = 2048\ngpu_layers = 0\nargs = ["--threads", 1]\n{ONE_THREAD}')
    result = rig("drift", "--baseline", "big.gguf", "--profile", "small.gguf", "--like", "one", "--tokens", 48, *turns)
    assert result.status == 0, result.err
    assert "4 of 4" in result.out and all(f"{part} " in result.out for part in ("thinking", "tool calls"))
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
def test_vllm_is_a_baseline_for_llama_server(rig, turns):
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
    result = rig("drift", "--baseline", "vllm", "--profile", "gguf", *turns, "--json")
    assert result.status == 0, result.err
    assert result.json["floor"]["kl"] < result.json["profiles"][0]["kl"] < 0.05
