"""Against a real llama-server that the user started."""

import shutil
import socket
import subprocess
import tomllib

import httpx
import pytest

from tests.support.user import ROOT, eventually

SUITE = ("--suite", "selection", "--no-preflight", "--json")


@pytest.fixture
def attach(rig, tiny):
    """Starts llama-server with these arguments, and writes a profile for each model that is named."""
    tiny()
    assert rig("run", "--profile", "model", *SUITE, "--limit", "1", "--out", "runs/own").status == 0
    program = next(
        word for word in rig.journal("runs/own", "sitting")[0]["server_commands"]["model"] if "llama-server" in word
    )
    started = []

    def start(args, *models):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [
            program,
            "--port",
            port,
            "--threads",
            1,
            "--chat-template-file",
            ROOT / "profiles/smoke.jinja",
            *args,
        ]
        started.append(subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))

        def is_up():
            try:
                return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
            except httpx.HTTPError:
                return False

        eventually(is_up)
        for model in models:
            settings = f'url = "http://127.0.0.1:{port}/v1"\nmodel = "{model}"\nagent.max_tokens = 32'
            rig.write(f"profiles/{model}.toml", f'engine = "endpoint"\n{settings}')

    yield start
    for process in started:
        process.terminate()
        process.wait()


def test_episodes_that_fill_a_shared_kv_cache_take_turns(rig, attach, tiny_model):
    attach(["--model", tiny_model, "--ctx-size", 4096, "--parallel", 4, "--kv-unified"], "pool")
    tasks = "read_by_id,last_week,page_count,member_phone"  # each fits alone
    result = rig("run", "--profile", "pool", *SUITE, "--tasks", tasks, "--concurrency", "4", "--out", "runs/a")
    assert (result.status, result.outcomes) == (0, ["failed"] * 4), result.err
    assert "crowded" in {event["call"].get("fault", {}).get("kind") for event in rig.journal(event="called")}


def test_a_router_reveals_the_model_that_the_profile_names(rig, attach, tiny_model):
    (models := rig.folder / "models").mkdir()
    shutil.copy(tiny_model, models / "first.gguf")
    attach(["--models-dir", models, "--ctx-size", 4096], "first", "absent")
    effective = rig("run", "--profile", "first", *SUITE, "--limit", "1").json["pins"]["agent"]["effective"]
    assert (effective["model"], effective["context"]) == ("first.gguf", 4096)
    assert "cannot load 'absent'" in rig("run", "--profile", "absent", *SUITE, "--limit", "1").error(1)


def test_a_missing_or_wrong_key_is_named(rig, attach, tiny_model):
    attach(["--model", tiny_model, "--ctx-size", 4096, "--api-key", "the-right-key"], "locked")
    url = tomllib.loads((rig.folder / "profiles/locked.toml").read_text())["url"]
    assert "`api_key_env`" in rig("run", "--profile", "locked", "--suite", "selection").error(1)
    rig.env |= {"RIGHT": "the-right-key", "WRONG": "another-key"}
    assert "wants a valid key" in rig("init", "mine", "--url", url, "--api-key-env", "WRONG").error(2)
    assert rig("init", "mine", "--url", url, "--api-key-env", "RIGHT", "--json").json["keys"]["context"] == 4096
