"""Engines are asked what they offer, and need not be the pinned build."""

import shutil
import subprocess
import sys

import pytest

from rig import __version__
from tests.support.builds import build, pinned_server, todays_server, write_program
from tests.support.scripted_model import write_scripted_model
from tests.support.user import OFFLINE, ROOT, eventually

RUN = ("run", "--profile", "model", "--out", "runs/a", "--json")
QUICK = (*RUN, "--no-preflight", "--max-steps", "1")


def command(rig, name="model"):
    return " ".join(rig.journal(event="sitting")[0]["server_commands"][name])


@pytest.mark.parametrize(
    ("known_as", "flag"), [("b8646", "--no-mmap"), ("b9222", "--no-mmap"), ("b11026", "--load-mode none")]
)
def test_the_flagship_profile_plays_airline_on_each_build(rig, known_as, flag):
    rig.env["RIG_LLAMA_SERVER"] = str(todays_server(rig.folder) if known_as == "b11026" else build(known_as[1:]))
    template = (ROOT / "tests/real/templates/qwen35.jinja").read_text()
    script = ["Let me", " see.", "</think>", "\n\n", "Good", " day."]
    weights = write_scripted_model(rig.folder / "small.gguf", script, context=32768, template=template)
    # Only the weights and where they run differ from the shipped profile.
    own = f'weights = "{weights}"\nquant = "F32"\ngpu_layers = 0\nargs = ["--threads", 1]'
    rig.write("profiles/model.toml", f'extends = "qwen122b-q4"\n{own}')
    result = rig(*RUN, "--domain", "airline", *OFFLINE, "--limit", "1", "--max-steps", "4")

    assert (result.status, result.outcomes, result.json["agent"]["reasoning_tokens"]) == (0, ["step_limit"], 4)
    assert result.json["pins"]["agent"]["effective"]["build"] == known_as and flag in command(rig)


@pytest.mark.parametrize(
    ("lines", "says"),
    [
        ("kv_type = 'f8_e4m3'", "has no 'f8_e4m3' for --cache-type-k. Choose from: f32, f16"),
        ("speculation = 'mtp'", "has no 'mtp' for --spec-type"),
        (
            "args = ['--n-cpu-ffn', 2]",
            "llama.cpp b9222 ({server}) has no flag --n-cpu-ffn. Did you mean '--n-cpu-moe'?",
        ),
        ("env.LLAMA_ARG_MMAP = 'false'", "remove LLAMA_ARG_MMAP from `env`, and set `mmap`"),
        ("env.LLAMA_ARG_NO_CACHE_PROMPT = 0", "remove LLAMA_ARG_NO_CACHE_PROMPT from `env`, and set `prompt_cache`"),
        ("env.LLAMA_ARG_DRAFT_MAX = 16", "has no flag --draft."),
    ],
)
def test_what_a_build_lacks_is_refused_before_any_download(rig, lines, says):
    rig.env["HF_HUB_OFFLINE"] = "1"
    rig.write("profiles/model.toml", f'model = "us/big"\ncontext = 4096\ngpu_layers = 0\n{lines}')
    assert says.format(server=pinned_server()) in rig("pin", "model").error(2)


def test_an_optional_flag_is_left_out_and_a_needed_one_is_an_error(rig, tiny):
    hiding = f'#!/bin/sh\n[ "$1" = --help ] || exec {pinned_server()} "$@"\n{pinned_server()} --help | grep -v -e '
    tiny(f'binary = "{write_program(rig.folder / "old", hiding + "--fit -e --mmap")}"')
    assert rig(*QUICK).status == 0 and "--fit" not in command(rig)
    rig.write("profiles/unmapped.toml", 'extends = "model"\nmmap = false')
    assert "has no flag --no-mmap, which these settings need" in rig("pin", "unmapped").error(2)


def test_a_program_that_cannot_start_is_quoted_before_any_download(rig):
    broken = write_program(rig.folder / "broken", "#!/bin/sh\necho 'libamdhip64.so.7: cannot open' >&2; exit 127")
    rig.write("profiles/model.toml", f'model = "us/big"\ncontext = 4096\nbinary = "{broken}"')
    assert "libamdhip64.so.7: cannot open" in rig("pin", "model").error(1)


def test_k_and_v_have_types_of_their_own(rig, tiny):
    tiny("kv_type = 'Q8_0/q4_0'")
    assert rig("pin", "model", "--json").json["lock"]["effective"]["kv_type"] == "q8_0/q4_0"


def test_a_file_that_an_argument_names_is_part_of_the_series(rig, tiny):
    cache = rig.write("my words.gbnf", 'root ::= "a"')
    tiny(f'args = ["--threads", 1, "--grammar-file", "{cache}", "--log-file", "{rig.folder}/own.log"]')
    assert len(rig(*QUICK).json["pins"]["agent"]["effective"]["files"]) == 1
    assert rig("resume", "a", "--trials", "2").status == 0
    cache.write_text('root ::= "b"')
    assert "effective.files" in rig("resume", "a", "--trials", "3").error(2)


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_server_in_a_container_is_measured_and_ends_with_rig(rig, tiny, is_killed):
    """Like `podman exec`, this wrapper has another process start the server, and passes no signal on."""
    detach = "import subprocess, sys, time; subprocess.run(['setsid', '-f', *sys.argv[1:]]); time.sleep(600)"
    wrapper = f'#!/bin/sh\ncase $1 in --model) set -- {sys.executable} -c "{detach}" {pinned_server()} "$@";;\n'
    wrapper += f'*) set -- {pinned_server()} "$@";; esac\nexec "$@"'
    tiny(f'binary = "{write_program(rig.folder / "toolbox", wrapper)}"\nrun.max_steps = {100 if is_killed else 2}')
    assert shutil.which("setsid")
    process = rig.start(*RUN, "--no-preflight")
    if is_killed:
        eventually(lambda: rig.journal(event="called"))
        process.kill()
    else:
        assert rig.finish(process).json["hardware"]["peak_server_rss_bytes"] > 40 * 2**20
    eventually(lambda: not rig.children(), 10)


def test_exported_settings_are_named_as_dropped_with_the_line_that_passes_them(rig, tiny):
    tiny()
    rig.env |= {"GGML_CUDA_FORCE_MMQ": "1", "ROCBLAS_USE_HIPBLASLT": "1"}
    warning = rig("pin", "model").err
    assert 'GGML_CUDA_FORCE_MMQ = "1"' in warning and 'ROCBLAS_USE_HIPBLASLT = "1"' in warning
    assert "OPENBLAS_NUM_THREADS" not in warning  # rig sets that for itself


def test_the_version_has_the_commit(rig):
    commit = subprocess.run(["git", "rev-parse", "--short", "HEAD"], cwd=ROOT, capture_output=True, text=True).stdout
    assert rig("--version").out.startswith(f"rig {__version__} (commit {commit.strip() or 'unknown'}")


def test_b8646_is_asked_for_every_call_of_a_turn(rig):
    rig.env["RIG_LLAMA_SERVER"] = str(build("8646"))
    call = "<tool_call>\n<function=calculate>\n<parameter=expression>\n{}\n</parameter>\n</function>\n</tool_call>"
    script = ["Hm.", "</think>", "\n\n", call.format("1 + 1"), "\n" + call.format("2 + 2")]
    template = (ROOT / "tests/real/templates/qwen35.jinja").read_text()
    weights = write_scripted_model(rig.folder / "small.gguf", script, template=template)
    rig.write("profiles/model.toml", f'weights = "{weights}"\ncontext = 8192\ngpu_layers = 0\nargs = ["--threads", 1]')
    rig.serve(lambda _: "Hello.", "customer")
    rig.run("--user", "customer", "--limit", "1", "--max-steps", "2")
    assert len(rig.journal(event="called")[1]["call"]["reply"]["tool_calls"]) == 2


def test_thinking_that_the_server_ends_at_once_is_refused(rig):
    rig.env["RIG_LLAMA_SERVER"] = str(build("8646"))
    template = (ROOT / "tests/real/templates/qwen35.jinja").read_text()
    script = ["Let me", " see.", "</think>", "\n\n", "Good", " day."]
    weights = write_scripted_model(rig.folder / "small.gguf", script, template=template)
    own = f'weights = "{weights}"\ncontext = 8192\ngpu_layers = 0\nagent.thinking = true'
    rig.write("profiles/model.toml", f'{own}\nargs = ["--threads", 1, "--reasoning-budget", 0]')
    assert "--reasoning-budget 0 keeps the model from thinking" in rig(*RUN, "--suite", "selection").error(1)
