"""A series never changes with rig's version. The hashes here were computed by the first release."""

import json
import shutil
from pathlib import Path

from rig.profiles.loading import load_profile
from rig.schema.pins import Lock, ServerInfo
from rig.schema.profile import Profile, Sampling
from rig.schema.record import digest
from tests.support.model_server import ModelServer

RELEASED = Path(__file__).parent / "format-1"


def test_the_released_profile_still_starts_runs_of_its_released_series(rig):
    shutil.copytree(RELEASED, rig.folder, dirs_exist_ok=True)
    manifest = json.loads((RELEASED / "runs/a/manifest.json").read_text())
    rig.servers.append(server := ModelServer(lambda _: "Hello"))
    profile = rig.folder / "profiles/model.toml"
    profile.write_text(profile.read_text().replace(manifest["profiles"]["agent"]["url"], server.url))

    benchmark = ("--suite", manifest["options"]["suite"])
    fresh = rig("run", "--profile", "model", *benchmark, "--limit", "1", "--no-preflight", "--json").json
    resumed = rig("resume", "a", "--limit", "5", "--json").json
    assert (fresh["series"], resumed["series"], resumed["scored"] > 4) == ("3d97850e", "3d97850e", True)


def test_a_launched_profile_keeps_its_released_identity():
    effective = ServerInfo(engine="llama.cpp", version="3c585b3", context=32768, build="b9222")
    lock = Lock(profile="p", weights=("0",), settings=load_profile("qwen122b-q4").settings(), effective=effective)
    assert digest(lock.identity())[:16] == "14c530e54bcb63a9"


def test_a_later_field_counts_only_once_it_is_set():
    class LaterSampling(Sampling):
        penalty: float = 1.0

    class LaterProfile(Profile):
        agent: LaterSampling = LaterSampling()
        pipeline: int = 1

    class LaterEffective(ServerInfo):
        compiler: str | None = None

    settings = Profile(name="p").settings()
    assert LaterProfile(name="p").settings() == settings
    assert LaterProfile(name="p", pipeline=2).settings() == settings | {"pipeline": 2}
    assert LaterProfile(name="p", agent={"penalty": 2}).settings()["agent"] == settings["agent"] | {"penalty": 2}
    assert LaterEffective().identity() == ServerInfo().identity() != LaterEffective(compiler="gcc").identity()


def test_a_fact_that_an_earlier_rig_did_not_record_is_not_held_against_its_lock():
    released = Lock.model_validate_json((RELEASED / "pins/model.lock.json").read_text())
    today = Lock.model_validate_json(released.model_dump_json())
    found = released.model_copy(update={"effective": ServerInfo(driver="radv", files=("0",))})
    assert found.as_known_to(released).identity() == released.identity()
    assert found.as_known_to(today).identity() != today.identity()
    behind_a_router = released.model_copy(update={"effective": ServerInfo(context=8192, swaps=True)})
    assert behind_a_router.as_known_to(released) == released != behind_a_router.as_known_to(today)
