"""A comparison's blocks, on a box whose loads and episodes take simulated time."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

import pytest

from rig.analysis.summary import summarise
from rig.runner import rota
from rig.runner.box import LoadResult
from rig.runner.entrant import Entrant, Programme
from rig.runner.spec import RunSpec
from rig.schema.episode import Grade, Outcome, Task
from rig.schema.errors import RigError
from rig.schema.events import Ended, ServersStarted, Started
from rig.schema.hardware import Speeds
from rig.schema.profile import Profile, RunOptions
from rig.store.folder import RunFolder
from tests.support.runs import BOX, manifest


class SimulatedBox:
    def __init__(self, night, name=None, machine=BOX, dies_after=None):
        self.night, self.name, self.machine, self.dies_after = night, name, machine, dies_after

    async def bring_up(self, place):
        self.place = place
        if self.name == "stuck":
            await asyncio.Event().wait()
        self.night.now += self.night.load
        self.night.loading += self.night.load
        start = ServersStarted(
            at=self.night.now,
            command=(),
            machine=self.machine,
            load_seconds=self.night.load,
            preflight=None,
            server_commands={"it": ()},
            node=self.name,
        )
        return LoadResult(manifest(str(place)).pins, start)

    async def begin(self, speeds):
        pass

    async def play(self, episode, limit):
        night, key = self.night, {"task": episode.task, "trial": episode.trial}
        night.entrants[self.place].record(Started(at=night.now, node=self.name, **key))
        await asyncio.sleep(0)
        if self.dies_after is not None and (self.place, episode.trial) == self.dies_after:
            raise RigError("it died")
        night.now += night.seconds[self.place]
        if night.deadline and night.now > night.deadline:
            raise TimeoutError
        night.entrants[self.place].record(Ended(at=night.now, outcome=Outcome.PASSED, grade=Grade(reward=1), **key))
        return Speeds()

    async def close(self):
        pass


@pytest.fixture
def play(tmp_path, monkeypatch):
    def play_night(seconds, load=180, deadline=None, boxes=({},)):
        night = SimpleNamespace(now=0, loading=0, load=load, seconds=seconds, deadline=deadline)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(rota, "time", SimpleNamespace(time=lambda: night.now, monotonic=lambda: night.now))
        watcher = SimpleNamespace(happened=lambda *_: None)
        specs = [
            RunSpec({role: Profile(name=str(place)) for role in ("agent", "user")}, RunOptions())
            for place in range(len(seconds))
        ]
        night.entrants = [Entrant(spec, RunFolder(tmp_path / spec.agent.name), watcher) for spec in specs]
        plan = Programme(SimpleNamespace(catalogue=[]), [Task(id=str(task)) for task in range(50)], 2)
        with suppress(TimeoutError):
            asyncio.run(rota.Rota(night.entrants, plan, deadline).run([SimulatedBox(night, **box) for box in boxes]))
        return night

    return play_night


@pytest.mark.parametrize("seconds", [(2200, 1100), (300, 300), (600, 250, 400)])
def test_loading_stays_under_a_twentieth(play, seconds):
    night = play(seconds)
    assert [each.run.outcomes[Outcome.PASSED] for each in night.entrants] == [100] * len(seconds)
    assert 0.015 < night.loading / night.now < 0.05


@pytest.mark.parametrize("hours", [2, 5, 8])
def test_a_deadline_leaves_pairs(play, hours):
    a, b = (each.run.outcomes[Outcome.PASSED] for each in play((600, 600), deadline=hours * 3600).entrants)
    assert abs(a - b) <= 1 and a + b >= hours * 5


def test_a_pair_is_finished_on_the_kind_of_hardware_that_began_it(play):
    other = BOX.model_copy(update={"cpu": "another"})
    night = play(
        (100, 100), load=10, boxes=[{"name": "x", "machine": other}, {"name": "y", "dies_after": (1, 1)}, {"name": "z"}]
    )
    a, b = (each.run for each in night.entrants)
    assert a.outcomes[Outcome.PASSED] == b.outcomes[Outcome.PASSED] == 100
    assert all(a.machine_of(a.episodes[key]) == b.machine_of(b.episodes[key]) is not None for key in a.episodes)
    assert any(len(episode.spans) == 2 for episode in b.episodes.values())


def test_a_box_that_is_still_loading_is_not_waited_for(play):
    assert play((100,), boxes=[{"name": "stuck"}, {"name": "ready"}]).entrants[0].run.outcomes[Outcome.PASSED] == 100


def test_speeds_are_kept_by_kind_of_hardware(play):
    other = BOX.model_copy(update={"cpu": "another"})
    run = play((100,), boxes=[{"name": "x", "machine": other}, {"name": "y"}, {"name": "z"}]).entrants[0].run
    kinds = summarise(run, [])["by_hardware"]
    assert sorted(each["nodes"] for each in kinds) == [["x"], ["y", "z"]]
    assert sum(each["episodes"] for each in kinds) == 100
