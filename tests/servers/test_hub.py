import hashlib
import json
import os
import shutil
import subprocess
import sys

import pytest

from rig.schema.errors import RigError
from rig.schema.record import digest
from rig.system.downloads import download
from tests.servers.test_weights import SHARDS, write_gguf
from tests.support.builds import write_program
from tests.support.hub import COMMIT, Hub, SocksProxy, serving
from tests.support.user import eventually

OLDER = "b" * 40
MIB = 2**20
CHECKPOINT = {"config.json": b"{}", "tokenizer.json": b"[]"} | {
    f"model-0000{number}-of-00002.safetensors": bytes([number]) for number in (1, 2)
}
# It lists what it was given, and then dies.
SERVER = """#!/bin/sh
[ "$1" = --help ] && exec printf '%s\\n' --model --host --port --ctx-size --parallel --cache-type-k --cache-type-v \\
    --flash-attn --n-gpu-layers --device
echo "error: given" $(ls -L "$(dirname "$2")")
exit 3
"""


def is_ambient(name):
    return name.startswith("HF_") or name.lower().endswith("_proxy")


@pytest.fixture
def hub(rig):
    content = write_gguf(rig.folder / "source.gguf").read_bytes()
    files = {name: content + name.encode() for name in [*SHARDS, "Big-Q8_0.gguf", "Big-Q4_K_M.gguf", "mmproj-F16.gguf"]}
    with serving(Hub(files | CHECKPOINT)) as server:
        rig.env = {name: value for name, value in rig.env.items() if not is_ambient(name)}
        rig.env |= {"HF_ENDPOINT": server.url, "HF_HOME": f"{rig.folder}/hf", "RIG_CACHE": f"{rig.folder}/cache"}
        rig.env["RIG_LLAMA_SERVER"] = str(write_program(rig.folder / "server", SERVER))
        yield server


def pin(rig, quant, model="us/big"):
    rig.write("profiles/big.toml", f'model = "{model}"\nquant = "{quant}"\ncontext = 4096\ngpu_layers = 0')
    return rig("pin", "big")


def fill(cache, files, commit=COMMIT):
    """As the hub's client does."""
    home = cache / "models--us--big"
    for name, data in files.items():
        blob, link = home / "blobs" / digest_of(data), home / "snapshots" / commit / name
        for path in (blob, link):
            path.parent.mkdir(parents=True, exist_ok=True)
        blob.write_bytes(data)
        link.symlink_to(os.path.relpath(blob, link.parent))
    return home


def shards_of(hub):
    return {name: hub.files[name] for name in SHARDS}


def stored(rig):
    """The sizes of the files that take room in rig's own cache of models."""
    files = rig.folder.glob("cache/models/models--*/**/*")
    return [file.stat().st_size for file in files if file.is_file() and not file.is_symlink()]


def test_all_shards_of_a_quant_are_downloaded_once(rig, hub):
    result = pin(rig, "ud-q4_k_m")
    assert "from us/big (2 files)" in result.err
    assert "given Big-UD-Q4_K_M-00001-of-00002.gguf Big-UD-Q4_K_M-00002-of-00002.gguf" in result.error(1)
    hub.requests.clear()
    assert "given Big-UD" in pin(rig, "UD-Q4_K_M").error(1)
    assert hub.requests == []


def test_a_missing_quant_lists_those_that_there_are(rig, hub):
    assert "Choose from: Q4_K_M, Q8_0, UD-Q4_K_M." in pin(rig, "Q5_K_M").error(2)
    assert "Hugging Face has no 'us/typo'" in pin(rig, "Q8_0", "us/typo").error(2)


@pytest.mark.parametrize(("commit", "offline"), [(COMMIT, "0"), (OLDER, "0"), (OLDER, "1")])
def test_a_model_in_the_hugging_face_cache_is_used_where_it_lies(rig, hub, commit, offline):
    rig.env["HF_HUB_OFFLINE"] = offline
    before = sorted(fill(rig.folder / "hf/hub", shards_of(hub), commit).rglob("*"))
    assert "00001-of-00002.gguf Big-UD-Q4_K_M-00002-of-00002.gguf" in pin(rig, "UD-Q4_K_M").error(1)
    assert (hub.downloads, stored(rig)) == ([], [])
    assert sorted((rig.folder / "hf/hub/models--us--big").rglob("*")) == before


def test_only_what_that_cache_lacks_or_has_lost_is_downloaded(rig, hub):
    rig.env["HF_HUB_CACHE"] = str(rig.folder / "elsewhere")
    home = fill(rig.folder / "elsewhere", shards_of(hub) | {SHARDS[1]: hub.files[SHARDS[1]][::-1]}, OLDER)
    assert f'set revision = "{OLDER}"' in pin(rig, "UD-Q4_K_M").err
    assert hub.downloads == [(SHARDS[1], 0)]
    shutil.rmtree(home)
    assert "00001-of-00002.gguf Big-UD" in pin(rig, "UD-Q4_K_M").error(1)
    assert set(hub.downloads[1:]) == {(SHARDS[0], 0)}


def test_a_whole_checkpoint_in_that_cache_needs_no_network(rig, hub):
    def fetch():
        code = (
            "from rig.schema.profile import Profile; from rig.servers.weights import find_checkpoint\n"
            "weights = find_checkpoint(Profile(name='p', model='us/big')); weights.fetch()\n"
            "print(*sorted(file.name for file in weights.path.iterdir() if file.exists()))"
        )
        return subprocess.run([sys.executable, "-c", code], env=rig.env, capture_output=True, text=True)

    rig.env["HF_HUB_OFFLINE"] = "1"
    *most, last = CHECKPOINT.items()
    fill(rig.folder / "hf/hub", dict(most))
    assert "Could not get us/big" in fetch().stderr
    fill(rig.folder / "hf/hub", dict([last]))
    assert (fetch().stdout.split(), hub.requests) == (sorted(CHECKPOINT), [])


def test_weights_that_the_first_release_downloaded_are_used(rig, hub):
    fill(rig.folder / "cache/models", shards_of(hub), OLDER)
    sizes = {name: len(data) for name, data in hub.files.items()}
    rig.write(f"cache/listings/{digest(['us/big', None, 'UD-Q4_K_M', None])}", json.dumps([OLDER, sizes]))
    assert "given Big-UD" in pin(rig, "UD-Q4_K_M").error(1)
    assert hub.requests == []


@pytest.mark.parametrize("damaged", [False, True])
def test_a_killed_download_continues(rig, hub, damaged):
    whole = hub.files[SHARDS[1]] = bytes(range(256)) * (12 * MIB // 256)
    hub.stall_at = 11 * MIB  # the hub's client writes 10 MiB at a time
    rig.write("cache/models/models--us--big/blobs/0a.1b2c3d4e.incomplete", "what the first release left")
    rig.write("profiles/big.toml", 'model = "us/big"\nquant = "UD-Q4_K_M"\ncontext = 4096\ngpu_layers = 0')
    process = rig.start("pin", "big")
    eventually(
        lambda: any(part.stat().st_size == 10 * MIB for part in rig.folder.glob(f"cache/**/{digest_of(whole)}.*"))
    )
    process.kill()
    process.wait()
    if damaged:
        next(rig.folder.glob("cache/**/*.part")).write_bytes(bytes(10 * MIB))
    hub.stall_at, hub.downloads = None, []
    assert "given Big-UD" in rig("pin", "big").error(1)
    assert hub.downloads == [(SHARDS[1], 10 * MIB)] + [(SHARDS[1], 0)] * damaged
    assert next(rig.folder.glob("cache/**/*00002-of-00002.gguf")).read_bytes() == whole
    assert sorted(stored(rig)) == sorted(map(len, shards_of(hub).values()))


def digest_of(data):
    return hashlib.sha256(data).hexdigest()


def test_a_listing_cannot_lead_out_of_the_cache(rig, hub):
    hub.files["../Big-Q6_K.gguf"] = b"x"
    assert "outside its own folder" in pin(rig, "Q6_K").error(1)


def test_weights_come_through_a_socks_proxy(rig, hub):
    rig.env["ALL_PROXY"] = "socks://me:hunter2@127.0.0.1:1"
    result = pin(rig, "Q8_0")
    assert "ALL_PROXY names a kind of proxy that rig cannot use" in result.error(1) and "hunter2" not in result.err
    with serving(SocksProxy(hub.server_port)) as proxy:
        rig.env["ALL_PROXY"] = proxy.url
        assert "given Big-Q8_0.gguf" in pin(rig, "Q8_0").error(1)
    assert proxy.connections == len(hub.requests)


def test_pinned_files_come_through_a_socks_proxy(hub, tmp_path, monkeypatch):
    for name in list(filter(is_ambient, os.environ)):
        monkeypatch.delenv(name)
    url, pinned = f"{hub.url}/us/big/resolve/{COMMIT}/config.json", digest_of(b"{}")
    with serving(SocksProxy(hub.server_port)) as proxy:
        monkeypatch.setenv("ALL_PROXY", proxy.url)
        download(url, pinned, tmp_path / "a")
        assert ((tmp_path / "a").read_bytes(), proxy.connections) == (b"{}", 1)
        with pytest.raises(RigError, match="does not have its pinned hash"):
            download(url, "0" * 64, tmp_path / "b")
    with pytest.raises(RigError, match="A proxy is set in ALL_PROXY"):
        download(url, pinned, tmp_path / "b")
    monkeypatch.setenv("ALL_PROXY", proxy.url.replace("socks5", "socks"))
    with pytest.raises(RigError, match="Start it with socks5h://"):
        download(url, pinned, tmp_path / "b")


@pytest.mark.parametrize(
    ("names", "tag", "is_cached", "keys"),
    [
        (["big-mxfp4.gguf", "a-imatrix.gguf"], "", True, {"quant": "MXFP4"}),
        (["Big-UD-Q4_K_XL.gguf", "Big-Q8_0.gguf"], ":q4_k_xl", False, {"quant": "UD-Q4_K_XL"}),
        (["Big-BF16.gguf", "Big-Q4_K_M.gguf", "Small-Q4_K_M.gguf"], "", False, {"file": "Big-Q4_K_M.gguf"}),
    ],
)
def test_init_pins_the_file_that_llama_server_would_load_and_its_context(rig, hub, names, tag, is_cached, keys):
    hub.files = dict.fromkeys(names, hub.files["Big-Q8_0.gguf"])
    if is_cached:
        fill(rig.folder / "hf/hub", hub.files)
        rig.env["HF_HUB_OFFLINE"] = "1"
    found = rig("init", "mine", "--json", "--", "llama-server", "-hf", f"us/big{tag}", "-ngl", "0").json["keys"]
    assert found == {"engine": "llama.cpp", "model": "us/big", "context": 8192, "gpu_layers": 0, **keys}


def test_a_quant_that_is_not_there_is_not_blamed_on_the_network(rig, hub):
    assert "Choose from: Q4_K_M, Q8_0" in rig("init", "mine", "--", "llama-server", "-hf", "us/big:Q2_K").error(2)
    rig.env["HF_HUB_OFFLINE"] = "1"
    fill(rig.folder / "hf/hub", shards_of(hub))
    assert pin(rig, "Q8_0").error(1).startswith("In the Hugging Face cache, us/big has no GGUF of quant 'Q8_0'")
