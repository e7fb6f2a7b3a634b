"""Looking at the box or at one profile, without a run."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

from rig.hardware.discovery import find_gpus
from rig.hardware.host import describe_machine
from rig.profiles.locks import changes, lock_path, read_lock, write_lock
from rig.runner.box import LocalBox
from rig.runner.entrant import Entrant, Watcher
from rig.runner.night import suite_of, this_box
from rig.runner.order import choose_tasks
from rig.runner.spec import RunSpec
from rig.schema.errors import BadInput
from rig.schema.profile import Profile
from rig.schema.record import Json
from rig.servers.engines import ENGINES
from rig.servers.engines.launched import LaunchedEngine
from rig.servers.fleet import Fleet, claiming
from rig.servers.preflight import check_disk, check_settings
from rig.store.folder import RunFolder
from rig.suites.tau2.sources import survey
from rig.system.places import cache


def _log_file(name: str) -> Path:
    return cache("logs") / f"{name}.log"


async def pin(profile: Profile, wait: bool) -> Json:
    """Load the profile's server, and lock what it turns out to run."""
    fleet = Fleet({"agent": profile}, None)
    async with claiming(fleet.resources(), wait):
        await fleet.prepare(check_memory=True)
        async with fleet.running(_log_file):
            check_settings(fleet.by_role["agent"], needs_tools=False)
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


async def examine(spec: RunSpec, watcher: Watcher, wait: bool) -> Json:
    """A run's preflight, alone. It writes no lock."""
    box = LocalBox([replace(Entrant(spec, RunFolder(cache("empty")), watcher).seating(), log_file=_log_file)])
    async with suite_of(spec, _log_file("worker")) as suite:
        tasks = choose_tasks(suite.catalogue, spec.options)
        check_disk(Path(), len(tasks))
        async with this_box(box, suite, tasks[0].id, wait):
            arrival = await box.bring_up(0)
    lock, checks = arrival.pins.agent, arrival.start.preflight
    assert checks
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
