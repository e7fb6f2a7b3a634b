import shutil
import subprocess
import sys

import pynvml
import pytest

from rig.hardware import amdgpu, discovery
from rig.hardware.discovery import find_gpus
from rig.schema.hardware import GpuInfo, GpuReading
from tests.hardware.fake_gpus import (
    DGX_SPARK,
    GIB,
    MIB,
    SMI_INSTINCT,
    SMI_STRIX_HALO,
    STRIX_HALO,
    FakeBox,
    metrics_table,
    radeon_metrics,
    strix_halo_metrics,
)

BROKEN_AMDSMI = "print('Unable to find libamd_smi.so')\nraise KeyError('libamd_smi.so')"


@pytest.fixture
def box(tmp_path, monkeypatch):
    return FakeBox(tmp_path, monkeypatch)


@pytest.fixture
def install_amdsmi(box, monkeypatch):
    """Puts a package on disk, either where ROCm keeps it or on the import path."""
    del sys.modules["amdsmi"]
    (box.root / "site").mkdir()
    monkeypatch.syspath_prepend(box.root / "site")

    def install(code, with_rocm):
        package = "opt/rocm/share/amd_smi/amdsmi" if with_rocm else "site/amdsmi"
        box.write(f"{package}/__init__.py", "from .names import NAME\nfrom .calls import *")
        box.write(f"{package}/names.py", f"NAME = {'bundled' if with_rocm else 'installed'!r}")
        box.write(f"{package}/calls.py", code)

    yield install
    for name in ("amdsmi", "amdsmi.names", "amdsmi.calls"):
        sys.modules.pop(name, None)


WORKING_AMDSMI = """
from .names import NAME
amdsmi_init = lambda: None
amdsmi_get_processor_handles = lambda: [0]
amdsmi_get_gpu_device_bdf = lambda handle: "0000:03:00.0"
amdsmi_get_gpu_asic_info = lambda handle: {"market_name": NAME}
"""


def only_gpu():
    (gpu,) = find_gpus()
    return gpu


def test_a_box_without_cards_or_drivers_has_no_gpus(box):
    assert find_gpus() == []


def test_importing_discovery_loads_no_vendor_library():
    code = "import sys, rig.hardware.discovery; print({'pynvml', 'amdsmi'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_discrete_nvidia_card(box):
    box.add_nvidia(pids=[41, 42])
    gpu = only_gpu()
    assert gpu.info == GpuInfo(
        vendor="nvidia",
        index=0,
        id="nvidia-0000-01-00.0",
        name="NVIDIA GeForce RTX 4090",
        sampler="nvml",
        memory_bytes=24 * GIB,
        driver="575.57.08",
        runtime="CUDA 12.9",
        power_cap_w=450,
        compute_capability=8.9,
    )
    assert gpu.read() == GpuReading(
        gpu.info.id,
        power_w=312.5,
        energy_j=9000.5,
        memory_bytes=18 * GIB,
        utilisation_percent=97,
        temperature_c=71,
        clock_mhz=2520,
        memory_clock_mhz=10501,
        throttled=False,
    )
    assert gpu.processes() == {41, 42}


def test_cards_are_numbered_vendor_by_vendor_in_pci_order(box):
    box.add_nvidia(bus=0xA1, power_mw=2000)
    box.add_nvidia(bus=0x0B, power_mw=1000)
    box.add_amd(bus=0xC3, power1_average=4_000_000)
    box.add_amd(bus=0x03, power1_average=3_000_000)
    found = {(gpu.info.vendor, gpu.info.index): gpu.read().power_w for gpu in find_gpus()}
    assert found == {("nvidia", 2): 1, ("nvidia", 3): 2, ("amd", 0): 3, ("amd", 1): 4}


def test_a_card_that_cannot_compute_is_numbered_last(box):
    box.add_amd(bus=1, computes=False)
    box.add_amd(bus=2)
    assert {gpu.info.index: gpu.info.id for gpu in find_gpus()} == {0: "amd-0000-02-00.0", 1: "amd-0000-01-00.0"}


def test_dgx_spark_has_unified_memory_and_no_memory_figures(box):
    box.add_nvidia(model=DGX_SPARK)
    gpu = only_gpu()
    reading = gpu.read()
    assert (gpu.info.unified, gpu.info.memory_bytes, gpu.info.power_cap_w) == (True, None, None)
    assert (reading.power_w, reading.memory_bytes, reading.memory_clock_mhz) == (41, None, None)


@pytest.mark.parametrize(
    ("reasons", "throttled"),
    [(0x1, False), (0x4, False), (0x8, True), (0x20, True), (0x40, True), (0x84, True), (None, None)],
    ids=["idle", "power cap", "slowdown", "software heat", "hardware heat", "brake", "unsupported"],
)
def test_nvidia_throttling(box, reasons, throttled):
    box.add_nvidia(reasons=reasons)
    assert only_gpu().read().throttled is throttled


def test_an_old_nvidia_driver_is_read_through_the_old_calls(box, monkeypatch):
    box.add_nvidia(reasons=0x40)
    for name in ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetCurrentClocksEventReasons", "nvmlMemory_v2"):
        monkeypatch.delattr(pynvml, name)
    reading = only_gpu().read()
    assert (reading.temperature_c, reading.throttled, reading.memory_bytes) == (71, True, 18 * GIB)


def test_an_nvidia_card_lost_in_a_run_reads_as_unknown(box):
    card = box.add_nvidia()
    gpu = only_gpu()
    card.update(dict.fromkeys(card, pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)))
    assert (gpu.read(), gpu.processes()) == (GpuReading(gpu.info.id), None)


def test_a_lost_nvidia_card_does_not_hide_the_next(box):
    box.add_nvidia(bus=1, present=pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST))
    box.add_nvidia(bus=2)
    assert only_gpu().info.id == "nvidia-0000-02-00.0"


def test_nvidia_cards_without_pci_addresses_stay_apart(box):
    box.add_nvidia(bus=None)
    box.add_nvidia(bus=None)
    assert [gpu.info.id for gpu in find_gpus()] == ["nvidia-nvml-00", "nvidia-nvml-01"]


def test_a_sampler_that_cannot_be_imported_does_not_hide_the_others(box, monkeypatch):
    monkeypatch.setattr(discovery, "SAMPLERS", ("absent", *discovery.SAMPLERS))
    box.add_amd()
    assert only_gpu().info.sampler == "amdgpu"


def test_a_discrete_amd_card(box):
    box.add_amd()
    box.write("opt/rocm/.info/version", "7.1.0-20")
    box.write("sys/module/amdgpu/version", "6.16.6")
    box.write("usr/share/libdrm/amdgpu.ids", "744C,\tCC,\tRadeon RX 7900 XT\n744C,\tC8,\tRadeon RX 7900 XTX")
    gpu = only_gpu()
    assert gpu.info == GpuInfo(
        vendor="amd",
        index=0,
        id="amd-0000-03-00.0",
        name="Radeon RX 7900 XTX",
        sampler="amdgpu",
        memory_bytes=24 * GIB,
        gtt_bytes=32 * GIB,
        driver="6.16.6",
        runtime="ROCm 7.1.0",
        power_cap_w=327,
    )
    assert gpu.read() == GpuReading(
        gpu.info.id,
        power_w=290,
        memory_bytes=17 * GIB,
        gtt_bytes=40 * MIB,
        utilisation_percent=93,
        temperature_c=62,
        clock_mhz=2482,
        memory_clock_mhz=1249,
        throttled=False,
    )
    assert gpu.processes() == set()


def test_an_amd_card_without_rocm_or_a_list_of_names(box):
    box.add_amd(computes=False)
    info = only_gpu().info
    assert (info.index, info.name, info.driver, info.runtime) == (0, "AMD GPU 0x744c", "6.17.0", None)


def test_rocm_path_chooses_the_installation(box, monkeypatch):
    box.add_amd()
    box.write("opt/rocm/.info/version", "7.1.0")
    box.write("srv/rocm/.info/version", "6.4.2")
    monkeypatch.setenv("ROCM_PATH", "/srv/rocm")
    assert only_gpu().info.runtime == "ROCm 6.4.2"


def test_strix_halo_is_read_from_sysfs_and_named_by_amdsmi(box):
    box.add_amdsmi({box.add_amd(model=STRIX_HALO): SMI_STRIX_HALO})
    gpu = only_gpu()
    assert (gpu.info.name, gpu.info.sampler) == ("Radeon 8060S Graphics", "amdgpu+amd_smi")
    assert (gpu.info.unified, gpu.info.gtt_bytes, gpu.info.power_cap_w) == (True, 120 * GIB, None)
    assert gpu.read() == GpuReading(
        gpu.info.id,
        power_w=118.05,
        memory_bytes=150 * MIB,
        gtt_bytes=61 * GIB,
        utilisation_percent=100,
        temperature_c=78,
        clock_mhz=2900,
        memory_clock_mhz=1000,
        throttled=False,
    )


def test_an_apu_without_a_metrics_table_is_unified(box):
    box.add_amd(model=STRIX_HALO, gpu_metrics=None, in1_input=900)
    assert only_gpu().info.unified


def test_strix_halo_is_throttled_while_a_heat_counter_grows(box):
    address = box.add_amd(model=STRIX_HALO, gpu_metrics=strix_halo_metrics(thm_gfx=500))
    gpu = only_gpu()

    def throttled_after(**counters):
        box.set_amd(address, gpu_metrics=strix_halo_metrics(**counters))
        return gpu.read().throttled

    assert throttled_after(thm_gfx=500, spl=9, fppt=9, sppt=9, thm_core=9) is False
    assert throttled_after(thm_gfx=600) is True
    assert throttled_after(thm_gfx=600) is False
    assert throttled_after(thm_gfx=600, prochot=1) is True
    assert throttled_after(thm_gfx=600, prochot=1, thm_soc=1) is True


@pytest.mark.parametrize(
    ("files", "throttled"),
    [
        pytest.param({"gpu_metrics": radeon_metrics(0, 16)}, False, id="power and current limits"),
        pytest.param({"gpu_metrics": radeon_metrics(34)}, True, id="hot memory"),
        pytest.param({"gpu_metrics": radeon_metrics(36, 47)}, True, id="PROCHOT"),
        pytest.param({"gpu_metrics": radeon_metrics(36)}, False, id="hotspot bit on a cool card"),
        pytest.param({"gpu_metrics": radeon_metrics(36), "temp2_input": 108_000}, True, id="hot hotspot"),
        pytest.param({"gpu_metrics": radeon_metrics(36), "temp2_crit": None}, None, id="no hotspot limit"),
        pytest.param({"gpu_metrics": metrics_table((2, 2), 128, (120, "Q", 1 << 32))}, True, id="older APU"),
        pytest.param({"gpu_metrics": metrics_table((1, 3), 120)}, None, id="unfilled bits"),
        pytest.param({"gpu_metrics": metrics_table((3, 0), 264)}, None, id="unfilled counters"),
        pytest.param({"gpu_metrics": metrics_table((1, 9), 400, (112, "Q", 0))}, None, id="other layout"),
        pytest.param({"gpu_metrics": radeon_metrics()[:40]}, None, id="cut short"),
    ],
)
def test_amd_throttling(box, files, throttled):
    box.add_amd(**files)
    assert only_gpu().read().throttled is throttled


def test_amdsmi_supplies_what_sysfs_lacks(box):
    address = box.add_amd(model={"gpu_busy_percent": 0})
    box.add_amdsmi({address: SMI_INSTINCT, "0000:03:00.1": SMI_INSTINCT})
    shutil.rmtree(box.root / "proc")
    gpu = only_gpu()
    assert (gpu.info.memory_bytes, gpu.info.gtt_bytes, gpu.info.power_cap_w) == (192 * GIB, 64 * GIB, 750)
    assert gpu.read() == GpuReading(
        gpu.info.id,
        power_w=610,
        energy_j=30.5,
        memory_bytes=100 * GIB,
        gtt_bytes=GIB,
        utilisation_percent=0,
        temperature_c=74,
        clock_mhz=2100,
        memory_clock_mhz=1300,
        throttled=False,
    )
    assert gpu.processes() == {70}


def test_amdsmi_reports_heat(box):
    box.add_amdsmi({box.add_amd(gpu_metrics=None): {"violation_status": {"active_hbm_thrm": True}}})
    assert only_gpu().read().throttled is True


def test_what_neither_amd_source_knows_is_none(box):
    address = box.add_amd(model={"gpu_busy_percent": "", "power1_average": "junk", "gpu_metrics": b""})
    box.add_amdsmi({address: SMI_STRIX_HALO})
    gpu = only_gpu()
    assert gpu.read() == GpuReading(gpu.info.id)


def test_rocms_own_amdsmi_is_preferred(box, install_amdsmi):
    box.add_amd()
    install_amdsmi(WORKING_AMDSMI, with_rocm=True)
    install_amdsmi(WORKING_AMDSMI, with_rocm=False)
    search_path = sys.path.copy()
    assert only_gpu().info.name == "bundled"
    assert sys.path == search_path


def test_a_broken_amdsmi_in_rocm_gives_way_to_an_installed_one(box, install_amdsmi):
    box.add_amd()
    install_amdsmi(BROKEN_AMDSMI, with_rocm=True)
    install_amdsmi(WORKING_AMDSMI, with_rocm=False)
    assert only_gpu().info.name == "installed"


def test_a_broken_amdsmi_is_silent_and_leaves_sysfs(box, install_amdsmi, capfd):
    box.add_amd()
    install_amdsmi(BROKEN_AMDSMI, with_rocm=False)
    gpu = only_gpu()
    assert (gpu.info.sampler, gpu.read().power_w, capfd.readouterr().out) == ("amdgpu", 290, "")


def test_amdsmi_is_not_imported_without_an_amd_card(box, install_amdsmi):
    box.add_nvidia()
    install_amdsmi(WORKING_AMDSMI, with_rocm=True)
    assert only_gpu().info.vendor == "nvidia"
    assert "amdsmi" not in sys.modules


def test_amd_processes_are_those_that_compute_on_that_card(box):
    first, second = box.add_amd(bus=3), box.add_amd(bus=4)
    box.add_rocm_process(10, first)
    box.add_drm_client(11, first, vram=GIB, gtt=GIB, gfx_ns=900)
    box.add_drm_client(12, first, vram=600 * MIB, compute_ns=900)
    box.add_rocm_process(20, second)
    box.add_drm_client(21, second, gtt=60 * GIB, resident=True)
    assert [gpu.processes() for gpu in find_gpus()] == [{10, 11, 12}, {20, 21}]


def test_a_desktop_does_not_count_as_computing(box):
    address = box.add_amd()
    box.add_drm_client(30, address, vram=100 * MIB, compute_ns=900)
    for descriptor in (7, 8, 9):
        box.add_drm_client(31, address, vram=GIB, gfx_ns=900, compute_ns=5, descriptor=descriptor)
    box.open_file(32, 0, "/dev/null")
    box.open_file(33, 5, "/dev/dri/card0")  # closed before its fdinfo is read
    assert only_gpu().processes() == set()


def test_amd_processes_are_followed_as_they_come_and_go(box, monkeypatch):
    address = box.add_amd()
    gpu = only_gpu()

    def processes_at(seconds):
        monkeypatch.setattr(amdgpu, "monotonic", lambda: seconds)
        return gpu.processes()

    box.open_file(40, 0, "/dev/null")
    assert processes_at(0) == processes_at(600) == set()
    box.add_drm_client(40, address, vram=8 * GIB)
    box.add_drm_client(41, address, vram=8 * GIB)
    box.open_file(42, 0, "/dev/null")
    assert processes_at(610) == {41}
    box.add_drm_client(42, address, vram=8 * GIB)
    shutil.rmtree(box.root / "proc/41")
    assert processes_at(620) == {42}
    assert processes_at(660) == {40, 42}
