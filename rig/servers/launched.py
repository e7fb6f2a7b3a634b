"""A server that rig starts, and always stops."""

import asyncio
import logging
import re
import socket
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import psutil

from rig.hardware.devices import devices_for
from rig.hardware.gpu import Gpu
from rig.hardware.host import process_trees
from rig.schema.errors import RigError
from rig.schema.units import duration, size
from rig.servers.api import Api
from rig.servers.engines.launched import LaunchedEngine
from rig.servers.footprint import free_memory
from rig.servers.help import ASK_SECONDS
from rig.servers.server import FREE_SLOT_SECONDS, LOAD_STALL_SECONDS, Server, ServerDown
from rig.servers.weights import Weights
from rig.system.containers import Contained
from rig.system.files import remembered_sha256
from rig.system.places import cache
from rig.system.processes import Child, last_lines
from rig.system.tasks import in_background

log = logging.getLogger(__name__)
MEMORY_BACK_SECONDS = 20
_TROUBLE = re.compile(r"^[\d.]+ E |error\b|failed|out of memory|assert|exception", re.IGNORECASE)


class LaunchedServer(Server):
    engine: LaunchedEngine
    weights: Weights

    def __init__(self, engine: LaunchedEngine, gpus: Sequence[Gpu], stall_timeout: float | None) -> None:
        super().__init__(engine, stall_timeout)
        self.gpus = devices_for(self.profile, gpus)
        self._is_found = False
        self._child: Child | None = None
        self._contained: Contained | None = None
        self._clients = AsyncExitStack()
        self._free_before: int | None = None

    async def find(self) -> None:
        """Find the program and the weights. No weights are downloaded yet, unless they must be converted."""
        if not self._is_found:
            await self.engine.install(self.gpus, max(self.stall_timeout or ASK_SECONDS, 10))
            self.weights, self._is_found = await in_background(self.engine.find_weights), True

    async def fetch(self) -> None:
        if self._child is None:  # a running server keeps the weights that it loaded
            await in_background(self.weights.fetch)
            self.weight_hashes, self.weights_bytes = await in_background(self.weights.hashes), self.weights.size

    async def start(self, log_file: Path) -> None:
        self._log_file = log_file
        await self._launch()
        self.effective = self._running
        for warning in self.warnings:
            log.warning("%s", warning)

    async def _launch(self) -> None:
        port = _free_port()
        command = self.engine.command(self.weights, port)
        self.command = (*(f"{name}={value}" for name, value in self.engine.recorded_env.items()), *command)
        self._free_before = free_memory(self.gpus) if self.gpus else None
        log.info("Loading '%s' (%s) in %s", self.profile.name, size(self.weights.size), self.engine.name)
        self.api = Api(f"http://127.0.0.1:{port}/v1")
        self._clients.push_async_callback(self.api.http.aclose)
        files = await in_background(lambda: tuple(map(remembered_sha256, self.engine.files())))
        self._child = child = Child(command, self.engine.env, self._log_file, cwd=cache("empty"))
        self.pid = child.pid
        await self._wait_until_loaded(child, command[len(self.engine.program) : command.index("--port") + 2])
        await self.engine.check_loaded(self.api, self.weights.path)
        found = await self.engine.inspect(self.api, child.output())
        self._running = found.model_copy(update={"files": files or None})
        self.warnings = tuple(self.engine.warnings(child.output(), self.weights))

    async def confirm_unchanged(self) -> None:
        self._refuse_change(self._running)

    async def stop(self) -> None:
        await self._end_processes()
        self._child = self.pid = None
        await self._clients.aclose()

    async def _end_processes(self) -> None:
        contained, self._contained = self._contained, None
        try:
            if self._child:
                await self._child.stop()
        finally:
            if contained:
                await contained.stop()

    def log_length(self) -> int:
        return self._log_file.stat().st_size

    def log_since(self, length: int) -> str:
        return self._child.output(length) if self._child else ""

    async def memory_is_back(self) -> None:
        """A driver gives memory back some seconds after its process has gone."""
        give_up_at = time.monotonic() + MEMORY_BACK_SECONDS
        while self._free_before and time.monotonic() < give_up_at:
            if (free_memory(self.gpus) or self._free_before) > self._free_before - max(2**28, self.weights.size // 20):
                break
            await asyncio.sleep(0.2)
        self._free_before = None

    async def _is_healthy(self) -> bool:
        response = await self.api.get(self.engine.health_path)
        return response is not None and response.is_success

    async def _wait_until_loaded(self, child: Child, words: list[str]) -> None:
        stall = self.stall_timeout or LOAD_STALL_SECONDS
        began = moved = reported = time.monotonic()
        best = [0, 0, 0, 0]
        while True:
            is_loaded = await self._is_healthy()
            self._contained = self._contained or Contained.find(child, words)
            self.pid = (self._contained or child).pid
            if is_loaded:
                return
            if child.status is not None:
                raise self._failure(f"exited with status {child.status} while loading", child)
            now, marks = time.monotonic(), self._progress(child)
            if any(mark > most for mark, most in zip(marks, best, strict=True)):
                moved, best = now, [max(both) for both in zip(marks, best, strict=True)]
            if now - moved > stall:
                raise self._failure(
                    f"made no progress for {duration(stall)} while loading",
                    child,
                    "Try mmap = false, or a longer --stall-timeout",
                )
            if now - reported > 30:
                reported = now
                log.info("Still loading '%s' after %s", self.profile.name, duration(now - began))
            await asyncio.sleep(min(1, 0.05 + (now - began) / 20))

    def _progress(self, child: Child) -> tuple[int, int, int, int]:
        """Signs of loading. CPU time is not one: a stuck load spins."""
        resident = read = 0
        for process in process_trees([self.pid or child.pid]):
            with suppress(psutil.Error, AttributeError):
                resident += process.memory_info().rss
                read += process.io_counters().read_bytes
        on_gpu = sum(
            (reading.memory_bytes or 0) + (reading.gtt_bytes or 0) for reading in (gpu.read() for gpu in self.gpus)
        )
        # Lines that differ only in their numbers may be a timestamped echo of rig's own polling.
        said = len("".join(set(re.sub(r"\d+", "", child.output()).splitlines())))
        return resident >> 22, read >> 22, on_gpu >> 22, said

    def _failure(self, what: str, child: Child, remedy: str = "Correct the profile or the program") -> RigError:
        output = child.output()
        trouble = list(dict.fromkeys(line for line in output.splitlines()[-200:] if _TROUBLE.search(line)))
        # llama.cpp gives the cause first, and then its consequences; Python gives it last.
        cause = "\n".join(trouble if len(trouble) <= 5 else [*trouble[:3], *trouble[-2:]])
        return RigError(
            f"The server of '{self.profile.name}' {what}:\n{last_lines(cause or output)}\n"
            f"{remedy}. Its whole log is {self._log_file}."
        )

    async def _bring_back(self, suspect: bool) -> str | None:
        cause = "it stalled twice on one call" if suspect else await self._ailment()
        if cause:
            log.warning("Restarting the server of '%s': %s", self.profile.name, cause)
            await self._end_processes()  # its client stays open, so that other episodes' calls fail in transport
            await self.memory_is_back()
            try:
                if await in_background(self.weights.hashes) != self.weight_hashes:
                    raise RigError(f"The weights at {self.weights.path} changed during the run. Restore them.")
                await self._launch()
            except (RigError, OSError) as error:
                raise ServerDown(str(error)) from None
        return cause

    async def _ailment(self) -> str | None:
        give_up_at = self._give_up_at(FREE_SLOT_SECONDS)
        while self._child and self._child.status is None:
            with suppress(TimeoutError):
                async with asyncio.timeout(max(2, give_up_at - time.monotonic())):
                    if await self._is_healthy() and await self._slot_is_free():
                        return None
            if time.monotonic() > give_up_at:
                return "it stopped answering, or kept its slot busy"
            await asyncio.sleep(0.6)  # llama-server cancels nothing while it is polled twice a second
        return f"it exited with status {self._child.status}" if self._child else "it was down"


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
