"""AMD cards, through ROCm's amdsmi where it is installed."""

import io
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from rig.hardware.amdgpu import LARGE_CLIENT_BYTES, card_directories, rocm_directory
from rig.hardware.discovery import Source, first_known

# Depending on its version, amdsmi marks a missing value as "N/A" or leaves all its bits set.
MISSING = ("N/A", 2**16 - 1, 2**32 - 1, 2**64 - 1)
HEAT_VIOLATIONS = ("active_prochot_thrm", "active_socket_thrm", "active_vr_thrm", "active_hbm_thrm")


def sources(root: Path) -> Iterator[Source]:
    addresses = {card.name for card in card_directories(root)}
    if not addresses:
        return
    # ROCm's own copy comes first: any other may have been generated for another version of the library.
    smi = first_known(lambda: _start(rocm_directory(root) / "share/amd_smi"), _start)
    if smi is None:
        return
    for handle in smi.amdsmi_get_processor_handles():
        address = first_known(partial(smi.amdsmi_get_gpu_device_bdf, handle))
        if address in addresses:  # the partitions of an Instinct card have handles too
            addresses.remove(address)
            yield _source(smi, handle, address)


def _start(*preferred: Path) -> Any:
    search_path = sys.path.copy()
    sys.path[:0] = map(str, preferred)
    try:
        with redirect_stdout(io.StringIO()):  # amdsmi prints when it cannot load its library
            smi = import_module("amdsmi")
            smi.amdsmi_init()
    except Exception:
        # Parts of the broken copy would otherwise be mixed into the next one.
        for name in [name for name in sys.modules if name.partition(".")[0] == "amdsmi"]:
            del sys.modules[name]
        raise
    finally:
        sys.path[:] = search_path
    return smi


def _source(smi: Any, handle: object, address: str) -> Source:
    def get(call: str, *arguments: object) -> Any:
        return getattr(smi, f"amdsmi_get_{call}")(handle, *arguments)

    def memory(call: str, kind: str) -> Any:
        return _known(get(call, smi.AmdSmiMemoryType[kind]))

    def clock(kind: str) -> Any:
        return _known(get("clock_info", smi.AmdSmiClkType[kind])["clk"])

    def temperature(place: str) -> Any:
        return _known(get("temp_metric", smi.AmdSmiTemperatureType[place], smi.AmdSmiTemperatureMetric.CURRENT))

    return Source(
        vendor="amd",
        address=address,
        facts={
            "name": lambda: _name(get("gpu_asic_info")),
            "memory_bytes": lambda: memory("gpu_memory_total", "VRAM") or None,
            "gtt_bytes": lambda: memory("gpu_memory_total", "GTT") or None,
            "power_cap_w": lambda: _known(get("power_cap_info")["power_cap"]) / 1e6 or None,
        },
        sensors={
            "power_w": lambda: _power(get("power_info")),
            "energy_j": lambda: _energy(get("energy_count")),
            "memory_bytes": lambda: memory("gpu_memory_usage", "VRAM"),
            "gtt_bytes": lambda: memory("gpu_memory_usage", "GTT"),
            "utilisation_percent": lambda: _known(get("gpu_activity")["gfx_activity"]),
            "temperature_c": lambda: first_known(lambda: temperature("EDGE"), lambda: temperature("HOTSPOT")),
            "clock_mhz": lambda: clock("GFX"),
            "memory_clock_mhz": lambda: clock("MEM"),
            "throttled": lambda: _throttled(get("violation_status")),
        },
        processes=lambda: {each["pid"] for each in get("gpu_process_list") if each["mem"] >= LARGE_CLIENT_BYTES},
    )


def _known(value: Any) -> Any:
    return None if value in MISSING else value


def _name(asic: dict[str, str]) -> str | None:
    name = asic["market_name"]
    return name if _known(name) and not name.startswith("0x") else None


def _power(power: dict[str, Any]) -> float | None:
    return _known(power.get("average_socket_power")) or _known(power.get("current_socket_power")) or None


def _energy(counter: dict[str, Any]) -> float | None:
    ticks = _known(counter.get("energy_accumulator", counter.get("power")))
    # Radeon cards without the counter report a steady zero.
    return ticks * counter["counter_resolution"] / 1e6 if ticks else None


def _throttled(violations: dict[str, Any]) -> bool | None:
    known = [violations[name] for name in HEAT_VIOLATIONS if _known(violations.get(name)) is not None]
    return any(known) if known else None
