"""Samples the host, the servers' processes and their GPUs through a run."""

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Self

import psutil

from rig.hardware.gpu import Gpu
from rig.hardware.host import process_trees
from rig.schema.hardware import SAMPLE_SECONDS, Sample

log = logging.getLogger(__name__)
SCAN_SECONDS = 10  # listing processes costs far more than reading sensors
SHARED_CPU = 0.25  # of all cores, used by other programs


class Monitor:
    """Samples in a thread of its own, since a driver's call can block."""

    def __init__(
        self,
        gpus: Sequence[Gpu],
        server_pids: Callable[[], list[int]],
        now: Callable[[], float],
        sink: Callable[[Sample], None],
        node: str | None = None,
    ) -> None:
        self._gpus, self._server_pids, self._now, self._sink = gpus, server_pids, now, sink
        self._node = node
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._sample_until_stopped, daemon=True)
        self._roots: list[int] = []
        self._scanned = -float("inf")
        self._servers: list[psutil.Process] = []
        self._ours: list[psutil.Process] = []
        self._others: dict[str, int | None] = {}
        self._cpu_seconds: dict[int, float] = {}
        self._previous: float | None = None
        self.latest: Sample | None = None

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join(SAMPLE_SECONDS)
        self._sink = lambda _: None  # a sampler that is stuck must not write after the run has closed

    @property
    def contended(self) -> bool:
        return bool(self.latest and (self.latest.shared or self.latest.throttled))

    def _sample_until_stopped(self) -> None:
        self._record()
        while not self._stopping.wait(SAMPLE_SECONDS):
            self._record()
        self._record()

    def _record(self) -> None:
        try:
            self.latest = self.sample()
            self._sink(self.latest)
        except Exception:  # a gap in the telemetry is better than a lost night
            self.latest = None
            log.debug("A telemetry sample failed", exc_info=True)

    def sample(self) -> Sample:
        at, roots = self._now(), self._server_pids()
        if roots != self._roots or time.monotonic() - self._scanned > SCAN_SECONDS:
            self._scan(roots)
        elapsed, self._previous = self._previous and at - self._previous, at
        cpu_percent, cores, rss = psutil.cpu_percent(), self._cores_used(elapsed), []
        for process in self._servers:
            with suppress(psutil.Error):
                rss.append(process.memory_info().rss)
        sharing = [count > 0 for count in self._others.values() if count is not None]
        # Over a short interval the kernel's CPU counters are mostly rounding.
        if measured := bool(elapsed and elapsed > SAMPLE_SECONDS / 2):
            others = cpu_percent / 100 - sum(cores.values()) / (psutil.cpu_count() or 1)
            sharing += [others > SHARED_CPU] if rss else []
        return Sample(
            at=at,
            node=self._node,
            cpu_percent=cpu_percent if measured else None,
            memory_bytes=(memory := psutil.virtual_memory()).total - memory.available,
            server_cpu_cores=round(sum(cores.get(each.pid, 0) for each in self._servers), 2)
            if measured and rss
            else None,
            server_rss_bytes=sum(rss) or None,
            shared=any(sharing) if sharing else None,
            gpus=tuple(replace(gpu.read(), other_processes=self._others[gpu.info.id]) for gpu in self._gpus),
        )

    def _scan(self, roots: list[int]) -> None:
        self._roots, self._scanned = roots, time.monotonic()
        self._servers = list({each.pid: each for each in process_trees(roots)}.values())
        self._ours = list({each.pid: each for each in [*process_trees([os.getpid()]), *self._servers]}.values())
        ours = {process.pid for process in self._ours}
        for gpu in self._gpus:
            pids = gpu.processes()
            # In a container the driver gives the host's pids, and the server would look like a stranger.
            self._others[gpu.info.id] = len(pids - ours) if pids is not None and pids & ours else None

    def _cores_used(self, elapsed: float | None) -> dict[int, float]:
        before, self._cpu_seconds = self._cpu_seconds, {}
        for process in self._ours:
            with suppress(psutil.Error):
                self._cpu_seconds[process.pid] = sum(process.cpu_times()[:4])
        return {pid: (seconds - before.get(pid, 0)) / elapsed for pid, seconds in self._cpu_seconds.items() if elapsed}
