"""A run, as its folder describes it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from rig.schema.chat import Role
from rig.schema.episode import Episode, Key, Outcome, Task
from rig.schema.events import Regraded, ServerRestarted, ServersStarted
from rig.schema.hardware import Machine
from rig.schema.judging import Judge
from rig.schema.pins import Pins
from rig.schema.profile import Profile, RunOptions, is_greedy
from rig.schema.record import Record
from rig.schema.units import parse_duration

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


class Member(NamedTuple):
    """One run of a study."""

    profile: str
    benchmark: str


class Comparison(Record):
    """The rules of a study of several runs. Each of them is an ordinary run."""

    format: int = 1
    profiles: tuple[str, ...]
    until_decided: bool
    margin: float
    # These two let a run be started later, if its server never came up.
    agents: tuple[Profile, ...] = ()
    options: tuple[RunOptions, ...] = ()  # of each benchmark
    baseline: str | None = None  # a profile's name
    baseline_runs: tuple[str, ...] = ()  # if it is not played here: its runs, relative to the study's folder
    shared_by: dict[str, int] = {}  # once a profile has been added: how many shared each earlier one's error rate

    @property
    def tested(self) -> list[str]:
        """The profiles other than the baseline."""
        return [name for name in self.profiles if self.baseline_runs or name != self.baseline]

    @property
    def benchmarks(self) -> tuple[str, ...]:
        return tuple(each.benchmark for each in self.options) or ("",)  # the first release had one, and did not name it

    @property
    def members(self) -> list[Member]:
        return [Member(profile, benchmark) for profile in self.profiles for benchmark in self.benchmarks]

    @property
    def is_plain(self) -> bool:
        """Whether it compares every profile with every other, on one benchmark."""
        return not self.baseline and len(self.benchmarks) == 1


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
    left_out: tuple[str, ...] = ()  # the hard tasks that do not fit the profile's context
    journal_gaps: int = 0  # places where lines are damaged or missing

    @property
    def pins(self) -> Pins:
        pins, regrading = self.manifest.pins, self.regrading
        if regrading is None:
            return pins
        judge = regrading.judge.lock if regrading.judge else pins.judge if regrading.judged else None
        return pins.model_copy(update={"grader": regrading.grader, "judge": judge})

    @property
    def judge(self) -> Judge | None:
        """The one whose verdicts are in the score."""
        if self.regrading and self.regrading.judge:
            return self.regrading.judge
        return Judge(profile=self.manifest.profiles["judge"], lock=lock) if (lock := self.pins.judge) else None

    @property
    def as_graded(self) -> Manifest:
        """The manifest, with the grader and the judge of the present score."""
        profiles = self.manifest.profiles | ({"judge": judge.profile} if (judge := self.judge) else {})
        return self.manifest.model_copy(update={"pins": self.pins, "profiles": profiles})

    @property
    def has_other_grader(self) -> bool:
        """Whether it stands re-scored under other pins, or by another judge, than it was played with."""
        return not self.manifest.shares_model_with(self.as_graded)

    @property
    def profile(self) -> Profile:
        return self.manifest.profiles["agent"]

    @property
    def repeats(self) -> bool:
        """Whether another trial tends to repeat the first."""
        return is_greedy(self.manifest.profiles) and not any(task.varies for task in self.manifest.catalogue)

    @property
    def task_timeout(self) -> float | None:
        """As it was last given. A resume keeps it."""
        return parse_duration(self.starts[-1].task_timeout) if self.starts and self.starts[-1].task_timeout else None

    def started(self) -> list[Episode]:
        return [episode for episode in self.episodes.values() if episode.outcome is not Outcome.NOT_RUN]

    def machine_of(self, episode: Episode) -> Machine | None:
        """The machine that played all of an episode, if one kind of machine did."""
        machines = []
        for span in episode.spans:
            before = (each for each in reversed(self.starts) if each.at <= span.start and each.node == span.node)
            machines += [each.machine for each in islice(before, 1)]
        return machines[0] if machines and all(each.kind() == machines[0].kind() for each in machines) else None
