"""One side of a comparison: the runs of one model, with each episode counted once."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from rig.schema.episode import Episode, Outcome, Task
from rig.schema.profile import is_greedy
from rig.schema.run import Run

Trials = dict[Hashable, Episode]  # of one task, by seed


def by_model(runs: Iterable[Run]) -> list[list[Run]]:
    """The groups that may be pooled, each oldest first."""
    series: dict[str, list[list[Run]]] = defaultdict(list)
    for run in sorted(runs, key=lambda each: each.manifest.created):
        groups = series[run.pins.series]
        for group in groups:
            if run.as_graded.shares_model_with(group[0].as_graded):
                group.append(run)
                break
        else:
            groups.append([run])
    return [group for groups in series.values() for group in groups]


@dataclass(frozen=True)
class Side:
    name: str
    runs: Sequence[Run]
    folder: str | None = None  # of the comparison that played it

    @property
    def is_greedy(self) -> bool:
        return is_greedy(self.runs[0].manifest.profiles)

    @property
    def repeats(self) -> bool:
        return self.runs[0].repeats

    @cached_property
    def tasks(self) -> dict[str, Task]:
        return {name: task for run in self.runs for name, task in run.tasks.items()}

    @cached_property
    def left_out(self) -> dict[str, str]:
        """Runs that say nothing of the model, each with the reason. They are left out only beside another."""
        reasons = {run.path: reason for run in self.runs if run.started() and (reason := _why_no_evidence(run))}
        return reasons if len(reasons) < sum(bool(run.started()) for run in self.runs) else {}

    @cached_property
    def played(self) -> list[tuple[Run, Episode]]:
        return [(run, episode) for run in self.runs if run.path not in self.left_out for episode in run.started()]

    def by_task(self, is_open: Callable[[Episode], bool]) -> dict[str, Trials]:
        """A task that was played again with the same seed is the same episode. The first with a result stands."""
        tasks: dict[str, Trials] = defaultdict(dict)
        for run, episode in self.played:
            trials, seed = tasks[episode.task], _seed(run, episode)
            if seed not in trials or (is_open(trials[seed]) and not is_open(episode)):
                trials[seed] = episode
        return dict(tasks)


def _why_no_evidence(run: Run) -> str | None:
    if run.manifest.probe and not run.manifest.has_verified_weights:
        return "It is a probe of unverified weights."
    return "It holds only server errors." if all(e.outcome is Outcome.SERVER_ERROR for e in run.started()) else None


def _seed(run: Run, episode: Episode) -> Hashable:
    """An imported run's seed is not known, so there the conversation tells a copy from a new trial."""
    return episode.transcript if run.manifest.is_imported else run.manifest.options.seed, episode.trial
