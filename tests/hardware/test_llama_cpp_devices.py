import asyncio
import os
from pathlib import Path

import pytest

from rig.hardware.devices import devices_for
from rig.hardware.discovery import find_gpus
from rig.schema.errors import RigError
from rig.schema.hardware import GpuInfo
from rig.schema.profile import Profile
from rig.servers.engines import engine_for, llama_cpp_builds
from rig.servers.engines.llama_cpp_devices import (
    attention_warning,
    check_cards,
    choose_devices,
    list_devices,
    vulkan_driver,
)
from rig.servers.weights import Weights
from rig.system.environments import NoSuchPackage
from tests.hardware.fake_gpus import FakeBox
from tests.support.builds import pinned_server, write_program


def card(bus, vendor="nvidia", **facts):
    return GpuInfo(vendor=vendor, index=bus, id=f"{vendor}-0000-{bus:02x}-00.0", name="card", sampler="", **facts)


def using(name, description="NVIDIA GeForce RTX 3090", bus=None):
    address = "unknown id" if bus is None else f"0000:{bus:02X}:00.0"
    return f"0.00.039.129 I llama_prepare_model_devices: using device {name} ({description}) ({address}) - 9 MiB free\n"


@pytest.fixture
def choose(tmp_path, monkeypatch):
    """Chooses among the devices of a stand-in, which are given with their buses."""
    pinned_server()  # found in the usual cache, before that moves
    monkeypatch.setenv("RIG_CACHE", str(tmp_path))

    def choose(devices, gpus, need_all=True):
        listing = "".join(f"  {name}: RTX (A) (24102 MiB, 21454 MiB free)\n" for name in [*devices, "BLAS"])
        log = "".join(using(name, bus=bus) for name, bus in devices.items())
        program = tmp_path / "server"
        program.write_text(
            f'#!/bin/sh\n[ "$1" = --list-devices ] && echo "Available devices:\n{listing}" && exit\n'
            f'[ "$(head -c 4 "$2") $4" = "GGUF {",".join(devices)}" ] && echo "{log}"\nexit 1'
        )
        program.chmod(0o755)
        listed = asyncio.run(list_devices(str(program), os.environ))
        return asyncio.run(choose_devices(str(program), os.environ, listed, gpus, need_all))

    return choose


def test_vulkans_devices_are_matched_by_pci_address(choose):
    devices = {"Vulkan0": 0x1A, "Vulkan1": 2, "Vulkan2": 1}
    assert choose(devices, [card(1)]) == ["Vulkan2"]
    assert choose(devices, [card(2), card(0x1A)]) == ["Vulkan1", "Vulkan0"]


def test_a_card_under_two_backends_counts_once(choose):
    assert choose({"CUDA0": 1, "CUDA1": 2, "Vulkan0": 2, "Vulkan1": 1}, [card(1), card(2)]) == ["CUDA0", "CUDA1"]
    assert choose({"CUDA0": 2, "Vulkan0": 1, "Vulkan1": 2}, [card(2)]) == ["CUDA0"]


def test_a_card_that_the_build_cannot_drive(choose):
    gpus = [card(3, "amd"), card(1)]
    assert choose({"CUDA0": 1}, gpus, need_all=False) == ["CUDA0"]
    with pytest.raises(RigError, match=r"does not see GPU 3 \(card\), only CUDA0: RTX \(A\)\."):
        choose({"CUDA0": 1}, gpus)


def test_without_addresses_nothing_is_guessed(choose):
    assert choose(dict.fromkeys(["CUDA0", "Vulkan0", "Vulkan1"]), [card(2)]) == ["CUDA0"]
    unknown = dict.fromkeys(["Vulkan0", "Vulkan1"])
    assert choose(unknown, [card(2)], need_all=False) is choose(unknown, []) is None
    with pytest.raises(RigError, match="gives no PCI addresses"):
        choose(unknown, [card(2)])


def test_a_model_on_another_card_is_refused():
    log = using("Vulkan0", bus=0x1A) + "Vulkan0 model buffer size = 12.22 MiB\n" + using("Vulkan1", bus=2)
    check_cards(log + using("RPC0"), [card(0x1A)])
    with pytest.raises(RigError, match=r"Vulkan0: NVIDIA GeForce RTX 3090 at 0000:1a:00.0, and rig chose GPU 2"):
        check_cards(log, [card(2)])


@pytest.mark.parametrize(
    ("name", "description", "driver"),
    [
        ("Vulkan0", "Radeon 8060S Graphics (RADV GFX1151)", "RADV"),
        ("Vulkan0", "Radeon 8060S Graphics", "AMDVLK"),
        ("Vulkan0", "NVIDIA GeForce RTX 4090 (NVK AD102)", "NVK"),
        ("Vulkan1", "Tesla P40", "NVIDIA"),
        ("Vulkan0", "llvmpipe (LLVM 23.1.1, 256 bits)", "llvmpipe"),
        ("Vulkan0", "Another Card (R)", None),
        ("ROCm0", "Radeon 8060S Graphics", None),
    ],
)
def test_the_vulkan_driver(name, description, driver):
    assert vulkan_driver(using(name, description, bus=3)) == driver


def load_log(key, value, splits, buffers=(("CUDA0", 384),), layers=12):
    return (
        "".join(f"llama_kv_cache: {name:>10} KV buffer size = {size:8.2f} MiB\n" for name, size in buffers)
        + f"llama_kv_cache: size =  384.00 MiB ( 32768 cells, {layers:3} layers,  1/1 seqs), "
        + f"K ({key}):  192.00 MiB, V ({value}):  192.00 MiB\nsched_reserve: graph splits = {splits}\n"
    )


@pytest.mark.parametrize(
    ("log", "weights_on_cpu", "said"),
    [
        (load_log("iq4_nl", "iq4_nl", 26), False, "KV type iq4_nl, this build's attention runs on the CPU"),
        (load_log("q8_0", "q4_0", 26), False, "KV type q8_0/q4_0, this build's attention runs on the CPU"),
        (load_log("q8_0", "q4_0", 2), False, None),
        (load_log("q5_1", "q5_1", "300 (with bs=512), 14 (with bs=1)", [("CPU", 9), ("ROCm0", 9)]), False, "runs on"),
        (load_log("q5_1", "q5_1", "300 (with bs=512), 2 (with bs=1)", [("CPU", 9), ("ROCm0", 9)]), False, None),
        (load_log("q5_1", "q5_1", 5, [(f"CUDA{number}", 9) for number in range(4)], layers=4), False, None),
        (load_log("iq4_nl", "iq4_nl", 26, [("CPU", 384)]), False, None),
        (load_log("f16", "f16", 98), False, "Part of every layer runs on the CPU"),
        (load_log("q8_0", "q8_0", 98), True, None),
        (load_log("iq4_nl", "iq4_nl", 122), True, "may run on the CPU"),
        (load_log("q5_1", "q5_1", 2) + "no FlashAttention vector kernel compiled for K/V", False, "converts it slowly"),
        ("", False, None),
    ],
    ids=lambda value: "" if isinstance(value, str) else None,
)
def test_attention_on_the_cpu_is_reported(log, weights_on_cpu, said):
    warning = attention_warning(log, weights_on_cpu)
    assert said in warning if said else warning is None


@pytest.fixture
def install(tmp_path, monkeypatch):
    """The build that a solver would pick under a CUDA 13 driver."""

    async def conda_environment(spec):
        for build in ("cuda130_h0_0", "cuda129_h0_0", "cpu_mkl_h0_0"):
            if Path(build).match(spec.split()[-1]):
                return Path(build)
        raise NoSuchPackage

    monkeypatch.setattr(llama_cpp_builds, "conda_environment", conda_environment)
    monkeypatch.chdir(tmp_path)
    return lambda *gpus: asyncio.run(llama_cpp_builds.pinned_build(gpus)).partition("_")[0]


def test_the_pinned_build_has_kernels_for_every_card(install):
    p40, v100, t4 = (card(1, compute_capability=capability) for capability in (6.1, 7.0, 7.5))
    assert install(p40) == install(v100) == install(t4, p40) == "cuda129"
    assert install(t4) == install(card(1)) == "cuda130"
    assert install() == install(card(1, "amd")) == install(t4, card(2, "amd")) == "cpu"


def test_a_users_own_pins_are_read(install, tmp_path):
    (tmp_path / "pins").mkdir()
    (tmp_path / "pins/llama.cpp.toml").write_text('nvidia = ["llama.cpp ==1 cuda130*"]\namd = []\ncpu = []')
    assert install(card(1, compute_capability=8.9)) == "cuda130"
    with pytest.raises(RigError, match="Set RIG_LLAMA_SERVER"):
        install(card(1, compute_capability=6.1))


def test_the_server_is_started_on_the_profiles_card_under_llama_cpps_name_for_it(choose, tmp_path, monkeypatch):
    box = FakeBox(tmp_path / "box", monkeypatch)
    box.add_nvidia(bus=1)
    box.add_nvidia(bus=2)
    choose({"Vulkan0": 2, "Vulkan1": 1}, [])
    wrapper = f'#!/bin/sh\n[ "$1" = --help ] && exec {pinned_server()} --help\nexec {tmp_path}/server "$@"'
    profile = Profile(name="p", context=4096, devices=[1], binary=str(write_program(tmp_path / "wrapper", wrapper)))
    engine = engine_for(profile)
    asyncio.run(engine.install(devices_for(profile, find_gpus()), 60))
    assert "--device Vulkan0 " in " ".join(engine.command(Weights(Path(), [], 0, {}), 1))
