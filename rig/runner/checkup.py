"""Looking at the box or at one profile, without a run."""

import shutil
import sys
from pathlib import Path

from rig.hardware.discovery import find_gpus
from rig.hardware.host import describe_machine
from rig.profiles.locks import changes, lock_path, read_lock, write_lock
from rig.protocol.errors import BadInput
from rig.protocol.profile import Profile
from rig.protocol.record import Json
from rig.runner import stage
from rig.runner.night import suite_of
from rig.runner.order import choose_tasks
from rig.runner.setup import Setup
from rig.servers.engines import ENGINES
from rig.servers.engines.base import LaunchedEngine
from rig.servers.fleet import Fleet, claiming
from rig.servers.preflight import check_disk
from rig.suites.tau2.sources import survey
from rig.system.places import cache


def _log_file(name: str) -> Path:
    return cache("logs") / f"{name}.log"


def _accept(*_: object) -> None:
    pass


async def pin(profile: Profile, wait: bool) -> Json:
    """Load the profile's server, and lock what it turns out to run."""
    fleet = Fleet({"agent": profile}, None)
    async with claiming(fleet.resources(), wait):
        await stage.prepare(fleet, _accept, checked=True)
        async with fleet.running(_log_file):
            stage.verify(fleet, _accept, checked=True, needs_tools=False)
    lock = fleet.locks()["agent"]
    try:
        before = read_lock(profile)
    except BadInput:  # pinning afresh is the remedy for a damaged lock
        before = None
    write_lock(profile, lock)
    changed = changes(before, lock.identity()) if before else None
    return {
        "path": str(lock_path(profile)),
        "changes": changed,
        "lock": lock.model_dump(mode="json"),
        "unverified": lock.unverified(),
    }


async def examine(setup: Setup, wait: bool) -> Json:
    """A run's preflight, alone. It writes no lock."""
    fleet = Fleet(setup.profiles, setup.stall_timeout)
    async with suite_of(setup, _log_file("worker")) as suite, claiming(fleet.resources(), wait):
        tasks = choose_tasks(suite.catalogue, setup.options)
        check_disk(Path(), len(tasks))
        await stage.prepare(fleet, stage.to_lock_files, checked=True)
        async with fleet.running(_log_file):
            stage.verify(fleet, stage.to_lock_files, checked=True)
            checks = await stage.rehearse(fleet, suite, tasks[0].id)
    lock = fleet.locks()["agent"]
    return {"lock": lock.model_dump(mode="json"), "unverified": lock.unverified(), **checks.model_dump(mode="json")}


async def survey_box() -> Json:
    engines = {}
    for name, engine in ENGINES.items():
        if issubclass(engine, LaunchedEngine):
            try:
                engines[name] = await engine.survey()
            except BadInput as error:
                engines[name] = str(error)
    return {
        "machine": describe_machine(find_gpus()).model_dump(mode="json"),
        "python": sys.version.split()[0],
        "cache": {"path": str(cache()), "free_bytes": shutil.disk_usage(cache()).free},
        "engines": engines,
        "tau2": survey(),
    }
