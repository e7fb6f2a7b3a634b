"""`rig init`, on commands in the styles that people publish."""

import json
import shlex
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.workflows.command_line import read_command
from tests.support.builds import pinned_server, todays_server, write_program
from tests.support.model_server import Raw
from tests.support.scripted_model import write_scripted_model
from tests.support.user import ROOT

KEY = "sk-local-0123456789abcdef"
PLAY = ("--suite", "selection", "--limit", "1", "--json")
LOCAL = {
    "a service with experts on the CPU": (
        """ROCBLAS_USE_HIPBLASLT=1 {today} \\
             -m models/small.gguf \\   # the first shard
             -ngl 0 --n-cpu-moe 1 -c 16384 -np 2 --flash-attn on -ctk q8_0 -ctv q4_0 \\
             --jinja -b 1024 -ub 1024 -t 1 --no-mmap --mlock \\
             --temp 0.9 --top-p 1.0 --top-k 0 --min-p 0.0 --host 0.0.0.0 --port 11500 --api-key {key}""",
        {"context": 8192, "slots": 2, "kv_type": "q8_0/q4_0", "mmap": False, "env": {"ROCBLAS_USE_HIPBLASLT": "1"}},
        ["--jinja", "--host", "--port", "--api-key", "--mlock"],
    ),
    "a toolbox container in the background": (
        """nohup {toolbox} run -c llama-rocm {real} -m models/small.gguf --alias small --ctx-size 65536 -t 1
           --fit on --sleep-idle-seconds 300 --reasoning off -n 64 > server.log 2>&1 &""",
        {"context": 8192, "gpu_layers": 0, "binary": "./mine.sh", "user": {"thinking": False}},
        ["--alias", "--fit", "--sleep-idle-seconds"],
    ),
    "a script with variables": (
        """export LLAMA_ARG_CTX_SIZE=4096 LLAMA_ARG_NO_MMAP=1 LLAMA_API_KEY=918273; cd models
           LLAMA_ARG_DRAFT_MIN=1 llama-server -m small.gguf -t ${{UNSET:-1}} --port $UNSET
           --reasoning off --draft-max 16 --spec-default&""",
        {"context": 4096, "mmap": False, "speculation": "ngram-mod", "args": ["-t", "1", "--spec-default"]},
        ["LLAMA_API_KEY", "--port", "--draft-min", "--draft-max"],
    ),
    "the project's own image": (
        """docker run --rm --gpus all -p 8080:8080 -v ./models:/weights ghcr.io/ggml-org/llama.cpp:server-cuda
           --model /weights/small.gguf --port 8080 --threads 1 --no-webui --seed 7
           --chat-template-kwargs '{{"enable_thinking": false, "preserve_thinking": true}}'""",
        {"context": 8192, "args": ["--threads", "1", "--chat-template-kwargs", '{"preserve_thinking":true}']},
        ["ghcr.io/ggml-org/llama.cpp:server-cuda", "--port", "--no-webui", "--seed"],
    ),
}


def init(rig, *command):
    rig.env["HF_HUB_OFFLINE"] = "1"
    result = rig("init", "mine", "--json", "--", *command)
    text = (rig.folder / "profiles/mine.toml").read_text() if result.status == 0 else ""
    assert result.status == 0 and KEY not in result.out + result.err + text, result.err
    return tomllib.loads(text), [each["what"] for each in result.json["dropped"]]


@pytest.mark.parametrize("style", LOCAL)
def test_a_pasted_command_becomes_a_profile_that_plays(rig, style):
    command, keys, dropped = LOCAL[style]
    (rig.folder / "models").mkdir()
    template = (ROOT / "tests/real/templates/qwen35.jinja").read_text()
    script = ["Hm.", "</think>", "\n\n", "Good", " day."] if "service" in style else ["Good", " day."]
    write_scripted_model(rig.folder / "models/small.gguf", script, template=template)
    toolbox = write_program(rig.folder / "toolbox", '#!/bin/sh\nshift 3; exec "$@"')
    profile, said = init(
        rig, command.format(today=todays_server(rig.folder), toolbox=toolbox, real=pinned_server(), key=KEY)
    )
    assert ({key: profile[key] for key in keys}, said) == (keys, dropped)
    assert rig("run", "--profile", "mine", *PLAY).json["scored"] == 1


def test_a_repository_and_its_sampling_become_keys(rig):
    command = """LLAMA_CACHE=/data HF_TOKEN=x /nowhere/llama-server -hf us/Big-GGUF:ud-q6_k_xl -ngl 99 -fa 1 -c 180000
        --reasoning on --temperature 0.6 --top-k 20 --repeat-penalty 1.0 -dev CUDA1,CUDA0 -sm tensor --no-mmproj"""
    profile, dropped = init(rig, *shlex.split(command))
    assert profile == {
        "engine": "llama.cpp",
        "model": "us/Big-GGUF",
        "quant": "UD-Q6_K_XL",
        "context": 180224,
        "flash_attention": True,
        "gpu_layers": "all",
        "devices": [1, 0],
        "tensor_parallel": 2,
        "args": ["--repeat-penalty", "1.0"],
        "agent": {"temperature": 0.6, "top_k": 20, "thinking": True},
        "user": {"thinking": True},
    }
    assert dropped == ["LLAMA_CACHE", "HF_TOKEN", "/nowhere/llama-server", "--no-mmproj"]


def test_a_vllm_command_becomes_keys(rig):
    limits = json.dumps({"image": 0})
    command = f"""CUDA_VISIBLE_DEVICES=2,3 vllm serve Qwen/Qwen3.5-27B --host 0.0.0.0 --served-model-name q
        --tensor-parallel 2 --speculative-config.method mtp --speculative-config.num_speculative_tokens=2
        --max_model_len=32k --max-num-seqs 4 --kv-cache-dtype fp8 --limit-mm-per-prompt '{limits}' --api-key {KEY}"""
    profile, dropped = init(rig, *shlex.split(command))
    assert [profile[key] for key in ("model", "context", "slots", "kv_type", "devices", "tensor_parallel")] == [
        *("Qwen/Qwen3.5-27B", 32000, 4, "fp8", [2, 3], 2)
    ]
    assert (profile["tool_parser"], profile["args"]) == ("qwen3_coder", ["--limit-mm-per-prompt", limits])
    assert json.loads(profile["speculation"]) == {"method": "mtp", "num_speculative_tokens": 2}
    assert dropped == ["--host", "--served-model-name", "--api-key"]


def test_paths_inside_values_become_absolute(rig):
    lora = rig.write("lora.gguf", "")
    profile, _ = init(rig, "llama-server", "-m", "a.gguf", "--lora-scaled", "lora.gguf:0.5,./lora.gguf:1")
    assert profile["args"] == ["--lora-scaled", f"{lora}:0.5,{lora}:1"]


def test_a_running_server_becomes_an_endpoint(rig):
    server = rig.serve(lambda _: "Hello", pages={"/v1/models": {"data": [{"id": "one"}, {"id": "two"}]}})
    address = server.url.removeprefix("http://").removesuffix("/v1")
    assert "Choose from: one, two" in rig("init", "mine", "--url", address).error(2)
    assert "Wrote profiles/mine.toml" in rig("init", "mine", "--url", address, "--model", "two").out
    assert rig("run", "--profile", "mine", *PLAY, "--no-preflight").json["scored"] == 1
    assert server.requests[0].body["model"] == "two"
    server.pages["/v1/models"] = Raw(502, "Bad Gateway")
    assert "HTTP 502" in rig("init", "other", "--url", address, "--model", "one").error(1)
    assert "exists already" in rig("init", "mine", "--url", address, "--model", "one").error(2)


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["mine"], "Give either a command"),
        (["../mine", "--", "llama-server", "-m", "a.gguf"], "a name of letters"),
        (["mine", "--", "ollama", "serve"], "--url URL"),
        (["mine", "--", "llama-server", "-c", "4096"], "names no model"),
        (["mine", "--", "llama-server", "-m", "my", "model.gguf"], "Quote a value"),
        (["mine", "--", "llama-server", "-m", "a.gguf", "-c", "lots"], "context: "),
        (["mine", "--", "llama-server -m 'a.gguf"], "Check its quotes"),
        (["mine", "--", "llama-server -m $UNSET"], "has $UNSET, and rig does not know its value"),
        (["mine", "--", "podman exec --env=LLAMA_API_KEY=x box llama-server -m a.gguf"], "hold a key or token"),
    ],
)
def test_a_bad_command_names_the_cause_and_writes_nothing(rig, words, says):
    assert says in rig("init", *words).error(2)
    assert not list(rig.folder.rglob("*.toml"))


@given(st.lists(st.text("abc '\"{}:,=.é", min_size=1).filter(str.strip), max_size=4))
def test_a_command_in_quotes_reads_as_its_words_do(values):
    words = ["llama-server", *(word for place, value in enumerate(values) for word in (f"--flag{place}", value))]
    assert read_command([shlex.join(words)]) == read_command([*words, ""])


def test_a_gguf_file_is_a_profile_by_itself_or_like_another(rig):
    template = (ROOT / "tests/real/templates/hermes.jinja").read_text()
    for name in ("one-Q8_0.gguf", "two.GGUF"):
        write_scripted_model(rig.folder / name, ["Good", " day."], template=template)
    alone = rig("run", "--profile", "one-Q8_0.gguf", "--out", "runs/a", *PLAY, "--no-preflight").json
    assert (alone["profile"], alone["pins"]["agent"]["effective"]["context"]) == ("one-Q8_0", 8192)
    assert rig("resume", "a", "--limit", "2", "--json").json["scored"] == 2

    rig.write("profiles/big.toml", 'model = "us/big"\nquant = "Q4_0"\ncontext = 4096\ngpu_layers = 0\nagent.top_k = 7')
    settings = rig("pin", "two.GGUF", "--like", "big", "--json").json["lock"]["settings"]
    assert [settings["model"], settings["quant"], settings["context"], settings["agent"]["top_k"]] == [
        None,
        None,
        4096,
        7,
    ]
    assert "--like big" in rig("run", "--profile", "one-Q8_0.gguf", "--like", "big", *PLAY).error(2)
    assert "--profile FILE.gguf" in rig("run", "--profile", "big", "--like", "big", *PLAY).error(2)
