"""Bringing a run's servers up: prepared, held to their locks, and checked."""

import logging
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress

from rig.profiles.locks import read_lock, refuse_drift, write_lock
from rig.protocol.chat import Reply, Request, Role
from rig.protocol.episode import EpisodeOver, Outcome
from rig.protocol.errors import BadInput
from rig.protocol.events import Preflight, Sitting
from rig.protocol.hardware import Speeds
from rig.protocol.pins import Lock, Pins
from rig.protocol.profile import Profile, RunOptions
from rig.protocol.record import Json, describe_changes
from rig.runner import loops
from rig.runner.caller import patience_for
from rig.runner.setup import Setup
from rig.servers.fleet import Fleet
from rig.servers.preflight import check_settings, preflight
from rig.suites.base import Suite
from rig.system.clock import now

log = logging.getLogger(__name__)
# Refuses a role's facts, whole or in part, if they are not those that were pinned.
Hold = Callable[[Role, Profile, Json], None]


def to_lock_files(_: Role, profile: Profile, facts: Json) -> None:
    refuse_drift(profile, facts)


def to_pins(pins: Pins) -> Hold:
    def hold(role: Role, profile: Profile, facts: Json) -> None:
        pinned = pins.locks()[role].identity()
        refuse_changed_pins({role: {key: pinned[key] for key in facts}}, {role: facts})

    return hold


def refuse_changed_pins(pinned: Json, found: Json) -> None:
    if changes := describe_changes(pinned, found):
        raise BadInput(f"The pins have changed since this run began:\n{changes}\nUndo that, or start a new run.")


async def prepare(fleet: Fleet, hold: Hold, checked: bool) -> None:
    """Each kind of drift is refused as soon as it can be seen: before a download, and before a load."""
    for role, profile in fleet.profiles.items():
        hold(role, profile, {"settings": profile.settings()})
    await fleet.prepare(check_memory=checked)
    for role, lock in fleet.locks().items():
        hold(role, fleet.profiles[role], {"weights": lock.identity()["weights"]})


def verify(fleet: Fleet, hold: Hold, checked: bool, concurrency: int = 1, needs_tools: bool = True) -> None:
    """What the running servers say of themselves. This makes no model call."""
    for role, lock in fleet.locks().items():
        server = fleet.by_role[role]
        if checked:
            check_settings(server, needs_tools=needs_tools and role == "agent")
        check_slots(server.profile, concurrency, server.effective.slots)
        hold(role, fleet.profiles[role], lock.identity())


def check_slots(profile: Profile, concurrency: int, revealed: int | None = None) -> None:
    if concurrency > (slots := revealed or profile.slots):
        raise BadInput(
            f"--concurrency {concurrency} needs that many slots, and '{profile.name}' has {slots}: episodes would "
            "queue, and their times would be wrong. Lower it, or raise `slots`."
        )


def keep_first_locks(fleet: Fleet) -> None:
    for role, lock in fleet.locks().items():
        if read_lock(fleet.profiles[role]) is None:
            log.info("Pinned '%s' in %s", lock.profile, write_lock(fleet.profiles[role], lock))


def make_pins(locks: Mapping[Role, Lock], suite: Suite, options: RunOptions) -> Pins:
    return Pins(
        agent=locks["agent"],
        user=locks.get("user"),
        judge=locks.get("judge"),
        benchmark=suite.benchmark,
        max_steps=options.max_steps,
        loop_guard=loops.VERSION,
        concurrency=options.concurrency,
    )


def describe_sitting(
    fleet: Fleet, setup: Setup, load_seconds: float, checks: Preflight | None, deadline: float | None
) -> Sitting:
    return Sitting(
        at=now(),
        command=("rig", *sys.argv[1:]),
        machine=fleet.machine(),
        server_commands={server.profile.name: server.command for server in fleet.servers if server.command},
        load_seconds=load_seconds,
        preflight=checks,
        task_timeout=setup.options.task_timeout,
        stall_timeout=setup.options.stall_timeout,
        deadline=deadline,
    )


async def rehearse(fleet: Fleet, suite: Suite, task: str) -> Preflight:
    log.info("Preflight: a few calls with the benchmark's own prompts")
    openings = await _first_requests(suite, task)
    if "user" in openings and openings["user"].tools:
        check_settings(fleet.by_role["user"], needs_tools=True)
    result = await preflight(fleet, openings, patience_for(0, Speeds(), fleet.by_role["agent"].stall_timeout))
    for warning in result.warnings:
        log.warning("Preflight: %s", warning)
    return result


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
