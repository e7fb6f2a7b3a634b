"""One box's servers, by their serving settings. A server stays up for as long as each next run needs it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from rig.hardware.discovery import find_gpus
from rig.hardware.gpu import Gpu
from rig.hardware.host import cards_in_use, describe_machine
from rig.schema.chat import Role
from rig.schema.errors import RigError
from rig.schema.hardware import Machine
from rig.schema.profile import Profile
from rig.schema.record import digest
from rig.servers.engines import engine_for
from rig.servers.engines.launched import LaunchedEngine
from rig.servers.footprint import Footprint, check_fit
from rig.servers.launched import MEMORY_BACK_SECONDS, LaunchedServer
from rig.servers.server import AttachedServer, Server
from rig.system.claims import claim, machine_wide


class ServerPool:
    def __init__(self, stall_timeout: float | None = None) -> None:
        self._stall_timeout, self._all_gpus = stall_timeout, find_gpus()
        self._servers: dict[str, Server] = {}
        self.running: list[Server] = []

    def server(self, profile: Profile) -> Server:
        """Profiles that differ only in their names or sampling share one. It may not be running."""
        if (key := digest(profile.serving())) not in self._servers:
            engine = engine_for(profile)
            self._servers[key] = (
                LaunchedServer(engine, self._all_gpus, self._stall_timeout)
                if isinstance(engine, LaunchedEngine)
                else AttachedServer(engine, self._stall_timeout)
            )
        return self._servers[key]

    @asynccontextmanager
    async def open(self, profiles: Iterable[Profile], wait: bool, claims_ports: bool = True) -> AsyncIterator[None]:
        """Keeps other rigs off these profiles' GPUs and local endpoints, and stops every server at the end."""
        servers = list(map(self.server, profiles))
        resources = {gpu.info.id: gpu.info.label for gpu in _gpus(servers)}
        for server in servers:
            if claims_ports and isinstance(server, AttachedServer) and server.api.is_local:
                resources[f"port-{server.url.port}"] = f"The server at {server.address}"
        async with AsyncExitStack() as stack:
            for name in sorted(resources):  # in one order, so that two waiting rigs cannot hold each other up
                await stack.enter_async_context(claim(machine_wide(name), resources[name], wait))
            stack.push_async_callback(self._stop_all_but, [])
            yield

    async def find(self, profiles: Iterable[Profile]) -> None:
        """Find or install the programs, and look the weights up."""
        for server in _launched(map(self.server, profiles)):
            await server.find()

    async def check_fit(self, profiles: Iterable[Profile]) -> None:
        """Whether these fit in memory together. Ask before any server of the pool is running."""
        servers = _launched(map(self.server, profiles))
        footprints, gpus = [Footprint.of(server.profile, server.weights) for server in servers], _gpus(servers)
        for _ in range(MEMORY_BACK_SECONDS if gpus else 0):  # the cards may still be freeing the last rig's memory
            with suppress(RigError):
                return check_fit(footprints, gpus)
            await asyncio.sleep(1)
        return check_fit(footprints, gpus)

    async def fetch(self, profiles: Iterable[Profile]) -> None:
        """Download and hash the weights."""
        for server in _launched(map(self.server, profiles)):
            await server.find()
            await server.fetch()

    async def load(self, profiles: Mapping[Role, Profile], log_file: Callable[[str], Path]) -> dict[Role, Server]:
        """Have these running, and no others."""
        await self.fetch(profiles.values())
        servers = {role: self.server(profile) for role, profile in profiles.items()}
        for stopped in _launched(await self._stop_all_but(list(servers.values()))):
            await stopped.memory_is_back()
        for role, server in servers.items():
            if server not in self.running:
                self.running.append(server)
                try:
                    await server.start(log_file("server" if role == "agent" else f"server-{role}"))
                except RigError:
                    await self._stop_all_but(self.running[:-1])
                    raise
        return servers

    async def _stop_all_but(self, kept: list[Server]) -> list[Server]:
        stopped = [server for server in self.running if server not in kept]
        self.running = [server for server in self.running if server in kept]
        async with AsyncExitStack() as stack:  # so that a second signal skips none of them
            for server in stopped:
                stack.push_async_callback(server.stop)
        return stopped

    def pids(self) -> list[int]:
        return [server.pid for server in self.running if server.pid]

    def gpus_in_use(self) -> list[Gpu]:
        return cards_in_use(self._all_gpus, self.pids()) or _gpus(self.running)

    def machine(self, agent: Profile, gpus: list[Gpu] | None = None) -> Machine:
        """With these cards, or else all of the box's."""
        server = self.server(agent)
        remote = server.address if isinstance(server, AttachedServer) and not server.api.is_local else None
        return describe_machine(self._all_gpus if gpus is None else gpus, remote)


def _launched(servers: Iterable[Server]) -> list[LaunchedServer]:
    return [server for server in dict.fromkeys(servers) if isinstance(server, LaunchedServer)]


def _gpus(servers: Iterable[Server]) -> list[Gpu]:
    return list({gpu.info.id: gpu for server in _launched(servers) for gpu in server.gpus}.values())
