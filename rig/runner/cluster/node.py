"""What runs on a node: the same worker as a single-box run's, with its records sent back to the starting process."""

import asyncio
import logging
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from rig import __version__
from rig.profiles.locks import ExpectedLock
from rig.runner.context import RunContext
from rig.runner.spec import RunSpec
from rig.runner.worker import LoadResult, LocalWorker
from rig.schema.chat import Role
from rig.schema.episode import Episode, Key, Limit
from rig.schema.errors import RigError
from rig.schema.events import Event
from rig.schema.hardware import Sample, Speeds
from rig.schema.profile import Profile, RunOptions
from rig.schema.record import digest
from rig.servers.stream import Stream
from rig.suites.base import Suite
from rig.system.files import write_text
from rig.system.places import cache

LOG_SECONDS = 2


@dataclass(frozen=True)
class AssignedRun:
    spec: RunSpec
    suite: Suite | None  # a trace-graded one travels whole; tau2 is opened on the node
    first_task: str
    expected: Mapping[Role, ExpectedLock]


@dataclass(frozen=True)
class Assignment:
    """All that a node needs, since it shares no files with the starting process."""

    version: str
    runs: Sequence[AssignedRun]
    templates: dict[str, str]  # by their paths on the starting machine
    wait: bool


@dataclass(frozen=True)
class LogText:
    name: str
    data: bytes


Envelope = tuple[int, Event | Sample | LogText | logging.LogRecord]


class Outbox(logging.Handler):
    """Envelopes wait here until they are collected. Collecting again confirms that the last lot is written."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self._loop = asyncio.get_running_loop()
        self._envelopes: asyncio.Queue[Envelope] = asyncio.Queue()
        self._unconfirmed = 0

    def put(self, envelope: Envelope) -> None:
        self._envelopes.put_nowait(envelope)

    def put_from_any_thread(self, envelope: Envelope) -> None:
        self._loop.call_soon_threadsafe(self.put, envelope)

    def emit(self, record: logging.LogRecord) -> None:
        self.put_from_any_thread((0, logging.makeLogRecord({"levelno": record.levelno, "msg": record.getMessage()})))

    async def collect(self) -> list[Envelope]:
        for _ in range(self._unconfirmed):
            self._envelopes.task_done()
        self._unconfirmed = 0
        envelopes = [await self._envelopes.get()]
        envelopes += [self._envelopes.get_nowait() for _ in range(self._envelopes.qsize())]
        self._unconfirmed = len(envelopes)
        return envelopes

    async def delivered(self) -> None:
        await self._envelopes.join()


@dataclass(frozen=True)
class _Sender:
    outbox: Outbox
    place: int
    logs: Path

    def log_file(self, name: str) -> Path:
        return self.logs / f"{self.place}-{name}"

    def record(self, event: Event) -> None:
        self.outbox.put((self.place, event))

    def sample(self, sample: Sample) -> None:
        self.outbox.put_from_any_thread((self.place, sample))

    async def flush(self) -> None:
        await self.outbox.delivered()

    def streaming(self, key: Key, role: str, stream: Stream) -> None:
        """Tokens are not sent one by one; the live line shows whole replies."""


class Node:
    """A Ray actor. A RigError comes back as a value, so that it reaches the user without Ray's traceback."""

    def __init__(self, name: str) -> None:
        self._name, self._held = name, AsyncExitStack()
        self._logs = Path(self._held.enter_context(tempfile.TemporaryDirectory(prefix="rig-")))
        self._sent: dict[Path, int] = {}
        self._outbox: Outbox | None = None
        self._working: set[asyncio.Task[object] | None] = set()

    @property
    def outbox(self) -> Outbox:
        if self._outbox is None:  # made on first use, inside the actor's event loop
            self._outbox = Outbox()
            logging.getLogger("rig").setLevel(logging.INFO)
            logging.getLogger("rig").addHandler(self._outbox)
            self._shipping = asyncio.create_task(self._keep_sending_logs())
        return self._outbox

    async def collect(self) -> list[Envelope]:
        return await self.outbox.collect()

    async def call(self, method: str, *args: object) -> object:
        self._working.add(task := asyncio.current_task())
        try:
            result = await getattr(self, method)(*args)
        except (RigError, OSError) as error:
            result = RigError(str(error))
        finally:
            self._working.discard(task)
        await self.outbox.delivered()
        return result

    async def greet(self) -> None:
        """Answers once Ray has placed the actor."""

    async def open(self, assignment: Assignment) -> None:
        if assignment.version != __version__:
            raise RigError(f"It has rig {__version__}, and the run has {assignment.version}. Install the same on both.")
        suites: dict[RunOptions, Suite] = {}
        self._contexts: list[RunContext] = []
        for place, run in enumerate(assignment.runs):
            spec, sink = _localised(run.spec, assignment.templates), _Sender(self.outbox, place, self._logs)
            if spec.options not in suites:
                suite = run.suite or await self._held.enter_async_context(spec.open_suite(sink.log_file("worker")))
                suites[spec.options] = suite
            self._contexts.append(
                RunContext(spec, suites[spec.options], run.first_task, run.expected, sink, self._name)
            )
        self._worker = await self._held.enter_async_context(LocalWorker(self._contexts).open(assignment.wait))

    async def load(self, place: int) -> LoadResult:
        return await self._worker.load(self._contexts[place])

    async def run(self, place: int, episode: Episode, limit: Limit, speeds: Speeds) -> Speeds:
        return await self._worker.run(self._contexts[place], episode, limit, speeds)

    async def close(self) -> None:
        others = [task for task in self._working if task and task is not asyncio.current_task()]
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        self._send_logs()
        await self._held.aclose()

    async def _keep_sending_logs(self) -> None:
        while True:
            await asyncio.sleep(LOG_SECONDS)
            self._send_logs()

    def _send_logs(self) -> None:
        for path in self._logs.glob("*"):
            with path.open("rb") as file:
                file.seek(self._sent.get(path, 0))
                data, self._sent[path] = file.read(), file.tell()
            if data:
                place, _, name = path.name.partition("-")
                self.outbox.put((int(place), LogText(name, data)))


def _localised(spec: RunSpec, templates: dict[str, str]) -> RunSpec:
    """Ray has chosen the cards, and the template's text is written where this node can read it."""

    def local(profile: Profile) -> Profile:
        path = None
        if profile.template:
            path = cache("templates") / f"{digest(templates[profile.template])}.jinja"
            write_text(path, templates[profile.template])
        return (
            profile
            if profile.is_attached
            else profile.model_copy(update={"devices": None, "template": path and str(path)})
        )

    return replace(spec, profiles={role: local(profile) for role, profile in spec.profiles.items()})
