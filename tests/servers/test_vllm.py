"""vLLM's command line, against stand-ins that offer what its old and new versions do."""

import sys

import pytest

from rig.schema.profile import Profile
from rig.servers.engines.vllm import Vllm
from tests.support.builds import write_program

FLAGS = """model host port served-model-name max-model-len max-num-seqs tensor-parallel-size chat-template
    tool-call-parser reasoning-parser enable-auto-tool-choice enable-prefix-caching enable-prompt-tokens-details"""
PARSER = """
import argparse, sys
parser = argparse.ArgumentParser()
parser.add_argument("words", nargs="*")
parser.add_argument("--kv-cache-dtype", choices=["auto", "fp8"])
for flag in {flags!r}.split():
    parser.add_argument("--" + flag, **({{"action": argparse.BooleanOptionalAction}} if "enable" in flag else {{}}))
if "--version" in sys.argv:
    sys.exit(print({version!r}))
parser.parse_args([word.removesuffix("=all") for word in sys.argv[1:]])
sys.exit("error: started as " + {way!r} + " " + " ".join(sys.argv[1:]))
"""


def install(rig, version, way, more_flags=""):
    """Returns the profile's lines that find it."""
    code = PARSER.format(flags=f"{FLAGS} {more_flags}", version=version, way=way)
    if way == "script":
        return f'binary = "{write_program(rig.folder / "vllm", f"#!{sys.executable}{code}")}"'
    rig.write(f"site/vllm/entrypoints/{way.replace('.', '/')}.py", code)
    rig.write(f"site/vllm-{version}.dist-info/METADATA", f"Name: vllm\nVersion: {version}")
    rig.write(f"site/vllm-{version}.dist-info/top_level.txt", "vllm")
    return f'binary = "{sys.executable}"\nenv.PYTHONPATH = "{rig.folder}/site"'


def pin(rig, lines):
    rig.write("model/config.json", "{}")
    rig.write("model/model.safetensors", "")
    own = 'engine = "vllm"\nweights = "../model"\ncontext = 4096\ngpu_layers = 0\ntool_parser = "hermes"'
    rig.write("profiles/model.toml", f"{own}\n{lines}")
    return rig("pin", "model")


@pytest.mark.parametrize(
    ("version", "way", "starts", "has_metrics"),
    [
        ("0.11.0", "cli.main", "serve /", False),
        ("0.32.0+cpu", "openai.api_server", "--model /", True),
        ("0.37.0", "cli.main", "serve /", True),
        ("0.37.0", "script", "serve /", True),
    ],
)
def test_each_version_is_started_with_what_it_offers(rig, version, way, starts, has_metrics):
    error = pin(rig, install(rig, version, way, "enable-per-request-metrics" * has_metrics)).error(1)
    assert f"started as {way} {starts}" in error


@pytest.mark.parametrize(
    ("lines", "says"),
    [
        ("kv_type = 'fp8_e5m2'", "has no 'fp8_e5m2' for --kv-cache-dtype"),
        ("speculation = 'mtp'", "vllm 0.11.0"),
        ("args = ['--language-model-only']", "has no flag --language-model-only"),
    ],
)
def test_what_a_version_lacks_is_a_clear_error(rig, lines, says):
    assert says in pin(rig, f"{install(rig, '0.11.0', 'script')}\n{lines}").error(2)


ENTRY_POINT = """#!/opt/bin/python
import sys
from vllm.entrypoints.cli.main import main
if __name__ == "__main__":
    sys.argv[0] = sys.argv[0].removesuffix(".exe")
    sys.exit(main())
"""


@pytest.mark.parametrize(
    ("name", "text", "is_hashed"),
    [
        ("vllm", ENTRY_POINT, False),
        ("python3", '#!/bin/sh\nexec pyenv exec python3 "$@"', False),
        ("vllm", '#!/bin/sh\nexec podman exec box vllm "$@"', True),
    ],
)
def test_only_a_wrapper_counts_among_the_files(tmp_path, name, text, is_hashed):
    engine = Vllm(Profile(name="p", engine="vllm", context=1, tool_parser="hermes"))
    engine.program = [str(write_program(tmp_path / name, text))]
    assert engine.files() == [tmp_path / name] * is_hashed
