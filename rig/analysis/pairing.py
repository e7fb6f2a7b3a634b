"""Two profiles' episodes, paired by task and trial."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from rig.analysis.intervals import pass_interval
from rig.analysis.sequential import Counts, Verdict, verdict
from rig.protocol.episode import Episode, Outcome
from rig.protocol.profile import is_greedy
from rig.protocol.run import Run


def is_broken(episode: Episode) -> bool:
    """A timeout is not: it counts as a failure."""
    return episode.outcome.is_error or episode.outcome is Outcome.INTERRUPTED


@dataclass(frozen=True)
class Side:
    """One run, or the runs of one series."""

    name: str
    runs: Sequence[Run]

    @property
    def is_greedy(self) -> bool:
        return is_greedy(self.runs[0].manifest.profiles)

    def by_task(self) -> dict[str, list[Episode]]:
        tasks = defaultdict(list)
        for run in self.runs:
            for episode in run.started():
                tasks[episode.task].append(episode)
        return dict(tasks)


@dataclass(frozen=True)
class Pair:
    a: Episode
    b: Episode
    is_repeat: bool
    open_sides: tuple[bool, bool]

    @property
    def is_broken(self) -> bool:
        return any(self.open_sides)

    def lead(self, favouring_a: bool = True) -> int:
        """A's result less B's, with each open episode going one side's way."""
        a = favouring_a if self.open_sides[0] else self.a.passed
        b = not favouring_a if self.open_sides[1] else self.b.passed
        return a - b


class Pairing:
    def __init__(self, a: Side, b: Side, is_open: Callable[[Episode], bool] = is_broken) -> None:
        self.a, self.b, self._is_open = a, b, is_open
        self._ours, self._theirs = a.by_task(), b.by_task()
        self.pairs = [pair for task in self._ours if task in self._theirs for pair in self._paired(task)]
        self.whole = [pair for pair in self.pairs if not pair.is_broken]
        self.distinct = [pair for pair in self.whole if not pair.is_repeat]
        self.broken = [pair for pair in self.pairs if pair.is_broken]

    def _paired(self, task: str) -> Iterator[Pair]:
        heard: tuple[set[str], set[str]] = set(), set()
        for both in zip(self._ours[task], self._theirs[task], strict=False):
            open_sides = self._is_open(both[0]), self._is_open(both[1])
            repeats = [episode.transcript in earlier for episode, earlier in zip(both, heard, strict=True)]
            is_repeat = all(repeats) or (repeats[0] and self.a.is_greedy) or (repeats[1] and self.b.is_greedy)
            if not any(open_sides):
                heard[0].add(both[0].transcript)
                heard[1].add(both[1].transcript)
            yield Pair(*both, is_repeat, open_sides)

    def counts(self, broken_favour_a: bool | None = None) -> Counts:
        pairs = self.distinct + (
            [] if broken_favour_a is None else [pair for pair in self.broken if not pair.is_repeat]
        )
        leads = Counter(pair.lead(bool(broken_favour_a)) for pair in pairs)
        return Counts(leads[1], leads[-1], leads[0])

    def verdict(self, margin: float, alpha: float) -> tuple[Verdict, bool]:
        """The verdict, and whether it would survive either result of the broken pairs."""
        found = verdict(self.counts(), margin, alpha)
        return found, all(verdict(self.counts(way), margin, alpha) == found for way in (True, False))

    def task_leads(self) -> dict[str, float]:
        """A's pass rate less B's, for each task with a whole pair."""
        spoiled = {id(episode) for pair in self.broken for episode in (pair.a, pair.b)}

        def rate(episodes: list[Episode]) -> float:
            return fmean(each.passed for each in episodes if id(each) not in spoiled and not self._is_open(each))

        return {
            task: rate(self._ours[task]) - rate(self._theirs[task])
            for task in dict.fromkeys(pair.a.task for pair in self.whole)
        }


def lead_interval(leads: Sequence[float]) -> tuple[float, float] | None:
    bounds = pass_interval(((lead + 1) / 2, 1) for lead in leads)
    return bounds and (round(2 * bounds[0] - 1, 4), round(2 * bounds[1] - 1, 4))
