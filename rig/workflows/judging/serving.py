"""A judge's server, and which model it is. The server is loaded only when something is left to ask."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from rig.schema.errors import BadInput, RigError
from rig.schema.judging import Judge
from rig.schema.profile import Profile
from rig.schema.record import digest
from rig.servers.launched import LaunchedServer
from rig.servers.model import ModelClient
from rig.servers.pool import ServerPool
from rig.servers.preflight import check_settings
from rig.system.files import remembered_sha256
from rig.system.tasks import in_background

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JudgeSpec:
    profile: Profile
    wait: bool = False
    checked: bool = True
    stall_timeout: float | None = None
    deadline: float | None = None  # only for the forecast


class JudgeServer:
    def __init__(self, spec: JudgeSpec, log_file: Path, stack: AsyncExitStack) -> None:
        self._spec, self._profile, self._log_file, self._stack = spec, spec.profile, log_file, stack
        self._pool = ServerPool(spec.stall_timeout)
        self._server, self._is_claimed = self._pool.server(spec.profile), False

    async def among(self, earlier: Sequence[Judge]) -> list[Judge]:
        """Those of the earlier judges that this profile still is, under its present name. It launches no server."""
        if not earlier:
            return []
        if not self._profile.is_attached:
            await self._pool.fetch([self._profile])
            setup = await self._setup()  # a run's own judge has none, so only `load` can tell its template and build
            return self._matching([each for each in earlier if each.setup == setup])
        await self._claim()
        try:
            await self._start()
        except RigError as error:
            if isinstance(error, BadInput) or not (last := self._matching(earlier)[:1]):
                raise
            log.info("The server of '%s' does not answer, so rig goes by the model that it had last.", self._name)
            return last
        setup, effective = await self._setup(), self._server.effective.identity()
        return self._matching(
            [each for each in earlier if each.setup in (None, setup) and each.lock.effective.identity() == effective]
        )

    async def load(self, earlier: Sequence[Judge]) -> tuple[Judge, ModelClient]:
        """If it is the judge that a run was played with, it keeps that one's verdicts."""
        profile, server = self._profile, self._server
        await self._claim()
        await self._pool.find([profile])
        if self._spec.checked:
            await self._pool.check_fit([profile])
        await self._start()
        if self._spec.checked:
            check_settings(server, needs_tools=False)
        lock, client = server.lock(profile), ModelClient(server, concurrency=profile.slots)
        for own in (each for each in earlier if each.setup is None):
            if (judge := Judge(profile=profile, lock=lock.as_known_to(own.lock))).id == own.id:
                return judge, client
        return Judge(profile=profile, lock=lock, setup=await self._setup()), client

    @property
    def _name(self) -> str:
        return self._profile.name

    def _matching(self, earlier: Sequence[Judge]) -> list[Judge]:
        """By the weights and settings. What only a running server can tell is taken to be as it was."""
        profile, lock = self._profile, self._server.lock(self._profile)
        now = (
            Judge(profile=profile, lock=lock.model_copy(update={"effective": each.lock.effective}), setup=each.setup)
            for each in earlier
        )
        return list({new.id: new for old, new in zip(earlier, now, strict=True) if new.id == old.id}.values())

    async def _setup(self) -> str:
        server, template = self._server, self._profile.template
        if not isinstance(server, LaunchedServer):  # llama-server lists its model's size, and so its quant
            cards = await server.api.models()
            return digest([card.get("meta") for card in cards if len(cards) == 1 or card.get("id") == server.model])[
                :16
            ]
        files = [*server.engine.files(), *([Path(template)] if template else [])]
        return digest([server.engine.version, await in_background(lambda: list(map(remembered_sha256, files)))])[:16]

    async def _claim(self) -> None:
        if not self._is_claimed:
            await self._stack.enter_async_context(self._pool.open([self._profile], self._spec.wait))
            self._is_claimed = True

    async def _start(self) -> None:
        await self._pool.load({"judge": self._profile}, lambda _: self._log_file)


@asynccontextmanager
async def judge_server(spec: JudgeSpec, log_file: Path) -> AsyncIterator[JudgeServer]:
    async with AsyncExitStack() as stack:
        yield JudgeServer(spec, log_file, stack)
