"""A run, as its folder describes it."""

from collections import Counter
from dataclasses import dataclass, field

from rig.protocol.chat import Role
from rig.protocol.episode import Episode, Key, Outcome, Task
from rig.protocol.events import ServerRestarted, Sitting
from rig.protocol.hardware import Machine
from rig.protocol.pins import Pins
from rig.protocol.profile import Profile, RunOptions
from rig.protocol.record import Record


class Manifest(Record):
    format: int = 1
    rig: str
    created: str
    command: tuple[str, ...]
    profiles: dict[Role, Profile]
    options: RunOptions
    pins: Pins
    machine: Machine | None
    catalogue: tuple[Task, ...]  # every task of the benchmark, played or not
    probe: bool = False  # played by `rig plan`; the run that it forecasts takes its episodes over


@dataclass
class Run:
    """The sum of a journal's events so far."""

    path: str
    manifest: Manifest
    tasks: dict[str, Task] = field(default_factory=dict)
    trials: int = 0
    episodes: dict[Key, Episode] = field(default_factory=dict)
    outcomes: Counter[Outcome] = field(default_factory=Counter)
    sittings: list[Sitting] = field(default_factory=list)
    server_restarts: list[ServerRestarted] = field(default_factory=list)

    @property
    def pins(self) -> Pins:
        return self.manifest.pins

    @property
    def profile(self) -> Profile:
        return self.manifest.profiles["agent"]

    def started(self) -> list[Episode]:
        return [episode for episode in self.episodes.values() if episode.outcome is not Outcome.NOT_RUN]

    def machine_of(self, episode: Episode) -> Machine | None:
        """The machine that played all of an episode, if one kind of machine did."""
        machines = []
        for start, _ in episode.spans:
            before = [each for each in self.sittings if each.at <= start and each.node == episode.node]
            machines += [each.machine for each in before[-1:]]
        return machines[0] if machines and all(each.kind() == machines[0].kind() for each in machines) else None
