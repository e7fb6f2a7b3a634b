import asyncio
import os
from types import SimpleNamespace

import pytest

from rig.hardware.devices import devices_for, driver_environment
from rig.hardware.discovery import find_gpus
from rig.hardware.host import cards_in_use
from rig.hardware.monitor import Monitor
from rig.schema.chat import Request
from rig.schema.errors import RigError
from rig.schema.hardware import GpuReading, Speeds
from rig.schema.profile import Profile, Sampling
from rig.servers.model import ModelClient, Observer, TimeLimit
from rig.servers.pool import ServerPool
from rig.servers.weights import Weights
from rig.system.clock import now
from tests.hardware.fake_gpus import FakeBox
from tests.support.model_server import Says
from tests.support.user import eventually

US = os.getpid()


@pytest.fixture
def box(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return FakeBox(tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("pids", "others", "shared"), [([US], 0, False), ([US, 1], 1, True), ([4_000_000], None, None)]
)
def test_a_stranger_on_the_card_marks_it_shared(box, pids, others, shared):
    box.add_nvidia(bus=1, pids=pids)
    sample = Monitor(find_gpus(), lambda: [US], now, None).sample()
    assert (sample.gpus[0].other_processes, sample.shared) == (others, shared)
    assert sample.server_rss_bytes > 0 and sample.gpus[0].power_w > 0


def test_only_the_servers_cards_count(box, monkeypatch):
    box.add_nvidia(bus=1, pids=[1])
    box.add_nvidia(bus=2, pids=[US])
    gpus, second = find_gpus(), Profile(name="p", devices=[1])
    assert cards_in_use(gpus, [US]) == devices_for(second, gpus) == gpus[1:]
    assert devices_for(Profile(name="p", gpu_layers=0), gpus) == []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert devices_for(Profile(name="p"), gpus) == gpus[:1]
    assert driver_environment(second, gpus[1:])["CUDA_VISIBLE_DEVICES"] == "1"


def test_two_rigs_never_share_a_card(box, monkeypatch, tmp_path):
    monkeypatch.setenv("RIG_CLAIMS", str(tmp_path))
    box.add_nvidia(bus=1)
    box.add_nvidia(bus=2)

    def on(*devices):
        return ServerPool().open([Profile(name="p", context=1, devices=devices)], wait=False)

    async def main():
        async with on(0), on(1):
            pass
        async with on(0, 1), on(1):
            pass

    with pytest.raises(RigError, match=f"GPU 1 .* is in use by another rig, process {US}"):
        asyncio.run(main())


def test_a_sampler_that_fails_stops_nothing():
    calls = []
    broken = SimpleNamespace(processes=lambda: calls.append(1) or 1 / 0)
    with Monitor([broken], lambda: [US], now, calls.append) as monitor:
        eventually(lambda: calls)
    assert monitor.latest is None and not monitor.contended


def test_contention_does_not_count_against_a_measured_limit(rig):
    server = rig.serve(lambda _: Says("Hello", tokens=10, prompt_tokens=1, delay=0.5))
    charged = []

    class Charges(Observer):
        def attempted(self, call, seconds):
            charged.append(seconds)

    async def main():
        pool, profile = ServerPool(), Profile(name="p", engine="endpoint", url=server.url, model="m")
        async with pool.open([profile], wait=False, claims_ports=False):
            servers = await pool.load({"agent": profile}, lambda _: None)
            client = ModelClient(servers["agent"], Speeds(prefill_tps=1000, decode_tps=100), 1, lambda: True)
            request = Request("agent", [{"role": "user", "content": "Hi"}])
            return await client.generate(request, Sampling(), 0, TimeLimit(0.2), Charges())

    assert (asyncio.run(main()).reply.content, charged) == ("Hello", [pytest.approx(0.101)])


def test_a_server_waits_for_the_memory_of_the_last_one(box):
    box.add_nvidia(bus=1)
    pool, profile = ServerPool(), Profile(name="p", context=1)
    server = pool.server(profile)
    gpu = server.gpus[0]
    server.weights = Weights(None, [], gpu.info.memory_bytes // 2, {})
    used = [gpu.info.memory_bytes, 0]
    gpu.read = lambda: GpuReading("0", memory_bytes=used.pop(0))
    asyncio.run(pool.check_fit([profile]))
    assert used == []
