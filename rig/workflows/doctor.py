"""Looking at the box or at one profile, without a run."""

import shutil
import sys
from pathlib import Path

from rig.hardware.discovery import find_gpus
from rig.hardware.host import describe_machine
from rig.profiles.locks import changes, lock_path, read_lock, write_lock
from rig.runner.active_run import ActiveRun, Display
from rig.runner.order import TaskPlan, choose_tasks
from rig.runner.spec import RunSpec
from rig.runner.worker import LocalWorker
from rig.schema.errors import BadInput
from rig.schema.profile import Profile
from rig.schema.record import Json
from rig.servers.backoff import brief_waits
from rig.servers.engines import ENGINES
from rig.servers.engines.launched import LaunchedEngine
from rig.servers.pool import ServerPool
from rig.servers.preflight import check_disk, check_settings
from rig.store.folder import RunFolder
from rig.suites.tau2.sources import survey
from rig.system.places import cache


def _log_file(name: str) -> Path:
    return cache("logs") / f"{name}.log"


async def pin(profile: Profile, wait: bool) -> Json:
    """Load the profile's server, and lock what it turns out to run."""
    pool = ServerPool()
    async with pool.open([profile], wait):
        await pool.find([profile])
        await pool.check_fit([profile])
        with brief_waits():
            server = (await pool.load({"agent": profile}, _log_file))["agent"]
        check_settings(server, needs_tools=False)
    lock = server.lock(profile)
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


class _Check(ActiveRun):
    """A run that is only loaded, and has no folder of its own for its logs."""

    def log_file(self, name: str) -> Path:
        return _log_file(name)


async def examine(spec: RunSpec, display: Display, wait: bool) -> Json:
    """A run's preflight, alone. It writes no lock."""
    run = _Check(spec, RunFolder(cache("empty")), display)
    async with spec.open_suite(_log_file("worker")) as suite:
        run.plan = TaskPlan(suite, choose_tasks(suite.catalogue, spec.options), 1)
        check_disk(Path(), len(run.keys))
        async with LocalWorker([run.context]).open(wait) as worker:
            with brief_waits():
                result = await worker.load(run.context)
    lock, checks = result.pins.agent, result.started.preflight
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
