"""Two profiles' episodes, paired by task and seed, and the verdict on them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from rig.analysis.intervals import pass_interval
from rig.analysis.limits import Allowance
from rig.analysis.pooling import Side, Trials
from rig.analysis.score import repeated_trials
from rig.analysis.sequential import Counts, Verdict, verdict
from rig.analysis.twins import deciding, twins_among
from rig.schema.episode import Episode, Task


@dataclass(frozen=True)
class Pair:
    task: str  # for a trap and its twin, the trap. Each side's episode is then the one that decides both
    a: Episode
    b: Episode
    is_repeat: bool
    open_sides: tuple[bool, bool]

    @property
    def is_open(self) -> bool:
        return any(self.open_sides)

    def lead(self, favouring_a: bool = True) -> int:
        """A's result less B's, with each open episode going one side's way."""
        a = favouring_a if self.open_sides[0] else self.a.passed
        b = not favouring_a if self.open_sides[1] else self.b.passed
        return a - b


@dataclass(frozen=True)
class Difference:
    """A's pass rate less B's, as a mean over tasks."""

    tasks: int = 0
    difference: float | None = None  # of the closed pairs, kept within what the open episodes allow
    difference_min: float | None = None
    difference_max: float | None = None
    interval: tuple[float, float] | None = None  # holds whatever the open episodes do


class Pairing:
    def __init__(self, a: Side, b: Side) -> None:
        self.a, self.b = a, b
        self.allowance = Allowance.shared_by(episode for side in (a, b) for _, episode in side.played)
        self._is_open, self._greedy = self.allowance.leaves_open, (a.is_greedy, b.is_greedy)
        self._known = b.tasks | a.tasks
        # Where only traps or only twins were chosen, they are compared as they are.
        self.twins = twins_among(self._known.values()) and twins_among(
            [*a.runs[0].manifest.catalogue, *self._known.values()]
        )
        self._twin_of: dict[int, Episode] = {}
        self._ours, self._theirs = self._by_task(a), self._by_task(b)
        self.tasks = [task for task in self._ours if task in self._theirs]
        self._fixed = [task for task in self.tasks if not self.varies(task)]
        self.new_share = self._new_share()
        self.pairs = [pair for task in self.tasks for pair in self._paired(task)]
        self.whole = [pair for pair in self.pairs if not pair.is_open]
        self.distinct = [pair for pair in self.whole if not pair.is_repeat]
        self.open = [pair for pair in self.pairs if pair.is_open and not pair.is_repeat]

    def varies(self, task: str) -> bool:
        """Whether each of its trials is a new problem, and so new evidence at any temperature."""
        return task in self._known and self._known[task].varies

    def _by_task(self, side: Side) -> dict[str, Trials]:
        """A trap or a twin counts once the other has been started too."""
        tasks = side.by_task(self._is_open)
        for trap, twin in self.twins.items():
            traps, clean = tasks.pop(trap, {}), tasks.pop(twin, {})
            if seeds := [seed for seed in traps if seed in clean]:
                tasks[trap] = {seed: deciding(traps[seed], clean[seed], self._is_open) for seed in seeds}
                self._twin_of |= {id(traps[seed]): clean[seed] for seed in seeds}
        return tasks

    @property
    def unpaired(self) -> tuple[int, int]:
        """Each side's episodes that the other has not run. The order of tasks is random, so they bias nothing."""
        ours, theirs = (sum(map(len, side.values())) - len(self.pairs) for side in (self._ours, self._theirs))
        return ours, theirs

    def _new_share(self) -> float:
        """The share of later trials that are new evidence.

        Sampled trials all are, even if worded alike, unless nothing ever varies: the servers then ignore the sampling.
        """
        shares = [self._varied(side) for side in (self._ours, self._theirs)]
        if any(self._greedy):
            return min(share or 0 for share, is_greedy in zip(shares, self._greedy, strict=True) if is_greedy)
        return 0 if shares == [0, 0] else 1

    def _varied(self, side: dict[str, Trials]) -> float | None:
        """The share of later trials that repeat no earlier one. None if there are none."""
        closed = (each for task in self._fixed for each in side[task].values() if not self._is_open(each))
        repeats, later = repeated_trials(closed)
        return 1 - repeats / later if later else None

    def _paired(self, task: str) -> Iterator[Pair]:
        """Every task keeps its first trials, which is like stopping early, and the test allows that at any point.

        Leaving out the very pairs that repeat would pick by result, as passes are worded more alike than failures.
        """
        matches = [
            (a, b, (self._is_open(a), self._is_open(b))) for a, b in _matched(self._ours[task], self._theirs[task])
        ]
        new_share = 1 if self.varies(task) else self.new_share
        if all(self._greedy) and not new_share:  # a later trial can stand for one that broke
            matches.sort(key=lambda match: any(match[2]))
        last_new = round(new_share * (len(matches) - 1))
        for place, (a, b, open_sides) in enumerate(matches):
            if a.task != b.task and not any(open_sides):  # beside a failed twin, the other side's twin says more
                a, b = (self._twin_of[id(each)] if each.passed else each for each in (a, b))
            yield Pair(task, a, b, place > last_new, open_sides)

    def counts(self) -> Counts:
        return _counted(self.distinct)

    def extremes(self) -> list[Counts]:
        """The counts with every open episode going B's way, and then A's. Any other result lies between."""
        return [_counted(self.distinct + self.open, favouring_a) for favouring_a in (False, True)]

    def possible_verdicts(self, margin: float, alpha: float) -> set[Verdict]:
        return {verdict(counts, margin, alpha) for counts in set(self.extremes())}

    def verdict(self, margin: float, alpha: float) -> Verdict:
        """The one rule for every verdict: it holds whatever the open episodes do."""
        possible = self.possible_verdicts(margin, alpha)
        return possible.pop() if len(possible) == 1 else "undecided"

    def difference(self, tasks: Sequence[str]) -> Difference:
        if not tasks:
            return Difference()
        in_open_pairs = {id(episode) for pair in self.pairs if pair.is_open for episode in (pair.a, pair.b)}

        def rate(trials: Trials, open_ones_pass: bool) -> float:
            return fmean([open_ones_pass if self._is_open(each) else each.passed for each in trials.values()])

        def closed_rate(trials: Trials) -> float:
            return fmean([e.passed for e in trials.values() if id(e) not in in_open_pairs and not self._is_open(e)])

        lows, highs = (
            [rate(self._ours[task], way) - rate(self._theirs[task], not way) for task in tasks] for way in (False, True)
        )
        low, high, whole = fmean(lows), fmean(highs), {pair.task for pair in self.whole}
        closed = [closed_rate(self._ours[task]) - closed_rate(self._theirs[task]) for task in tasks if task in whole]
        estimate = min(max(fmean(closed), low), high) if closed else None
        lower, upper = lead_interval(lows), lead_interval(highs)
        return Difference(len(tasks), estimate, low, high, lower and upper and (lower[0], upper[1]))


def distinct_pairs(ours: Sequence[Task], theirs: Sequence[Task], is_greedy: bool) -> int:
    """How many two plans can give. Each has a task for every episode."""
    known = {task.id: task for task in ours}
    shared = Counter(task.id for task in ours) & Counter(task.id for task in theirs)
    for trap, twin in twins_among(known.values()).items():
        shared[trap] = min(shared[trap], shared.pop(twin, 0))
    return sum(min(count, 1) if is_greedy and not known[task].varies else count for task, count in shared.items())


def _matched(ours: Trials, theirs: Trials) -> Iterator[tuple[Episode, Episode]]:
    """By seed where both sides have it, and the rest in the order of play."""
    yield from ((episode, theirs[seed]) for seed, episode in ours.items() if seed in theirs)
    yield from zip(
        (episode for seed, episode in ours.items() if seed not in theirs),
        (episode for seed, episode in theirs.items() if seed not in ours),
        strict=False,
    )


def _counted(pairs: Sequence[Pair], favouring_a: bool = True) -> Counts:
    leads = Counter(pair.lead(favouring_a) for pair in pairs)
    return Counts(leads[1], leads[-1], leads[0])


def lead_interval(leads: Sequence[float]) -> tuple[float, float] | None:
    bounds = pass_interval(((lead + 1) / 2, 1) for lead in leads)
    return bounds and (round(2 * bounds[0] - 1, 4), round(2 * bounds[1] - 1, 4))
