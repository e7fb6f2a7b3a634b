"""NVIDIA cards, through NVML."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pynvml

from rig.hardware.discovery import Source, first_known

HEAT_OR_POWER_BRAKE = (
    pynvml.nvmlClocksEventReasonHwSlowdown
    | pynvml.nvmlClocksEventReasonSwThermalSlowdown
    | pynvml.nvmlClocksEventReasonHwThermalSlowdown
    | pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown
)


def sources(root: Path) -> Iterator[Source]:
    pynvml.nvmlInit()
    for number in range(pynvml.nvmlDeviceGetCount()):
        with suppress(pynvml.NVMLError):  # a card that fell off the bus must not hide the others
            yield _source(pynvml.nvmlDeviceGetHandleByIndex(number), number)


def _source(handle: object, number: int) -> Source:
    return Source(
        vendor="nvidia",
        address=first_known(lambda: _address(handle)) or f"nvml:{number:02}",
        facts={
            "name": lambda: pynvml.nvmlDeviceGetName(handle),
            "memory_bytes": lambda: _memory(handle).total or None,
            "unified": lambda: _shares_system_memory(handle),
            "driver": pynvml.nvmlSystemGetDriverVersion,
            "runtime": _cuda_version,
            "power_cap_w": lambda: pynvml.nvmlDeviceGetEnforcedPowerLimit(handle) / 1e3 or None,
        },
        sensors={
            "power_w": lambda: pynvml.nvmlDeviceGetPowerUsage(handle) / 1e3,
            "energy_j": lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) / 1e3,
            "memory_bytes": lambda: _memory(handle).used,
            "utilisation_percent": lambda: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu,
            "temperature_c": lambda: _temperature(handle),
            "clock_mhz": lambda: pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM),
            "memory_clock_mhz": lambda: pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_MEM),
            "throttled": lambda: _throttled(handle),
        },
        processes=lambda: {process.pid for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)},
    )


def _address(handle: object) -> str:
    pci = pynvml.nvmlDeviceGetPciInfo(handle)
    return f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"


def _cuda_version() -> str:
    major, rest = divmod(pynvml.nvmlSystemGetCudaDriverVersion(), 1000)
    return f"CUDA {major}.{rest // 10}"


def _shares_system_memory(handle: object) -> bool:
    try:
        pynvml.nvmlDeviceGetMemoryInfo(handle)
    except pynvml.NVMLError_NotSupported:  # NVML's answer for a GPU without memory of its own
        return True
    return False


def _memory(handle: object) -> Any:
    # The first version counts what the driver reserves as used.
    return first_known(
        lambda: pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2),
        lambda: pynvml.nvmlDeviceGetMemoryInfo(handle),
    )


def _temperature(handle: object) -> float | None:
    # Old drivers lack the first call, and CUDA 14 drops the second. The same goes for the reasons below.
    return first_known(
        lambda: pynvml.nvmlDeviceGetTemperatureV(handle, pynvml.NVML_TEMPERATURE_GPU),
        lambda: pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU),
    )


def _throttled(handle: object) -> bool | None:
    reasons = first_known(
        lambda: pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle),
        lambda: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle),
    )
    return None if reasons is None else bool(reasons & HEAT_OR_POWER_BRAKE)
