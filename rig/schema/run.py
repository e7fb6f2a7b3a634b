"""A run, as its folder describes it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice

from rig.schema.chat import Role
from rig.schema.episode import Episode, Key, Outcome, Task
from rig.schema.events import Regraded, ServerRestarted, ServersStarted
from rig.schema.hardware import Machine
from rig.schema.pins import Pins
from rig.schema.profile import Profile, RunOptions
from rig.schema.record import Record

DAMAGED = "a line of it in the journal is damaged or missing"  # the detail of such an episode, and why it restarts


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
    probe: bool = False  # played by `rig plan`; with verified weights, the next run takes its episodes over
    folder: str | None = None  # where it was created, which shows where its files went if the project is moved

    @property
    def is_imported(self) -> bool:
        return self.pins.origin is not None

    @property
    def has_verified_weights(self) -> bool:
        """In every role. Otherwise, a server's owner may have loaded another model since."""
        return not _unverified_servers(self.pins, self.profiles)

    def shares_model_with(self, other: "Manifest") -> bool:
        """Whether both runs' episodes are evidence about the same models under the same settings.

        A series cannot tell apart two servers that reveal nothing but one model name.
        """
        return self.played(other.pins, other.profiles)

    def played(self, pins: Pins, profiles: Mapping[Role, Profile]) -> bool:
        """The same question, of a run that has not begun."""
        same_servers = _unverified_servers(self.pins, self.profiles) == _unverified_servers(pins, profiles)
        return same_servers and self.pins.series == pins.series


def _unverified_servers(pins: Pins, profiles: Mapping[Role, Profile]) -> dict[Role, tuple[str, str | None]]:
    locks = pins.locks()
    return {role: (each.name, each.url) for role, each in profiles.items() if role in locks and not locks[role].weights}


class Comparison(Record):
    """The rules of a comparison that `rig run` plays. Each profile's run is an ordinary one."""

    format: int = 1
    profiles: tuple[str, ...]
    until_decided: bool
    margin: float
    agents: tuple[Profile, ...] = ()  # so that one whose server never came up can still be resumed


@dataclass
class Run:
    """The sum of a journal's events so far."""

    path: str
    manifest: Manifest
    tasks: dict[str, Task] = field(default_factory=dict)
    trials: int = 0
    episodes: dict[Key, Episode] = field(default_factory=dict)
    outcomes: Counter[Outcome] = field(default_factory=Counter)
    starts: list[ServersStarted] = field(default_factory=list)
    server_restarts: list[ServerRestarted] = field(default_factory=list)

    regrading: Regraded | None = None  # the latest
    journal_gaps: int = 0  # places where lines are damaged or missing

    @property
    def pins(self) -> Pins:
        pins, regrading = self.manifest.pins, self.regrading
        if regrading is None:
            return pins
        return pins.model_copy(update={"grader": regrading.grader, "judge": pins.judge if regrading.judged else None})

    @property
    def has_other_grader(self) -> bool:
        """Whether it stands re-scored under other pins than it was played with."""
        return self.pins.series != self.manifest.pins.series

    @property
    def profile(self) -> Profile:
        return self.manifest.profiles["agent"]

    def started(self) -> list[Episode]:
        return [episode for episode in self.episodes.values() if episode.outcome is not Outcome.NOT_RUN]

    def machine_of(self, episode: Episode) -> Machine | None:
        """The machine that played all of an episode, if one kind of machine did."""
        machines = []
        for span in episode.spans:
            before = (each for each in reversed(self.starts) if each.at <= span.start and each.node == span.node)
            machines += [each.machine for each in islice(before, 1)]
        return machines[0] if machines and all(each.kind() == machines[0].kind() for each in machines) else None
