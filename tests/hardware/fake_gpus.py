"""A pretend box for `find_gpus()`: a tree of kernel files, and stand-ins for NVML and amdsmi."""

import struct
import sys
from enum import Enum
from types import SimpleNamespace

import pynvml

from rig.hardware import discovery

MIB = 2**20
GIB = 2**30

# Raw values, in the vendors' own units. None leaves a file out or makes a call unsupported.
RTX_4090 = {
    "name": "NVIDIA GeForce RTX 4090",
    "total": 24 * GIB,
    "used": 18 * GIB,
    "cap_mw": 450_000,
    "power_mw": 312_500,
    "energy_mj": 9_000_500,
    "busy": 97,
    "temperature": 71,
    "clock": 2520,
    "memory_clock": 10501,
    "reasons": 0,
    "pids": (),
    "capability": (8, 9),
    "mig": None,
}
DGX_SPARK = RTX_4090 | {
    "name": "NVIDIA GB10",
    "total": None,
    "used": None,
    "cap_mw": None,
    "memory_clock": None,
    "power_mw": 41_000,
}


def metrics_table(revision, size, *fields):
    """A gpu_metrics table with the given (offset, struct code, value) fields, and the others unfilled."""
    table = bytearray(b"\xff" * size)
    struct.pack_into("<HBB", table, 0, size, *revision)
    for offset, code, value in fields:
        struct.pack_into(f"<{code}", table, offset, value)
    return bytes(table)


def radeon_metrics(*throttle_bits):
    return metrics_table((1, 3), 120, (112, "Q", sum(1 << bit for bit in throttle_bits)))


def strix_halo_metrics(prochot=0, spl=0, fppt=0, sppt=0, thm_core=0, thm_gfx=0, thm_soc=0):
    counters = (prochot, spl, fppt, sppt, thm_core, thm_gfx, thm_soc)
    fields = [(228 + 4 * place, "I", count) for place, count in enumerate(counters)]
    return metrics_table((3, 0), 264, (186, "H", 1000), *fields)


RX_7900_XTX = {
    "device": "0x744c",
    "revision": "0xc8",
    "mem_info_vram_total": 24 * GIB,
    "mem_info_vram_used": 17 * GIB,
    "mem_info_gtt_total": 32 * GIB,
    "mem_info_gtt_used": 40 * MIB,
    "gpu_busy_percent": 93,
    "gpu_metrics": radeon_metrics(),
    "power1_average": 290_000_000,
    "power1_cap": 327_000_000,
    "temp1_input": 62_000,
    "temp2_input": 84_000,
    "temp2_crit": 110_000,
    "freq1_input": 2_482_000_000,
    "freq2_input": 1_249_000_000,
}
STRIX_HALO = {
    "device": "0x1586",
    "revision": "0xc1",
    "mem_info_vram_total": 512 * MIB,
    "mem_info_vram_used": 150 * MIB,
    "mem_info_gtt_total": 120 * GIB,
    "mem_info_gtt_used": 61 * GIB,
    "gpu_busy_percent": 100,
    "gpu_metrics": strix_halo_metrics(),
    "power1_input": 118_050_000,
    "temp1_input": 78_000,
    "freq1_input": 2_900_000_000,
}
RYZEN_IGPU = STRIX_HALO | {"device": "0x164e", "mem_info_gtt_total": 94 * GIB, "mem_info_gtt_used": 20 * MIB}

# What amdsmi_get_<name> answers; a dict under "by" is keyed by the call's first argument.
SMI_INSTINCT = {
    "gpu_asic_info": {"market_name": "AMD Instinct MI300X"},
    "gpu_memory_total": {"by": {"VRAM": 192 * GIB, "GTT": 64 * GIB}},
    "gpu_memory_usage": {"by": {"VRAM": 100 * GIB, "GTT": GIB}},
    "power_cap_info": {"power_cap": 750_000_000},
    "power_info": {"average_socket_power": "N/A", "current_socket_power": 610},
    "energy_count": {"energy_accumulator": 2_000_000, "counter_resolution": 15.25},
    "gpu_activity": {"gfx_activity": 88},
    "temp_metric": {"by": {"HOTSPOT": 74}},
    "clock_info": {"by": {"GFX": {"clk": 2100}, "MEM": {"clk": 1300}}},
    "violation_status": {"active_ppt_pwr": True, "active_socket_thrm": False, "active_vr_thrm": "N/A"},
    "gpu_process_list": [{"pid": 70, "mem": 100 * GIB}, {"pid": 71, "mem": 90 * MIB}],
}
SMI_STRIX_HALO = {
    "gpu_asic_info": {"market_name": "Radeon 8060S Graphics"},
    "power_cap_info": {"power_cap": 0},
    "power_info": {"average_socket_power": "N/A", "current_socket_power": 0xFFFF},
    "energy_count": {"energy_accumulator": 0, "counter_resolution": 15.25},
    "gpu_activity": {"gfx_activity": "N/A"},
    "clock_info": {"by": {"GFX": {"clk": "N/A"}, "MEM": {"clk": 0xFFFFFFFF}}},
    "violation_status": {"active_socket_thrm": "N/A"},
}


class FakeBox:
    """While `monkeypatch` lasts, `find_gpus()` sees the cards added here and no others."""

    def __init__(self, root, monkeypatch):
        self.root = root
        self._monkeypatch = monkeypatch
        self._nvidia = []
        self._kfd_ids = {}
        monkeypatch.setattr(discovery, "ROOT", root)
        monkeypatch.delenv("ROCM_PATH", raising=False)
        monkeypatch.setitem(sys.modules, "amdsmi", None)
        for runtime in ("CUDA", "HIP", "ROCR"):
            monkeypatch.delenv(f"{runtime}_VISIBLE_DEVICES", raising=False)
        self._fake_nvml()
        self.write("proc/sys/kernel/osrelease", "6.17.0")

    def write(self, path, content):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            file.unlink(missing_ok=True)
        else:
            file.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())

    def add_nvidia(self, bus=1, model=RTX_4090, **changes):
        """Returns the card's values; change them to change the next reading. An exception is raised."""
        card = model | {"bus": bus, "present": True, "uuid": f"GPU-{bus}932f937-d72c-4106-c12f-20bd9faed9f6"} | changes
        self._nvidia.append(card)
        return card

    def add_amd(self, bus=3, model=RX_7900_XTX, computes=True, **changes):
        """Returns the card's PCI address."""
        address = f"0000:{bus:02x}:00.0"
        self.set_amd(address, **model | changes)
        if computes:
            self._kfd_ids[address] = 50_000 + bus
            node = f"sys/class/kfd/kfd/topology/nodes/{len(self._kfd_ids)}"
            self.write(f"{node}/gpu_id", self._kfd_ids[address])
            self.write(f"{node}/properties", f"simd_count 192\nlocation_id {bus << 8}\ndomain 0\nunique_id {bus}")
        return address

    def set_amd(self, address, **files):
        for name, content in files.items():
            folder = "hwmon/hwmon4/" if name.startswith(("power1", "temp", "freq", "in1")) else ""
            self.write(f"sys/bus/pci/drivers/amdgpu/{address}/{folder}{name}", content)

    def add_rocm_process(self, pid, address):
        self.write(f"sys/class/kfd/kfd/proc/{pid}/queues/0/gpuid", self._kfd_ids[address])

    def open_file(self, pid, descriptor, target):
        link = self.root / f"proc/{pid}/fd/{descriptor}"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)

    def add_drm_client(self, pid, address, vram=0, gtt=0, gfx_ns=0, compute_ns=0, descriptor=9, resident=False):
        """A process that uses an AMD card as Vulkan or a desktop does. `resident` picks the newer keys."""
        key, unit, size = ("resident", "MiB", MIB) if resident else ("memory", "KiB", 1024)
        self.open_file(pid, descriptor, "/dev/dri/renderD128")
        self.write(
            f"proc/{pid}/fdinfo/{descriptor}",
            f"pos:\t0\ndrm-driver:\tamdgpu\ndrm-client-id:\t{pid}\ndrm-pdev:\t{address}\n"
            f"drm-{key}-vram:\t{vram // size} {unit}\ndrm-{key}-gtt: \t{gtt // size} {unit}\n"
            f"drm-engine-gfx:\t{gfx_ns} ns\ndrm-engine-compute:\t{compute_ns} ns",
        )

    def add_amdsmi(self, answers_by_address):
        self._monkeypatch.setitem(sys.modules, "amdsmi", FakeAmdSmi(answers_by_address))

    def _fake_nvml(self):
        def value(card, key):
            if card[key] is None:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            if isinstance(card[key], Exception):
                raise card[key]
            return card[key]

        def init():
            if not self._nvidia:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

        def mig_instance(card, slot):
            return {"uuid": card["mig"][slot]}

        clocks = {pynvml.NVML_CLOCK_SM: "clock", pynvml.NVML_CLOCK_MEM: "memory_clock"}
        calls = {
            "Init": init,
            "SystemGetDriverVersion": lambda: "575.57.08",
            "SystemGetCudaDriverVersion": lambda: 12090,
            "DeviceGetCount": lambda: len(self._nvidia),
            "DeviceGetHandleByIndex": lambda at: value(self._nvidia[at], "present") and self._nvidia[at],
            "DeviceGetPciInfo": lambda card: pynvml.nvmlPciInfo_t(bus=value(card, "bus")),
            "DeviceGetUUID": lambda card: value(card, "uuid"),
            "DeviceGetMaxMigDeviceCount": lambda card: len(value(card, "mig")),
            "DeviceGetMigDeviceHandleByIndex": mig_instance,
            "DeviceGetCudaComputeCapability": lambda card: value(card, "capability"),
            "DeviceGetName": lambda card: value(card, "name"),
            "DeviceGetMemoryInfo": lambda card, version=None: pynvml.c_nvmlMemory_t(
                total=value(card, "total"), used=value(card, "used")
            ),
            "DeviceGetEnforcedPowerLimit": lambda card: value(card, "cap_mw"),
            "DeviceGetPowerUsage": lambda card: value(card, "power_mw"),
            "DeviceGetTotalEnergyConsumption": lambda card: value(card, "energy_mj"),
            "DeviceGetUtilizationRates": lambda card: pynvml.c_nvmlUtilization_t(gpu=value(card, "busy")),
            "DeviceGetTemperature": lambda card, sensor: value(card, "temperature"),
            "DeviceGetTemperatureV": lambda card, sensor: value(card, "temperature"),
            "DeviceGetClockInfo": lambda card, kind: value(card, clocks[kind]),
            "DeviceGetCurrentClocksEventReasons": lambda card: value(card, "reasons"),
            "DeviceGetCurrentClocksThrottleReasons": lambda card: value(card, "reasons"),
            "DeviceGetComputeRunningProcesses": lambda card: [SimpleNamespace(pid=pid) for pid in value(card, "pids")],
        }
        for name, call in calls.items():
            self._monkeypatch.setattr(pynvml, f"nvml{name}", call)  # fails on a name that pynvml lacks


class FakeAmdSmi:
    """A call without an answer raises, as an unsupported one does."""

    __spec__ = None
    AmdSmiMemoryType = Enum("AmdSmiMemoryType", "VRAM GTT")
    AmdSmiClkType = Enum("AmdSmiClkType", "GFX MEM")
    AmdSmiTemperatureType = Enum("AmdSmiTemperatureType", "EDGE HOTSPOT")
    AmdSmiTemperatureMetric = Enum("AmdSmiTemperatureMetric", "CURRENT")

    def __init__(self, answers_by_address):
        self._answers = answers_by_address

    def amdsmi_init(self):
        pass

    def amdsmi_get_processor_handles(self):
        return list(self._answers)

    def amdsmi_get_gpu_device_bdf(self, handle):
        return handle

    def __getattr__(self, name):
        if not name.startswith("amdsmi_get_"):
            raise AttributeError(name)

        def call(handle, *arguments):
            answer = self._answers[handle][name.removeprefix("amdsmi_get_")]
            return answer["by"][arguments[0].name] if arguments else answer

        return call
