"""AMD cards, through the files of the amdgpu kernel driver. Needs no ROCm."""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from rig.hardware.discovery import Source, first_known

KFD = "sys/class/kfd/kfd"  # the driver's compute side, which ROCm uses and Vulkan does not

# A compositor or a browser holds video memory too, so size tells a model from a desktop.
LARGE_CLIENT_BYTES = 2 * 2**30
COMPUTE_CLIENT_BYTES = 256 * 2**20  # enough for a client that computes more than it draws
LONGEST_SEARCH_INTERVAL_S = 60

# Byte offsets in gpu_metrics, by the table's (format, content) revision.
THROTTLE_BITS_AT = {(1, 3): 112, (2, 2): 120, (2, 3): 120, (2, 4): 120}
HEAT_COUNTERS_AT = {(3, 0): (228, 248, 252)}  # PROCHOT, graphics, SoC
MEMORY_CLOCK_AT = {(3, 0): 186}
FIRST_APU_FORMAT = 2

# Bits 32 to 47 are heat, of which 33 and 46 are about an APU's processor cores.
HEAT_BITS = sum(1 << bit for bit in range(32, 48) if bit not in (33, 46))
HOTSPOT_BIT = 1 << 36
HOTSPOT_MARGIN_C = 10


def card_directories(root: Path) -> list[Path]:
    return list((root / "sys/bus/pci/drivers/amdgpu").glob("*:*:*.*"))


def rocm_directory(root: Path) -> Path:
    return root / (os.environ.get("ROCM_PATH") or "/opt/rocm").lstrip("/")


@dataclass(frozen=True)
class KfdNode:
    """A card as ROCm knows it."""

    gpu_id: str
    ordinal: int
    uuids: tuple[str, ...]


def sources(root: Path) -> list[Source]:
    nodes = _kfd_nodes(root)
    clients = Clients(root)
    return [_source(root, card, nodes.get(card.name), clients) for card in card_directories(root)]


def _source(root: Path, card: Path, node: KfdNode | None, clients: "Clients") -> Source:
    hwmon = next(card.glob("hwmon/hwmon*"), card / "hwmon")
    metrics = Metrics(card, hwmon)
    return Source(
        vendor="amd",
        address=card.name,
        facts={
            "name": lambda: _text(card / "product_name") or _marketing_name(root, card),
            "memory_bytes": lambda: _integer(card / "mem_info_vram_total") or None,
            "gtt_bytes": lambda: _integer(card / "mem_info_gtt_total") or None,
            # Only an APU has a northbridge voltage.
            "unified": lambda: (hwmon / "in1_input").exists() or metrics.from_apu(),
            "driver": lambda: _driver(root),
            "runtime": lambda: _rocm_version(root),
            "power_cap_w": lambda: _scaled(1e6, hwmon / "power1_cap") or None,
        },
        sensors={
            "power_w": lambda: _scaled(1e6, hwmon / "power1_average", hwmon / "power1_input"),
            "memory_bytes": lambda: _integer(card / "mem_info_vram_used"),
            "gtt_bytes": lambda: _integer(card / "mem_info_gtt_used"),
            "utilisation_percent": lambda: _integer(card / "gpu_busy_percent"),
            "temperature_c": lambda: _scaled(1e3, hwmon / "temp1_input", hwmon / "temp2_input"),
            "clock_mhz": lambda: _scaled(1e6, hwmon / "freq1_input"),
            "memory_clock_mhz": lambda: _scaled(1e6, hwmon / "freq2_input") or metrics.memory_clock(),
            "throttled": metrics.throttled,
        },
        processes=lambda: _rocm_processes(root, node.gpu_id if node else None) | clients.computing_on(card.name),
        fallback_name=f"AMD GPU {_text(card / 'device') or card.name}",
        ordinal=node.ordinal if node else None,
        uuids=node.uuids if node else (),
    )


class Metrics:
    """The firmware's binary table, gpu_metrics."""

    def __init__(self, card: Path, hwmon: Path) -> None:
        self._path = card / "gpu_metrics"
        self._hwmon = hwmon
        self._heat_counters: list[int | None] | None = None
        first_known(self.throttled)  # so that the first reading has counters to compare with

    def from_apu(self) -> bool:
        _, (table_format, _) = self._read()
        return table_format >= FIRST_APU_FORMAT

    def memory_clock(self) -> int | None:
        table, revision = self._read()
        return _field(table, "<H", MEMORY_CLOCK_AT[revision]) if revision in MEMORY_CLOCK_AT else None

    def throttled(self) -> bool | None:
        table, revision = self._read()
        if revision in THROTTLE_BITS_AT:
            return self._heat_flagged(_field(table, "<Q", THROTTLE_BITS_AT[revision]))
        if revision in HEAT_COUNTERS_AT:
            return self._heat_counted([_field(table, "<I", offset) for offset in HEAT_COUNTERS_AT[revision]])
        return None

    def _read(self) -> tuple[bytes, tuple[int, int]]:
        table = self._path.read_bytes()
        return table, (table[2], table[3])

    def _heat_flagged(self, bits: int | None) -> bool | None:
        if bits is None:
            return None
        if bits & HEAT_BITS != HOTSPOT_BIT:
            return bool(bits & HEAT_BITS)
        # RDNA 3 and 4 set the hotspot bit even when cold, so it counts only near the limit.
        hotspot, limit = (_scaled(1e3, self._hwmon / name) for name in ("temp2_input", "temp2_crit"))
        return hotspot >= limit - HOTSPOT_MARGIN_C if hotspot and limit else None

    def _heat_counted(self, counters: list[int | None]) -> bool | None:
        before, self._heat_counters = self._heat_counters, counters
        if before is None or all(counter is None for counter in counters):
            return None
        return counters != before


@dataclass(frozen=True)
class _OpenFiles:
    descriptors: list[str]  # those that refer to a GPU
    first_seen: float
    search_again: float


class Clients:
    """The processes that have a GPU open, from their fdinfo. One serves all cards."""

    def __init__(self, root: Path) -> None:
        self._proc = root / "proc"
        self._open_files: dict[str, _OpenFiles] = {}

    def computing_on(self, address: str) -> set[int]:
        now = monotonic()
        self._open_files = {pid: self._search(pid, now) for pid in os.listdir(self._proc) if pid.isdigit()}
        return {
            int(pid)
            for pid, files in self._open_files.items()
            if files.descriptors and self._computes(pid, files.descriptors, address)
        }

    def _search(self, pid: str, now: float) -> _OpenFiles:
        """Walking every descriptor is the costly part, so the older a process, the more rarely it is done."""
        known = self._open_files.get(pid)
        if known and now < known.search_again:
            return known
        first_seen = known.first_seen if known else now
        interval = min(max(now - first_seen, 1), LONGEST_SEARCH_INTERVAL_S)
        return _OpenFiles(list(_gpu_descriptors(f"{self._proc}/{pid}/fd")), first_seen, now + interval)

    def _computes(self, pid: str, descriptors: list[str], address: str) -> bool:
        usages = (_pairs(self._proc / pid / "fdinfo" / descriptor, ":") for descriptor in descriptors)
        # Duplicated descriptors share a client and repeat its figures.
        clients = {usage.get("drm-client-id"): usage for usage in usages if usage.get("drm-pdev") == address}

        def total(*names: str) -> int:
            return sum(_amount(usage, names) for usage in clients.values())

        held = sum(total(f"drm-resident-{region}", f"drm-memory-{region}") for region in ("vram", "gtt"))
        mostly_computes = total("drm-engine-compute") > total("drm-engine-gfx")
        return held >= (COMPUTE_CLIENT_BYTES if mostly_computes else LARGE_CLIENT_BYTES)


def _gpu_descriptors(directory: str) -> Iterator[str]:
    with suppress(OSError):  # the process has ended, or is another user's
        for descriptor in os.listdir(directory):
            with suppress(OSError):
                if os.readlink(f"{directory}/{descriptor}").startswith("/dev/dri/"):
                    yield descriptor


def _amount(usage: dict[str, str], names: tuple[str, ...]) -> int:
    """The first of these fdinfo values that is there, in bytes or nanoseconds."""
    number, _, unit = next((usage[name] for name in names if name in usage), "").partition(" ")
    return int(number) * {"KiB": 2**10, "MiB": 2**20}.get(unit, 1) if number.isdigit() else 0


def _rocm_processes(root: Path, kfd_id: str | None) -> set[int]:
    """Those with a compute queue on the card. Unlike fdinfo, this shows other users' processes too."""
    pids = set()
    for process in (root / KFD).glob("proc/[0-9]*") if kfd_id else ():
        with suppress(OSError, ValueError):
            if any(_text(queue / "gpuid") == kfd_id for queue in (process / "queues").iterdir()):
                pids.add(int(process.name))
    return pids


def _kfd_nodes(root: Path) -> dict[str, KfdNode]:
    """The cards that ROCm can use, by PCI address. It numbers them in the order of their nodes, not of the bus."""
    nodes: dict[str, KfdNode] = {}
    for node in sorted((root / KFD).glob("topology/nodes/[0-9]*"), key=lambda node: int(node.name)):
        properties, kfd_id = _pairs(node / "properties", " "), _text(node / "gpu_id")
        if kfd_id and kfd_id != "0":  # processors are nodes too
            with suppress(KeyError, ValueError):
                domain, location = int(properties.get("domain", 0)), int(properties["location_id"])
                address = f"{domain:04x}:{location >> 8:02x}:{location >> 3 & 31:02x}.{location & 7}"
                unique = int(properties.get("unique_id", 0))
                nodes[address] = KfdNode(kfd_id, len(nodes), (f"GPU-{unique:016x}",) if unique else ())
    return nodes


def _marketing_name(root: Path, card: Path) -> str | None:
    device, revision = (int((card / name).read_text(), 16) for name in ("device", "revision"))
    names = (root / "usr/share/libdrm/amdgpu.ids").read_text()
    match = re.search(rf"^{device:04X},\s*0*{revision:X},\s*(.+)$", names, re.MULTILINE)
    return match[1] if match else None


def _driver(root: Path) -> str | None:
    # The driver has a version of its own only when it was installed apart from the kernel.
    return _text(root / "sys/module/amdgpu/version") or _text(root / "proc/sys/kernel/osrelease")


def _rocm_version(root: Path) -> str | None:
    version = _text(rocm_directory(root) / ".info/version")
    return version and f"ROCm {version.partition('-')[0]}"


def _field(table: bytes, layout: str, offset: int) -> int | None:
    """The driver leaves all bits set in a field that the firmware does not fill."""
    value: int = struct.unpack_from(layout, table, offset)[0]
    return None if value == 256 ** struct.calcsize(layout) - 1 else value


def _text(path: Path) -> str | None:
    return first_known(lambda: path.read_text().strip() or None)


def _integer(path: Path) -> int | None:
    return first_known(lambda: int(path.read_bytes()))


def _scaled(per_unit: float, *paths: Path) -> float | None:
    return next((value / per_unit for value in map(_integer, paths) if value is not None), None)


def _pairs(path: Path, separator: str) -> dict[str, str]:
    lines = (line.partition(separator) for line in (_text(path) or "").splitlines())
    return {key: value.strip() for key, _, value in lines}
