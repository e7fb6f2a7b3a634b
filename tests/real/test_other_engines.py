"""Opt-in: each variable names the Python of an environment that has that engine."""

import os

import gguf
import pytest
from gguf.scripts.gguf_new_metadata import MetadataDetails, copy_with_new_metadata

from rig.profiles.loading import load_profile
from rig.servers.weights import find_gguf
from tests.support.user import ROOT

RUN = ("run", "--profile", "model", "--domain", "airline", "--limit", "1", "--out", "runs/a", "--json")
COMMON = """
    context = 8192
    gpu_layers = 0
    tool_parser = "hermes"
    agent.max_tokens = 8
    user.max_tokens = 8
    run = {tau2 = "tau2-nvidia-26.3", max_steps = 4}
"""


def needs(variable):
    return pytest.mark.skipif(variable not in os.environ, reason=f"{variable} names no interpreter")


@needs("RIG_VLLM_PYTHON")
def test_vllm_plays_an_episode(rig):
    own = f"""
        engine = "vllm"
        model = "HuggingFaceTB/SmolLM2-135M-Instruct"
        template = "{ROOT / "profiles/smoke.jinja"}"
        args = ["--enforce-eager"]
        env.VLLM_CPU_KVCACHE_SPACE = 1
    """
    rig.write("profiles/model.toml", own + COMMON)
    result = rig(*RUN)
    effective, agent = result.json["pins"]["agent"]["effective"], result.json["agent"]
    assert (result.status, result.outcomes, rig.children()) == (0, ["step_limit"], [])
    assert [effective[key] for key in ("engine", "backend", "context", "slots", "kv_type")] == [
        "vllm",
        "CPU",
        8192,
        1,
        "auto",
    ]
    assert agent["cached_tokens"] > 5000 and agent["decode_tps"] > 0 and agent["prefill_tps"] > 0


@needs("RIG_LLAMA_CPP_PYTHON")
def test_llama_cpp_python_plays_an_episode(rig, tmp_path):

    # This server takes its template from the weights alone.
    template = MetadataDetails(gguf.GGUFValueType.STRING, (ROOT / "profiles/smoke.jinja").read_text())
    reader, writer = (
        gguf.GGUFReader(find_gguf(load_profile("smoke")).path),
        gguf.GGUFWriter(tmp_path / "smol.gguf", "llama"),
    )
    copy_with_new_metadata(reader, writer, {"tokenizer.chat_template": template}, [])
    rig.write("profiles/model.toml", f'engine = "llama-cpp-python"\nweights = "../smol.gguf"\n{COMMON}')
    result = rig(*RUN)
    effective, agent = result.json["pins"]["agent"]["effective"], result.json["agent"]
    assert (result.status, result.outcomes, rig.children()) == (0, ["step_limit"], [])
    assert [effective[key] for key in ("backend", "context", "kv_type", "prompt_cache")] == ["CPU", 8192, "f16", True]
    assert (agent["completion_tokens"], agent["prompt_tokens"], agent["prefill_tps"]) == (16, None, None)
    assert agent["decode_tps"] > 0

    rig.write("profiles/short.toml", 'extends = "model"\ncontext = 2048')
    short = rig("run", "--profile", "short", "--domain", "airline", "--limit", "1", "--no-preflight", "--json")
    assert (short.outcomes, short.json["agent"]["calls"]) == (["context_overflow"], 1)
