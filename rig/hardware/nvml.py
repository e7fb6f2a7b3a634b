"""NVIDIA cards, through NVML."""

from contextlib import suppress
from dataclasses import replace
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


def sources(root: Path) -> list[Source]:
    pynvml.nvmlInit()
    found = []
    for number in range(pynvml.nvmlDeviceGetCount()):
        with suppress(pynvml.NVMLError):  # a card that fell off the bus must not hide the others
            found.append(_source(pynvml.nvmlDeviceGetHandleByIndex(number), number))
    found.sort(key=lambda source: source.address)  # as CUDA does under CUDA_DEVICE_ORDER=PCI_BUS_ID
    return [replace(source, ordinal=ordinal) for ordinal, source in enumerate(found)]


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
            "compute_capability": lambda: _compute_capability(handle),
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
        uuids=_uuids(handle),
    )


def _compute_capability(handle: object) -> float:
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    return float(f"{major}.{minor}")


def _uuids(handle: object) -> tuple[str, ...]:
    uuids = []
    with suppress(pynvml.NVMLError):
        uuids.append(pynvml.nvmlDeviceGetUUID(handle))
        for slot in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
            with suppress(pynvml.NVMLError):  # an empty slot
                uuids.append(pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot)))
    return tuple(uuids)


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
