"""Making a measurement: finding its folder, holding it, and loading one profile at a time under its pins."""

import logging
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from rig.hardware.monitor import Monitor
from rig.profiles.locks import ExpectedLock, changes, expected_by_file, keep_first_lock, read_lock
from rig.runner.folders import new_folder, occupying
from rig.schema.errors import BadInput, RigError
from rig.schema.measurement import Began, Finished, Loaded, Measured, Measurement, MeasurementManifest
from rig.schema.pins import Lock
from rig.schema.profile import Profile
from rig.schema.record import Json, Record
from rig.schema.traffic import Conversation
from rig.servers.model import ModelClient
from rig.servers.pool import ServerPool
from rig.servers.preflight import check_settings
from rig.store.folder import RunFolder
from rig.store.measurement import MeasurementFolder, Results
from rig.system.clock import now
from rig.system.notifying import own_command
from rig.system.progress import logging_to
from rig.system.version import stored_version
from rig.workflows.traffic import sample_traffic

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MeasurementSpec:
    kind: str
    profiles: Sequence[Profile]
    source: RunFolder | None
    seed: int
    options: Json  # what else a folder must share with the command to be continued. Profiles may come and go
    conversations: int  # the most that its traffic has
    stall_timeout: float | None = None
    checked: bool = True

    def manifest(self) -> MeasurementManifest:
        return MeasurementManifest(
            kind=self.kind,
            rig=stored_version(),
            created=datetime.now(UTC).isoformat(timespec="microseconds"),
            source=self.source and str(self.source.path),
            seed=self.seed,
            options=self.options,
        )


def placed(spec: MeasurementSpec, out: str | None, fresh: bool) -> MeasurementFolder:
    """The folder that this command began, finished or not, or else a new one."""
    named = MeasurementFolder(Path(out).expanduser()) if out else None
    if named and named.holds_measurement:
        if fresh or (difference := next(_differences(spec, named.read()), None)):
            why = "--fresh needs a new folder" if fresh else f"This command cannot continue it, as {difference}"
            raise BadInput(f"{out} already holds a measurement. {why}. Choose another --out.")
        return named
    for folder in () if fresh or out else MeasurementFolder.latest_first():
        with suppress(RigError, OSError):  # one that cannot be read must not stop this one
            if folder.manifest().kind == spec.kind and not any(_differences(spec, folder.read())):
                log.info("Continuing %s. --fresh starts a new measurement.", folder.path)
                return folder
    return MeasurementFolder(new_folder([spec.profiles[0].name], [], out, spec.kind))


def _differences(spec: MeasurementSpec, stored: Measurement) -> Iterator[str]:
    before, ours = stored.manifest, spec.manifest()
    if before.kind != ours.kind:
        yield f"`rig {before.kind}` made it"
    old, new = (
        {"from": each.source and Path(each.source).resolve(), "seed": each.seed, **each.options}
        for each in (before, ours)
    )
    yield from (f"it has another --{key.replace('_', '-')}" for key in old | new if old.get(key) != new.get(key))
    loads = stored.loads
    for profile in spec.profiles:
        if (load := loads.get(profile.name)) and (
            any(getattr(profile, key) != getattr(load.profile, key) for key in ("url", "file", "revision"))
            or profile.settings() != load.lock.settings
            or (read_lock(profile) or load.lock).as_known_to(load.lock).identity() != load.lock.identity()
        ):
            yield f"the profile '{profile.name}' has changed"


class Measuring:
    """A measurement while it is made."""

    def __init__(
        self,
        spec: MeasurementSpec,
        folder: MeasurementFolder,
        traffic: list[Conversation],
        pool: ServerPool,
        stack: AsyncExitStack,
    ) -> None:
        self.spec, self.folder, self.traffic, self.pool = spec, folder, traffic, pool
        self._stack, self._sampling = stack, stack.enter_context(ExitStack())
        self._results: Results | None = None
        self._found = folder.read() if folder.holds_measurement else Measurement(str(folder.path), spec.manifest())

    @property
    def stored(self) -> Measurement:
        return self._results.stored if self._results else self._found

    async def resume(self) -> None:
        """Refuses, with the folder untouched, if its figures would pass for those of another model."""
        for profile in (each for each in self.spec.profiles if each.name in self.stored.loads):
            if profile.is_attached:
                await self._check_attached(profile)
            elif profile.weights and Path(profile.weights).exists():  # a measured file may be deleted to make room
                await self.check_weights(profile)
        self._open()

    async def _check_attached(self, profile: Profile) -> None:
        """One address can serve each model in turn, so it may hold another of the folder's, or the next one."""
        loads, log_file = self.stored.loads, self.folder.common.log
        is_for_next = any(each.url == profile.url and each.name not in loads for each in self.spec.profiles)
        if is_for_next or loads[profile.name].lock.effective.swaps:  # a router would have to load it to tell
            return
        try:
            lock = (await self.pool.load({"agent": profile}, log_file))["agent"].lock(profile)
        except RigError:  # a server that has been measured need not stay up
            return
        known = (each.lock for each in loads.values() if each.profile.url == profile.url)
        if all(changes(each, {"effective": lock.as_known_to(each).effective.identity()}) for each in known):
            self._check_lock(profile, lock)

    def record(self, result: Record) -> None:
        """It is on the disk when this returns. `stored.results(its class)` gives it back."""
        data = result.model_dump(mode="json", exclude_defaults=True)
        self._open().record(Measured(at=now(), type=type(result).__name__, data=data))

    def finish(self) -> None:
        self._open().record(Finished(at=now()))

    async def load(self, profile: Profile, lock_file: bool = True, concurrency: int = 1) -> ModelClient:
        """Has this profile running, and no other. Without `lock_file`, it is pinned only in this folder."""
        self._sampling.close()
        pool, began = self.pool, time.monotonic()
        await self.check_weights(profile, lock_file)
        if self.spec.checked and pool.server(profile) not in pool.running:
            await pool.load({}, self.folder.common.log)  # so that the last one's memory counts as free
            await pool.check_fit([profile])
        server = (await pool.load({"agent": profile}, self.folder.common.log))["agent"]
        if self.spec.checked:
            check_settings(server, needs_tools=True)
        lock, gpus = server.lock(profile), pool.gpus_in_use()
        self._check_lock(profile, lock, lock_file)
        if lock_file:
            keep_first_lock(profile, lock)
        loaded = Loaded(
            at=now(),
            profile=profile,
            lock=lock,
            machine=pool.machine(profile, gpus),
            server_command=server.command,
            weights_bytes=server.weights_bytes,
            load_seconds=time.monotonic() - began,
        )
        self._open().record(loaded)
        sink = self._sampling.enter_context(self.folder.common.sampling())
        monitor = self._sampling.enter_context(Monitor(gpus, pool.pids, now, sink))
        return ModelClient(server, concurrency=concurrency, is_contended=lambda: monitor.contended)

    async def check_weights(self, profile: Profile, lock_file: bool = True) -> None:
        """Fetches them, and refuses any that are not the pinned ones, before a load that may take minutes."""
        await self.pool.fetch([profile])
        if expected := self._expected(profile, lock_file):
            found = self.pool.server(profile).lock(profile).identity()
            expected.check({key: found[key] for key in ("settings", "weights")})

    def _check_lock(self, profile: Profile, lock: Lock, lock_file: bool = True) -> None:
        if expected := self._expected(profile, lock_file):
            expected.check(lock.as_known_to(expected.lock).identity())

    def _expected(self, profile: Profile, lock_file: bool) -> ExpectedLock | None:
        if load := self.stored.loads.get(profile.name):
            problem = f"'{profile.name}' has changed since {self.folder.path} measured it"
            return ExpectedLock(load.lock, problem, "Undo that, or measure again with --fresh.")
        return expected_by_file(profile) if lock_file else None

    def _open(self) -> Results:
        """A new folder stays vacant until there is something to keep, so that a refused command leaves none."""
        if self._results is None:
            if not self.folder.holds_measurement:
                self.folder.create(self.spec.manifest(), self.traffic)
                log.info("Writing the measurement to %s", self.folder.path)
            self._results = self._stack.enter_context(self.folder.writing())
            self._results.record(Began(at=now(), command=own_command(), profiles=tuple(self.spec.profiles)))
        return self._results


@asynccontextmanager
async def measuring(spec: MeasurementSpec, folder: MeasurementFolder, wait: bool) -> AsyncIterator[Measuring]:
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(occupying(folder.common, wait))
        stack.enter_context(logging_to(folder.common.log("rig")))
        pool = ServerPool(spec.stall_timeout)
        await stack.enter_async_context(pool.open(spec.profiles, wait))
        traffic = (
            folder.traffic()
            if folder.holds_measurement
            else await sample_traffic(
                spec.source, spec.seed, spec.conversations, spec.profiles, folder.common.log("worker")
            )
        )
        session = Measuring(spec, folder, traffic, pool, stack)
        if folder.holds_measurement:
            await session.resume()
        yield session
