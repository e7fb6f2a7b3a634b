"""One box's side of a night: its servers, their checks, and the episodes played on them.

A single-box run calls this directly, and a cluster's node runs the same.
"""

import logging
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from rig.hardware.monitor import Monitor
from rig.profiles.locks import ExpectedLock
from rig.runner import repetition
from rig.runner.caller import Caller, stall_timeouts
from rig.runner.referee import Recorder, Table
from rig.runner.spec import RunSpec
from rig.schema.chat import Reply, Request, Role
from rig.schema.episode import Episode, EpisodeOver, Limit, Outcome
from rig.schema.errors import BadInput
from rig.schema.events import Preflight, ServersStarted
from rig.schema.hardware import Speeds
from rig.schema.pins import Lock, Pins
from rig.schema.profile import Profile, RunOptions
from rig.servers.fleet import Fleet
from rig.servers.preflight import check_settings, preflight
from rig.suites.base import Suite
from rig.system.clock import now

log = logging.getLogger(__name__)
Holds = Mapping[Role, ExpectedLock]


@dataclass(frozen=True)
class LoadResult:
    """What a box turned out to run, once a profile's servers were up and checked."""

    pins: Pins
    start: ServersStarted


class Box(Protocol):
    """Profiles are named by their place in the night's list. One of them is up at a time."""

    async def bring_up(self, place: int) -> LoadResult: ...

    async def begin(self, speeds: Speeds) -> None:
        """Start recording, now that the run has accepted this box. `speeds` are the best guess so far."""

    async def play(self, episode: Episode, limit: Limit) -> Speeds:
        """Returns the agent's speeds as they now stand."""

    async def close(self) -> None: ...


@dataclass(frozen=True)
class Seating:
    """What a box needs in order to play one profile."""

    spec: RunSpec
    holds: Holds
    recorder: Recorder
    log_file: Callable[[str], Path]


class LocalBox:
    def __init__(self, seatings: Sequence[Seating], node: str | None = None) -> None:
        self._seatings, self._node = seatings, node
        self.fleets = [Fleet(each.spec.profiles, each.spec.stall_timeout) for each in seatings]
        self._preflights: dict[int, Preflight] = {}
        self._running, self._place = AsyncExitStack(), 0
        for spec in (each.spec for each in seatings):
            for profile in spec.profiles.values():
                if not profile.is_attached:
                    check_slots(profile, spec.options.concurrency)

    def resources(self) -> dict[str, str]:
        return {name: what for fleet in self.fleets for name, what in fleet.resources().items()}

    def cards(self) -> dict[str, str]:
        return {name: what for fleet in self.fleets for name, what in fleet.cards().items()}

    async def prepare(self, suite: Suite, first_task: str) -> None:
        """Each kind of drift is refused as soon as it can be seen: before a download, and before a load."""
        self._suite, self._first_task = suite, first_task
        for seating in self._seatings:
            for role, hold in seating.holds.items():
                hold.check({"settings": seating.spec.profiles[role].settings()})
        for seating, fleet in zip(self._seatings, self.fleets, strict=True):
            await fleet.prepare(check_memory=seating.spec.checked)
            for role, hold in seating.holds.items():
                hold.check({"weights": fleet.locks()[role].identity()["weights"]})

    async def bring_up(self, place: int) -> LoadResult:
        began, seating, fleet = time.monotonic(), self._seatings[place], self.fleets[place]
        await self.close()
        await self.fleets[self._place].memory_is_back()
        self._place, options = place, seating.spec.options
        await self._running.enter_async_context(fleet.running(seating.log_file))
        for role, server in fleet.by_role.items():
            if seating.spec.checked:
                check_settings(server, needs_tools=role == "agent")
            check_slots(server.profile, options.concurrency, server.effective.slots)
            if role in seating.holds:
                hold = seating.holds[role]
                hold.check(fleet.locks()[role].as_known_to(hold.lock).identity())
        if seating.spec.checked and place not in self._preflights:
            self._preflights[place] = await self._rehearse(fleet)
        start = ServersStarted(
            at=now(),
            command=("rig", *sys.argv[1:]),
            machine=fleet.machine(),
            server_commands={server.profile.name: server.command for server in fleet.servers if server.command},
            swaps=any(server.api.swaps for server in fleet.servers),
            load_seconds=time.monotonic() - began,
            preflight=self._preflights.get(place),
            task_timeout=options.task_timeout,
            stall_timeout=options.stall_timeout,
            node=self._node,
        )
        return LoadResult(make_pins(fleet.locks(), self._suite, options), start)

    async def begin(self, speeds: Speeds) -> None:
        seating, fleet = self._seatings[self._place], self.fleets[self._place]
        recorder, options = seating.recorder, seating.spec.options
        monitor = self._running.enter_context(Monitor(fleet.gpus, fleet.pids, now, recorder.sample, self._node))
        caller = Caller(fleet, speeds, options.concurrency, lambda: monitor.contended, recorder.record)
        self._table = Table(self._suite, caller, options, recorder, self._node)

    async def play(self, episode: Episode, limit: Limit) -> Speeds:
        await self._table.play(episode, limit)
        return self._table.caller.speeds()

    async def close(self) -> None:
        await self._running.aclose()

    async def _rehearse(self, fleet: Fleet) -> Preflight:
        log.info("Preflight: a few calls with the benchmark's own prompts")
        openings = await _first_requests(self._suite, self._first_task)
        if "user" in openings and openings["user"].tools:
            check_settings(fleet.by_role["user"], needs_tools=True)
        result = await preflight(fleet, openings, stall_timeouts(0, Speeds(), fleet.by_role["agent"].stall_timeout))
        for warning in result.warnings:
            log.warning("Preflight: %s", warning)
        loading = [warning for server in fleet.servers for warning in server.warnings]
        return result.model_copy(update={"warnings": (*loading, *result.warnings)})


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


async def _first_requests(suite: Suite, task: str) -> dict[Role, Request]:
    """Each role's first request, got by playing the task with no model."""
    requests: dict[Role, Request] = {}

    async def ask(request: Request) -> Reply:
        requests.setdefault(request.role, request)
        if request.role == "agent":
            raise EpisodeOver(Outcome.INTERRUPTED, "")
        return Reply(content="Hello, I need some help.")

    with suppress(EpisodeOver):
        await suite.play(task, 10, ask, lambda _: None)
    return {"agent": Request("agent", [{"role": "user", "content": "Hello."}]), **requests}
