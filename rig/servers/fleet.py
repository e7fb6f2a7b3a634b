"""The servers of one run's roles. Roles that agree on a server share it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from rig.hardware.discovery import find_gpus
from rig.hardware.gpu import Gpu
from rig.hardware.host import cards_in_use, describe_machine
from rig.schema.chat import Role
from rig.schema.errors import RigError
from rig.schema.hardware import Machine
from rig.schema.pins import Lock
from rig.schema.profile import Profile
from rig.schema.record import digest
from rig.servers.engines import engine_for
from rig.servers.engines.launched import LaunchedEngine
from rig.servers.footprint import Footprint, check_fit
from rig.servers.launched import MEMORY_BACK_SECONDS, LaunchedServer
from rig.servers.server import AttachedServer, Server
from rig.system.claims import claim, machine_wide


class Fleet:
    def __init__(self, profiles: Mapping[Role, Profile], stall_timeout: float | None) -> None:
        self.profiles = profiles
        self._all_gpus = find_gpus()
        self.by_role: dict[Role, Server] = {}
        distinct: dict[str, Server] = {}
        for role, profile in profiles.items():
            engine = engine_for(profile)
            if (key := digest(profile.serving())) not in distinct:
                distinct[key] = (
                    LaunchedServer(engine, self._all_gpus, stall_timeout)
                    if isinstance(engine, LaunchedEngine)
                    else AttachedServer(engine, stall_timeout)
                )
            self.by_role[role] = distinct[key]
        self.servers = list(distinct.values())
        self._launched = [server for server in self.servers if isinstance(server, LaunchedServer)]
        self._allowed_gpus = list({gpu.info.id: gpu for server in self._launched for gpu in server.gpus}.values())
        self.gpus: list[Gpu] = []  # those that the running servers use

    def cards(self) -> dict[str, str]:
        return {gpu.info.id: f"GPU {gpu.info.index} ({gpu.info.name})" for gpu in self._allowed_gpus}

    def resources(self) -> dict[str, str]:
        """What no other rig may use at the same time, by name."""
        local = [server for server in self.servers if isinstance(server, AttachedServer) and server.api.is_local]
        return self.cards() | {f"port-{server.url.port}": f"The server at {server.address}" for server in local}

    async def prepare(self, check_memory: bool) -> None:
        """Install, download and hash, having first checked that it will be of use."""
        for server in self._launched:
            await server.find()
        if check_memory and self._launched:
            await self._check_fit()
        for server in self._launched:
            await server.fetch()

    async def _check_fit(self) -> None:
        """The cards may still be giving back the memory of the rig that had them a moment ago."""
        footprints = [Footprint.of(server.profile, server.weights) for server in self._launched]
        for _ in range(MEMORY_BACK_SECONDS if self._allowed_gpus else 0):
            with suppress(RigError):
                return check_fit(footprints, self._allowed_gpus)
            await asyncio.sleep(1)
        return check_fit(footprints, self._allowed_gpus)

    @asynccontextmanager
    async def running(self, log_file: Callable[[str], Path]) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for server in self.servers:
                role = next(role for role, each in self.by_role.items() if each is server)
                stack.push_async_callback(server.stop)
                await server.start(log_file("server" if role == "agent" else f"server-{role}"))
            self.gpus = cards_in_use(self._all_gpus, self.pids()) or self._allowed_gpus
            yield

    async def memory_is_back(self) -> None:
        for server in self._launched:
            await server.memory_is_back()

    def pids(self) -> list[int]:
        return [server.pid for server in self.servers if server.pid]

    def locks(self) -> dict[Role, Lock]:
        return {role: server.lock(self.profiles[role]) for role, server in self.by_role.items()}

    def machine(self, whole: bool = False) -> Machine:
        """With the cards that the running servers use, or the `whole` box's."""
        agent = self.by_role["agent"]
        remote = agent.address if isinstance(agent, AttachedServer) and not agent.api.is_local else None
        return describe_machine(self._all_gpus if whole else self.gpus, remote)


@asynccontextmanager
async def claiming(resources: Mapping[str, str], wait: bool) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        for name in sorted(resources):  # in one order, so that two waiting rigs cannot hold each other up
            await stack.enter_async_context(claim(machine_wide(name), resources[name], wait))
        yield
