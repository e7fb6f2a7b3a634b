"""The host, and the processes of a server on it."""

import platform
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from rig.hardware.gpu import Gpu
from rig.schema.hardware import Machine

_TUNNELS = (
    "ssh",
    "autossh",
    "socat",
    "docker-proxy",
    "rootlesskit",
    "rootlessport",
    "pasta",
    "kubectl",
    "nginx",
    "caddy",
)


def describe_machine(gpus: Sequence[Gpu], remote: str | None = None) -> Machine:
    cpu = None
    with suppress(OSError):
        cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return Machine(
        system=platform.platform(),
        cpu=cpu[1] if cpu else platform.machine(),
        cores=psutil.cpu_count(),
        memory_bytes=psutil.virtual_memory().total,
        gpus=tuple(gpu.info for gpu in gpus),
        remote=remote,
    )


def process_trees(pids: Iterable[int]) -> list[psutil.Process]:
    found = []
    for pid in pids:
        with suppress(psutil.Error):
            root = psutil.Process(pid)
            found += [root, *root.children(recursive=True)]
    return found


def listener(port: int) -> int | None:
    """The process that serves a local port, unless it only passes connections on."""
    with suppress(psutil.Error):
        for each in psutil.net_connections("tcp"):
            if each.status == psutil.CONN_LISTEN and each.laddr and each.laddr.port == port and each.pid:
                return None if psutil.Process(each.pid).name() in _TUNNELS else each.pid
    return None


def cards_in_use(gpus: Sequence[Gpu], pids: Iterable[int]) -> list[Gpu]:
    ours = {process.pid for process in process_trees(pids)}
    return [gpu for gpu in gpus if ours & (gpu.processes() or set())]
