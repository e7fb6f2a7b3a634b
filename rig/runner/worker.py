"""A worker loads a run's servers and plays its episodes. This one does so on this box; a Ray node wraps it."""

import logging
import time
from collections.abc import AsyncIterator, Hashable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

from rig.hardware.monitor import Monitor
from rig.runner import repetition
from rig.runner.context import RunContext
from rig.runner.episode import run_episode
from rig.runner.order import trial_seed
from rig.runner.replay import first_requests
from rig.schema.chat import Role
from rig.schema.episode import Episode, Limit
from rig.schema.errors import BadInput, RigError
from rig.schema.events import Preflight, ServersStarted
from rig.schema.hardware import Speeds
from rig.schema.pins import Lock, Pins
from rig.schema.profile import Profile, RunOptions
from rig.servers.model import ModelClient
from rig.servers.pool import ServerPool
from rig.servers.preflight import check_settings, preflight
from rig.servers.server import Server
from rig.suites.base import Suite
from rig.system.clock import now

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadResult:
    """What a worker turned out to run, once the servers were up and checked."""

    pins: Pins
    started: ServersStarted


class WorkerLost(RigError):
    """It can play no run at all."""


class Worker(Hashable, Protocol):
    async def load(self, context: RunContext) -> LoadResult: ...

    async def run(self, context: RunContext, episode: Episode, limit: Limit, speeds: Speeds) -> Speeds:
        """Plays an episode of the run that is loaded. Takes the agent's speeds as last known, and returns them anew."""


class LocalWorker:
    def __init__(self, contexts: Sequence[RunContext]) -> None:
        self._contexts, self._pool = contexts, ServerPool(contexts[0].spec.stall_timeout)
        self._unfit: dict[RunContext, RigError] = {}
        self._preflights: dict[RunContext, Preflight] = {}
        self._clients: dict[Role, ModelClient] = {}
        self._sampling = ExitStack()

    def __str__(self) -> str:
        return "This box"

    @asynccontextmanager
    async def open(self, wait: bool) -> AsyncIterator["LocalWorker"]:
        """Bad input is refused here, before any download. Any other trouble is one run's, and waits for its `load`."""
        for context in self._contexts:
            for role, profile in context.spec.profiles.items():
                if not profile.is_attached:
                    check_slots(profile, context.spec.options.concurrency)
                if role in context.expected:
                    context.expected[role].check({"settings": profile.settings()})
        profiles = [profile for context in self._contexts for profile in context.spec.profiles.values()]
        async with self._pool.open(profiles, wait, claims_ports=self._contexts[0].node is None):
            for context in self._contexts:
                try:
                    await self._pool.find(context.spec.profiles.values())
                    if context.spec.checked:
                        await self._pool.check_fit(context.spec.profiles.values())
                except BadInput:
                    raise
                except RigError as error:
                    self._unfit[context] = error
            with self._sampling:
                yield self

    async def load(self, context: RunContext) -> LoadResult:
        if context in self._unfit:
            raise self._unfit[context]
        spec, pool = context.spec, self._pool
        self._sampling.close()
        self._clients = {}
        await pool.fetch(spec.profiles.values())
        for role, expected in context.expected.items():  # before a load that may take minutes
            expected.check(
                {"weights": pool.server(spec.profiles[role]).lock(spec.profiles[role]).identity()["weights"]}
            )

        began = time.monotonic()
        servers = await pool.load(spec.profiles, context.sink.log_file)
        locks = {role: server.lock(spec.profiles[role]) for role, server in servers.items()}
        for role, server in servers.items():
            if spec.checked:
                check_settings(server, needs_tools=role == "agent")
            check_slots(server.profile, spec.options.concurrency, server.effective.slots)
        for role, expected in context.expected.items():
            expected.check(locks[role].as_known_to(expected.lock).identity())
        if spec.checked and context not in self._preflights:
            self._preflights[context] = await _preflight(context, servers)
        self._gpus = pool.gpus_in_use()
        started = ServersStarted(
            at=now(),
            command=(),
            machine=pool.machine(spec.agent, self._gpus),
            server_commands={spec.profiles[role].name: each.command for role, each in servers.items() if each.command},
            effective={role: lock.effective for role, lock in locks.items()},
            swaps=any(server.api.swaps for server in servers.values()),
            weights_bytes=servers["agent"].weights_bytes,
            load_seconds=time.monotonic() - began,
            preflight=self._preflights.get(context),
            task_timeout=spec.options.task_timeout,
            stall_timeout=spec.options.stall_timeout,
            node=context.node,
        )
        return LoadResult(make_pins(locks, context.suite, spec.options), started)

    async def run(self, context: RunContext, episode: Episode, limit: Limit, speeds: Speeds) -> Speeds:
        self._clients = clients = self._clients or self._begin(context, speeds)
        await run_episode(context, clients, episode, limit)
        return clients["agent"].speeds

    def _begin(self, context: RunContext, speeds: Speeds) -> dict[Role, ModelClient]:
        """Telemetry starts with the first episode after a load, by when the run has accepted this worker."""
        spec, pool = context.spec, self._pool
        monitor = self._sampling.enter_context(Monitor(self._gpus, pool.pids, now, context.sink.sample, context.node))
        known = dict.fromkeys(pool.running, Speeds()) | {pool.server(spec.agent): speeds}
        clients = {
            server: ModelClient(server, known[server], spec.options.concurrency, lambda: monitor.contended)
            for server in pool.running
        }
        return {role: clients[pool.server(profile)] for role, profile in spec.profiles.items()}


async def _preflight(context: RunContext, servers: Mapping[Role, Server]) -> Preflight:
    log.info("Preflight: a few calls with the benchmark's own prompts")
    openings = await first_requests(context.suite, context.first_task, trial_seed(context.spec.options.seed, 0))
    if "user" in openings and openings["user"].tools:
        check_settings(servers["user"], needs_tools=True)
    result = await preflight(servers, context.spec.profiles, openings)
    for warning in result.warnings:
        log.warning("Preflight: %s", warning)
    from_loading = dict.fromkeys(warning for server in servers.values() for warning in server.warnings)
    return result.model_copy(update={"warnings": (*from_loading, *result.warnings)})


def check_slots(profile: Profile, concurrency: int, revealed: int | None = None) -> None:
    if concurrency > (slots := revealed or profile.slots):
        raise BadInput(
            f"Playing {concurrency} episodes at once needs that many slots, and '{profile.name}' has {slots}: they "
            "would queue, and their times would be wrong. Lower --concurrency, or raise `slots`."
        )


def make_pins(locks: Mapping[Role, Lock], suite: Suite, options: RunOptions) -> Pins:
    return Pins(
        agent=locks["agent"],
        user=locks.get("user"),
        judge=locks.get("judge"),
        benchmark=suite.benchmark,
        max_steps=options.max_steps,
        loop_guard=repetition.VERSION,
        concurrency=options.concurrency,
    )
