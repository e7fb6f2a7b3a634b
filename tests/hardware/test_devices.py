import os
import tomllib
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.hardware.devices import CONTAINER_PREFIXES, devices_for, driver_environment, dropped_variables
from rig.hardware.discovery import find_gpus
from rig.hardware.host import describe_machine
from rig.hardware.visibility import visible
from rig.report.doctor import box_lines
from rig.schema.errors import BadInput
from rig.schema.hardware import GpuInfo, Machine
from rig.schema.profile import Profile
from rig.servers.footprint import free_memory
from rig.system.environments import config_home
from rig.system.processes import inherited
from tests.hardware.fake_gpus import DGX_SPARK, GIB, RYZEN_IGPU, STRIX_HALO, FakeBox


@pytest.fixture
def box(tmp_path, monkeypatch):
    return FakeBox(tmp_path, monkeypatch)


def buses(gpus):
    return [int(gpu.info.address.split(":")[1], 16) for gpu in gpus]


def chosen(**keys):
    return buses(devices_for(Profile(name="p", **keys), find_gpus()))


def confinement(**keys):
    profile = Profile(name="p", **keys)
    env = driver_environment(profile, devices_for(profile, find_gpus()))
    return {name.partition("_")[0]: value for name, value in env.items() if name.endswith("_VISIBLE_DEVICES")}


def test_an_nvidia_card_beside_integrated_graphics_is_the_boxs_gpu(box, monkeypatch):
    box.add_amd(bus=1, model=RYZEN_IGPU)
    box.add_nvidia(bus=2, used=0)
    assert [(gpu.info.index, gpu.info.vendor) for gpu in find_gpus()] == [(0, "nvidia"), (1, "amd")]
    assert chosen() == chosen(devices=[0]) == [2]
    survey = {"python": "3", "cache": {"path": "", "free_bytes": 0}, "engines": {"e": ""}, "tau2": {"t": ""}}
    lines = box_lines(survey | {"machine": describe_machine(find_gpus()).model_dump()})
    assert [line.split()[:2] for line in lines if "used only if you name it" in line] == [["GPU", "1"]]
    assert free_memory(devices_for(Profile(name="p"), find_gpus())) == 24 * GIB
    assert (chosen(devices=[1]), confinement(devices=[1])) == ([1], {"HIP": "0"})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(BadInput, match="with CUDA_VISIBLE_DEVICES='' no card is left"):
        chosen()


def test_a_radeon_beside_integrated_graphics_keeps_its_number(box, monkeypatch):
    box.add_amd(bus=1, model=RYZEN_IGPU)
    box.add_amd(bus=3)
    assert chosen() == chosen(devices=[1]) == [3]
    assert confinement() == {"HIP": "1"}
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0")
    assert (chosen(), confinement()) == ([1], {"HIP": "0"})


def test_a_gpu_with_unified_memory_serves_alone(box):
    box.add_amd(bus=3, model=STRIX_HALO)
    assert chosen() == chosen(devices=[0]) == [3]


def test_dgx_spark_serves(box):
    box.add_nvidia(bus=1, model=DGX_SPARK)
    assert chosen() == chosen(devices=[0]) == [1]


def test_each_runtime_is_given_its_own_numbers(box, monkeypatch):
    box.add_amd(bus=4)  # ROCm's device 0, since its node comes first
    box.add_amd(bus=3)
    box.add_nvidia(bus=1)
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "0")
    assert (chosen(devices=[0]), confinement(devices=[0])) == ([3], {"HIP": "1"})
    assert (chosen(devices=[2]), confinement(devices=[2])) == ([1], {"CUDA": "0"})


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ("GPU-2932f937-d72c-4106-c12f-20bd9faed9f6", [2]),
        ("GPU-3932,GPU-1932F", [3, 1]),
        ("2, 0", [3, 1]),
        ("0,2,-1,1", [1, 3]),
        ("0,7,1", [1]),
        ("MIG-5c89852c-d268", [3]),
        ("MIG-GPU-3932f937-d72c-4106-c12f-20bd9faed9f6/1/0", [3]),
        ("GPU-", []),
        ("-1", []),
        ("", []),
        ("NoDevFiles", []),
    ],
)
def test_cuda_visible_devices(box, monkeypatch, listed, expected):
    box.add_nvidia(bus=1)
    box.add_nvidia(bus=2)
    box.add_nvidia(bus=3, mig=["MIG-5c89852c-d268-c3f3-1b07-005d5ae1dc3f"])
    assert buses(visible(find_gpus(), {"CUDA_VISIBLE_DEVICES": listed})) == expected
    if expected:
        assert chosen(env={"CUDA_VISIBLE_DEVICES": listed}) == expected
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
        assert (chosen(), confinement()) == (expected, {"CUDA": listed})


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({"ROCR": "GPU-0000000000000002"}, [2]),
        ({"HIP": "GPU-0000000000000003,0"}, [3, 1]),
        ({"ROCR": "2,1", "HIP": "1"}, [2]),
        ({"ROCR": "2", "HIP": "2"}, []),
        ({"CUDA": "1"}, [2]),
        ({"CUDA": "1", "HIP": "2"}, [3]),
        ({"HIP": ""}, [1, 2, 3]),
        ({"HIP": "-1"}, []),
        ({"ROCR": ""}, []),
    ],
)
def test_rocms_variables(box, lists, expected):
    for bus in (1, 2, 3):
        box.add_amd(bus=bus)
    env = {f"{runtime}_VISIBLE_DEVICES": listed for runtime, listed in lists.items()}
    assert buses(visible(find_gpus(), env)) == expected


def test_compute_capability_does_not_change_the_kind_of_machine():
    def kind(**facts):
        gpu = GpuInfo(vendor="nvidia", index=0, id="n", name="P40", sampler="nvml", **facts)
        return Machine(system="", cpu="", cores=1, memory_bytes=1, gpus=(gpu,)).kind()

    assert kind(compute_capability=6.1) == kind()


def with_exported(exported, function, *arguments):
    with mock.patch.dict(os.environ, exported, clear=True):
        return function(*arguments)


def line_of(warning):
    return tomllib.loads(warning.rpartition("\n")[2])["env"]


def test_exported_settings_are_passed_or_named_with_their_line():
    tuning = {"ROCBLAS_USE_HIPBLASLT": "1", "RADV_PERFTEST": "nogttspill", "GGML_CUDA_FORCE_MMQ": "1"}
    exported = tuning | {"HSA_OVERRIDE_GFX_VERSION": "11.5.1", "EDITOR": "vi", "VLLM_USE_V1": "1"}
    profile = Profile(name="p", env={"OMP_NUM_THREADS": "4"})
    assert with_exported(exported, driver_environment, profile, []).keys() == {
        "HSA_OVERRIDE_GFX_VERSION",
        "CUDA_DEVICE_ORDER",
    }
    env = line_of(with_exported(exported, dropped_variables, profile, ["GGML_"]))
    assert env == tuning | profile.env
    assert with_exported(exported, dropped_variables, Profile(name="p", env=env), ["GGML_"]) is None


@settings(max_examples=40)
@given(st.text("a1 \"'\\\n\t\x7f#{},=é😀"))
def test_the_line_for_env_gives_back_any_value(value):
    warning = with_exported({"GGML_X": value, "GGML_Y": "1"}, dropped_variables, Profile(name="p"), ["GGML_"])
    assert "GGML_X" in warning
    assert line_of(warning) in ({"GGML_X": value, "GGML_Y": "1"}, {"GGML_Y": "1"})


@pytest.mark.parametrize(
    "exported",
    [
        {"VLLM_API_KEY": "hunter2"},
        {"NVIDIA_PASSWORD": "hunter2"},
        {"VLLM_MIRROR": "https://me:hunter2@127.0.0.1"},
        {"NCCL_PLUGIN": "https://127.0.0.1/a?sig=hunter2"},
        {"VLLM_EXTRA": '{"api_key": "hunter2"}'},
        {"DOCKER_HOST": "ssh://me:hunter2@127.0.0.1"},
    ],
)
def test_a_secret_is_neither_printed_nor_recorded(exported):
    profile = Profile(name="p")
    said = with_exported(exported, dropped_variables, profile, ["VLLM_"])
    assert "hunter2" not in f"{said} {with_exported(exported, driver_environment, profile, [])}"


def test_a_wrapper_can_reach_its_container(tmp_path, monkeypatch):
    needed = dict.fromkeys(["XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "DOCKER_HOST", "CONTAINER_HOST"], "x")
    assert with_exported(needed, inherited, *CONTAINER_PREFIXES) == needed
    for name in ("containers", "llama.cpp"):
        (tmp_path / "real" / name).mkdir(parents=True)
    monkeypatch.setenv("RIG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "real"))
    assert [path.name for path in config_home().iterdir() if path.exists()] == ["containers"]
