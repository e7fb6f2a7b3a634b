"""The starting process's side of a cluster. Ray places the actors, carries the calls and notices the deaths."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from rig import __version__
from rig.runner.cluster.node import AssignedRun, Assignment, Envelope, LogText, Node
from rig.runner.context import RunContext
from rig.runner.worker import LoadResult, WorkerLost, check_slots
from rig.schema.episode import Episode, Limit
from rig.schema.errors import BadInput, RigError
from rig.schema.hardware import Sample, Speeds
from rig.schema.profile import Profile
from rig.schema.units import plural
from rig.servers.api import Api
from rig.servers.engines import engine_for

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
try:
    import ray
    from ray.exceptions import RayError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ImportError:
    raise BadInput('--cluster needs Ray. In rig\'s folder, run: pip install ".[ray]"') from None

log = logging.getLogger(__name__)
CLOSE_SECONDS = 10
PLACE_SECONDS = 120


class RayWorker:
    def __init__(self, name: str, actor: Any, contexts: Sequence[RunContext], assignment: Assignment) -> None:
        self._name, self._actor, self._contexts, self._assignment = name, actor, contexts, assignment
        self._is_open = False
        self._delivering = asyncio.create_task(self._deliver())

    def __str__(self) -> str:
        return f"Node {self._name}"

    async def load(self, context: RunContext) -> LoadResult:
        if not self._is_open:
            try:
                await asyncio.wait_for(self._call("greet"), None if self._assignment.wait else PLACE_SECONDS)
                await self._call("open", self._assignment)
            except TimeoutError:
                problem = f"Ray could not place a server on {self._name}: other work holds its GPUs. Add --wait."
                raise WorkerLost(problem) from None
            except RigError as error:
                raise WorkerLost(str(error)) from None
            self._is_open = True
        result: LoadResult = await self._call("load", self._contexts.index(context))
        return result

    async def run(self, context: RunContext, episode: Episode, limit: Limit, speeds: Speeds) -> Speeds:
        measured: Speeds = await self._call("run", self._contexts.index(context), episode, limit, speeds)
        return measured

    async def close(self) -> None:
        try:
            with suppress(RigError, TimeoutError):
                await asyncio.wait_for(self._call("close"), CLOSE_SECONDS)
        finally:
            self._delivering.cancel()
            ray.kill(self._actor)  # its servers die with it, as they do with any rig

    async def _call(self, method: str, *args: object) -> Any:
        call = asyncio.ensure_future(self._actor.call.remote(method, *args))
        try:
            await asyncio.wait([call, self._delivering], return_when=asyncio.FIRST_COMPLETED)
            result = (call if call.done() else self._delivering).result()
        except RayError as error:
            cause = str(error).strip().splitlines()
            raise WorkerLost(f"Ray lost {self._name}: {cause[-1 if 'Traceback' in str(error) else 0]}") from None
        finally:
            call.cancel()
        if isinstance(result, RigError):
            raise result
        return result

    async def _deliver(self) -> None:
        while True:
            for envelope in await self._actor.collect.remote():
                self._unpack(envelope)

    def _unpack(self, envelope: Envelope) -> None:
        sink, content = self._contexts[envelope[0]].sink, envelope[1]
        match content:
            case logging.LogRecord():
                log.log(content.levelno, "%s: %s", self._name, content.msg)
            case LogText():
                with suppress(OSError), sink.log_file(f"{content.name}-{self._name}").open("ab") as file:
                    file.write(content.data)
            case Sample():
                sink.sample(content)
            case _:
                sink.record(content)


@asynccontextmanager
async def ray_workers(address: str, contexts: Sequence[RunContext], wait: bool) -> AsyncIterator[list[RayWorker]]:
    specs = [context.spec for context in contexts]
    profiles = [profile for spec in specs for profile in spec.profiles.values()]
    for profile in profiles:
        if not profile.is_attached:
            engine_for(profile)  # a bad profile is the user's error, not each node's
    assignment = Assignment(
        version=__version__,
        runs=[
            AssignedRun(each.spec, each.suite if each.spec.options.suite else None, each.first_task, each.expected)
            for each in contexts
        ],
        templates={each.template: Path(each.template).read_bytes().decode() for each in profiles if each.template},
        wait=wait,
    )
    _connect(address)
    workers: list[RayWorker] = []
    try:
        cards = max(map(_cards, profiles))
        places = list(_places(cards))
        if not places:
            raise RigError(
                f"No node of {address} has {plural(cards, 'GPU')} for a server. `ray status` shows what it has."
            )
        for profile in profiles:
            if profile.url and not Api(profile.url).is_local:  # every node would call this one server
                check_slots(profile, len(places) * specs[0].options.concurrency)
        log.info("Playing on %s", plural(len(places), "server"))
        for name, node_id in places:
            on_node = NodeAffinitySchedulingStrategy(node_id, soft=False)
            actor = ray.remote(Node).options(num_cpus=0, num_gpus=cards, scheduling_strategy=on_node).remote(name)
            workers.append(RayWorker(name, actor, contexts, assignment))
        yield workers
    finally:
        await asyncio.gather(*(worker.close() for worker in workers))
        ray.shutdown()


def _connect(address: str) -> None:
    """Only ever to a cluster that exists: given some addresses, Ray would start one."""
    if address != "auto":
        host, _, port = address.removeprefix("ray://").rpartition(":")
        if not host or not port.isdigit() or int(port) > 65535:
            raise BadInput(f"--cluster: write '{address}' like 192.168.1.5:6379, or as `auto` on one of its nodes.")
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()  # Ray would retry for minutes
        except OSError as error:
            raise RigError(
                f"No Ray cluster answers at {address} ({error}). Start one with `ray start --head`."
            ) from None
    stopping = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise RigError(f"Could not join the Ray cluster at {address}: {error}") from None
    finally:
        signal.signal(signal.SIGTERM, stopping)  # Ray's own would exit without a result


def _cards(profile: Profile) -> int:
    return max(len(profile.devices or ()), profile.tensor_parallel) if profile.wants_gpu else 0


def _places(cards: int) -> Iterator[tuple[str, str]]:
    """A server for each set of cards, or one to a node where it needs none."""
    for node in ray.nodes():  # type: ignore[no-untyped-call]
        count = int(node["Resources"].get("GPU", 0) // cards) if cards else int(node["Resources"].get("CPU", 0) > 0)
        for number in range(count if node["Alive"] else 0):
            yield (
                f"{node['NodeManagerHostname']}-{node['NodeID'][:6]}" + (f"-{number}" if count > 1 else ""),
                node["NodeID"],
            )
