"""rig's side of the tau2 worker."""

import asyncio
import json
import re
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
from pydantic_core import from_json

from rig.schema.chat import Message, Request, Role
from rig.schema.episode import EpisodeOver, Outcome
from rig.schema.errors import BadInput, RigError, choices
from rig.schema.profile import RunOptions
from rig.schema.record import Json, digest
from rig.schema.units import duration
from rig.suites.base import Ask, Note
from rig.suites.tau2.sources import Source
from rig.system.places import cache
from rig.system.processes import Child, inherited, last_lines

START_SECONDS = 300
REAP_SECONDS = 1
MAX_LINE_BYTES = 2**28
_BOOT = "import sys; sys.path.append(sys.argv[1]); from worker.serve import serve; serve()"


def _explained(error: str) -> str:
    if mismatch := re.match(r"ValueError: Tool call:.*?name: (\w+)", error, re.DOTALL):
        return f"replaying {mismatch[1]} gave another result than the stored one, which this tau2 cannot grade"
    return f"tau2 raised {' '.join(error.split())[:500]}"


def _whole_request(change: Json, asked: dict[Role, Request]) -> Request:
    """The worker sends only what differs from the role's last request."""
    role = change["role"]
    last = asked.get(role) or Request(role, [])
    asked[role] = Request(role, last.messages[: change["kept"]] + change["messages"], change.get("tools", last.tools))
    return asked[role]


@dataclass(frozen=True)
class _Fork:
    process: psutil.Process
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    asked: dict[Role, Request] = field(default_factory=dict)

    def end(self) -> None:
        self.writer.close()
        with suppress(psutil.Error):
            self.process.kill()


class Worker:
    def __init__(self, source: Source, options: RunOptions, log: Path, timeout: float) -> None:
        self._source, self._options, self._log, self._timeout = source, options, log, timeout
        self._child: Child | None = None
        self._control: socket.socket | None = None
        self._starting = asyncio.Lock()
        self._reuses_forks = False
        self._idle: list[_Fork] = []

    async def start(self) -> Json:
        """Load the domain, and return its summary."""
        await self.stop()
        source = self._source
        settings = {"data": str(source.data), "domain": source.benchmark.domain}
        settings |= self._options.model_dump(include={"retrieval", "split"})
        settings["states"] = str(cache("states", digest(source.benchmark.identity())[:16]))
        # No keys, and a fixed order for sets. numpy's threads would not survive the fork.
        env = inherited() | {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "OPENBLAS_NUM_THREADS": "1"}
        env |= {"PYTHONPATH": str(source.code)} if source.code else {}
        command = [str(source.python), "-s", "-c", _BOOT, str(Path(__file__).parent), json.dumps(settings)]
        self._control, theirs = socket.socketpair()
        with theirs:
            self._child = Child(command, env, self._log, theirs.fileno(), cwd=cache("empty"))
        reader, writer = await asyncio.open_connection(sock=self._control.dup(), limit=MAX_LINE_BYTES)
        try:
            summary: Json = json.loads(await asyncio.wait_for(reader.readline(), START_SECONDS))
        except (ValueError, TimeoutError):
            raise RigError(
                f"tau2 from {source.benchmark.source} did not start:\n{last_lines(self._child.output(), 3)}\n"
                f"Install what it lacks into {source.python}. banking_knowledge needs upstream's `knowledge` extra."
            ) from None
        finally:
            writer.close()
        if "refused" in summary:
            kind, name, known = summary["refused"]
            raise BadInput(f"{source.benchmark.source} has no {kind} '{name}'. {choices(name, known)}")
        self._reuses_forks = summary["reuses_forks"]
        return summary

    async def stop(self) -> None:
        await self._end_idle_forks()
        if self._control:
            self._control.close()
        if self._child:
            await self._child.stop()

    async def _end_idle_forks(self) -> None:
        """The worker must outlive them, or their CPU time would be on nobody's account."""
        forks, self._idle = self._idle, []
        for fork in forks:
            fork.end()
        with suppress(TimeoutError):
            async with asyncio.timeout(REAP_SECONDS):
                while any(fork.process.is_running() for fork in forks):
                    await asyncio.sleep(0.005)

    async def run(self, job: Json, ask: Ask | None = None, note: Note = lambda _: None) -> Any:
        """Do one job in a fork that does no other meanwhile, answering its model calls."""
        try:
            fork = await self._fork()
        except EpisodeOver:  # the worker was dying, or no longer forks, through no fault of this job's
            await self.stop()
            fork = await self._fork()
        is_reusable = False
        try:
            fork.writer.write(json.dumps(job).encode() + b"\n")
            while True:
                message = await self._receive(fork.reader)
                for each in message["notes"]:
                    note(Message(**each))
                if "result" in message:
                    is_reusable = self._reuses_forks
                    return message["result"]
                if "error" in message:
                    raise EpisodeOver(Outcome.GRADER_ERROR, _explained(message["error"]))
                assert ask
                reply = await ask(_whole_request(message["ask"], fork.asked))
                fork.writer.write(reply.model_dump_json(exclude={"reasoning"}).encode() + b"\n")
        finally:
            if is_reusable:
                self._idle.append(fork)
            else:
                fork.end()

    async def _fork(self) -> _Fork:
        async with self._starting:
            if self._child is None or self._child.status is not None:
                await self.start()
        while self._idle:
            if not (fork := self._idle.pop()).reader.at_eof():
                return fork
            fork.end()
        assert self._control
        ours, theirs = socket.socketpair()
        with theirs, suppress(OSError):  # a worker that has just died shows as the end of the channel
            socket.send_fds(self._control, [b"."], [theirs.fileno()])
        reader, writer = await asyncio.open_connection(sock=ours, limit=MAX_LINE_BYTES)
        try:
            return _Fork(psutil.Process((await self._receive(reader))["pid"]), reader, writer)
        except (EpisodeOver, psutil.Error):
            writer.close()
            raise EpisodeOver(Outcome.GRADER_ERROR, "tau2's worker crashed", resumable=True) from None

    async def _receive(self, reader: asyncio.StreamReader) -> Json:
        try:
            async with asyncio.timeout(self._timeout):
                message: Json = from_json(await reader.readline())
        except TimeoutError:
            detail = f"tau2 hung for {duration(self._timeout)}, in a tool or the grader"
            raise EpisodeOver(Outcome.GRADER_ERROR, detail, resumable=True) from None
        except (ValueError, OSError):
            raise EpisodeOver(Outcome.GRADER_ERROR, "tau2's worker crashed", resumable=True) from None
        return message
