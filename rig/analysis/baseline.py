"""Whether each profile is no worse than a baseline, over several benchmarks. PROTOCOL.md has the rules."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import Literal

from rig.analysis.closing import open_episodes
from rig.analysis.compare import refuse_unlike
from rig.analysis.noninferiority import BaselineTest, Verdict, balanced_order
from rig.analysis.pairing import Pair, Pairing, distinct_pairs, lead_interval
from rig.analysis.pooling import Side
from rig.schema.record import Json
from rig.schema.run import Run
from rig.schema.units import plural

Entry = Mapping[str, Run]  # one profile's runs, by benchmark
Group = Literal["trace", "tau2"]
Named = tuple[str, Pair]  # with its benchmark, as task ids recur among benchmarks


@dataclass(frozen=True)
class AgainstBaseline:
    baseline: Entry
    others: Mapping[str, Entry]
    groups: Mapping[str, Group]  # of every benchmark that was asked for, played or not
    margin: float
    shared_by: Mapping[str, int] = field(default_factory=dict)  # how many share a profile's error rate, if not all

    def results(self) -> list[Json]:
        return [_describe(profile, pools) for profile, pools in self._pools.items()]

    def verdicts(self) -> dict[str, Verdict]:
        return {profile: _overall(pools.values()) for profile, pools in self._pools.items()}

    def still_needed(self) -> set[tuple[str | None, str]]:
        """The runs that could still change a verdict, by profile and benchmark. None names the baseline."""
        return self._runs(lambda pools, group: _overall(pools.values()) == pools[group].verdict == "undecided")

    def not_spared(self) -> set[tuple[str | None, str]]:
        """All runs but the tau2 ones of a profile that is worse on the trace-graded tasks."""
        return self._runs(
            lambda pools, group: group == "trace" or "trace" not in pools or pools["trace"].verdict != "worse"
        )

    def _runs(self, is_wanted: Callable[[Mapping[Group, "_Pool"], Group], bool]) -> set[tuple[str | None, str]]:
        return {
            (player, benchmark)
            for profile, pools in self._pools.items()
            for benchmark, group in self.groups.items()
            if is_wanted(pools, group)
            for player in (profile, None)
        }

    @cached_property
    def _pools(self) -> dict[str, dict[Group, "_Pool"]]:
        members = {
            group: [name for name in self.groups if self.groups[name] == group] for group in self.groups.values()
        }
        return {
            profile: {
                group: _Pool(
                    {name: _Benchmark.paired(profile, own.get(name), self.baseline.get(name)) for name in names},
                    BaselineTest(self.margin, self.shared_by.get(profile, len(self.others)), len(members)),
                )
                for group, names in members.items()
            }
            for profile, own in self.others.items()
        }


@dataclass(frozen=True)
class _Benchmark:
    """One profile's distinct pairs with the baseline, open or closed, in the order of play."""

    pairs: Sequence[Pair] = ()
    planned: int = 0  # the pairs that both sides are to play
    pairing: Pairing | None = None

    @classmethod
    def paired(cls, profile: str, ours: Run | None, theirs: Run | None) -> "_Benchmark":
        if ours is None or theirs is None:
            return cls()
        a, b = Side(profile, [ours]), Side(theirs.profile.name, [_as_far_as(ours, theirs)])
        refuse_unlike(a, b)
        pairing = Pairing(a, b)
        clean = set(pairing.twins.values())
        by_task: dict[str, list[Pair]] = {task: [] for task in ours.tasks if task in theirs.tasks and task not in clean}
        for pair in pairing.pairs:
            if not pair.is_repeat:
                by_task.setdefault(pair.task, []).append(pair)
        trials = sorted((each for pairs in by_task.values() for each in enumerate(pairs)), key=lambda each: each[0])
        ours_planned, theirs_planned = ([*run.tasks.values()] * run.trials for run in (ours, theirs))
        planned = distinct_pairs(ours_planned, theirs_planned, a.is_greedy or b.is_greedy)
        return cls([pair for _, pair in trials], max(planned, len(trials)), pairing)


def _as_far_as(ours: Run, theirs: Run) -> Run:
    """The baseline without the trials that it played for others, which could move the allowance or the repeats."""
    wanted, episodes = Counter(episode.task for episode in ours.started()), {}
    for episode in sorted(theirs.started(), key=lambda each: each.trial):
        if wanted[episode.task]:
            wanted[episode.task] -= 1
            episodes[episode.key] = episode
    return replace(theirs, episodes=episodes)


@dataclass(frozen=True)
class _Pool:
    """One profile's pairs in one group of benchmarks."""

    benchmarks: Mapping[str, _Benchmark]
    test: BaselineTest

    @property
    def pairs(self) -> list[Named]:
        return [(name, pair) for name, each in self.benchmarks.items() for pair in each.pairs]

    @cached_property
    def balanced(self) -> list[Named]:
        order = balanced_order({name: (len(each.pairs), each.planned) for name, each in self.benchmarks.items()})
        return [(name, self.benchmarks[name].pairs[place]) for name, place in order]

    @cached_property
    def extremes(self) -> list[list[int]]:
        """The leads with every open episode going against the profile, and then for it."""
        return [[pair.lead(favouring) for _, pair in self.balanced] for favouring in (False, True)]

    @cached_property
    def possible_verdicts(self) -> set[Verdict]:
        return set(map(self.test.verdict, self.extremes))

    @property
    def verdict(self) -> Verdict:
        return next(iter(self.possible_verdicts)) if len(self.possible_verdicts) == 1 else "undecided"


def _overall(pools: Iterable[_Pool]) -> Verdict:
    verdicts = {pool.verdict for pool in pools}
    return "worse" if "worse" in verdicts else "no_worse" if verdicts == {"no_worse"} else "undecided"


def _describe(profile: str, pools: Mapping[Group, _Pool]) -> Json:
    verdict, everything = _overall(pools.values()), pools.values()
    needs = {group: _needs([pool]) if verdict == "undecided" else None for group, pool in pools.items()}
    return {
        "profile": profile,
        "verdict": verdict,
        **_figures(
            [pair for pool in everything for pair in pool.pairs],
            [pair for pool in everything for pair in pool.balanced],
        ),
        "needs": _needs(list(everything)) if verdict == "undecided" else None,
        "groups": {
            group: {"verdict": pool.verdict, **_figures(pool.pairs, pool.balanced), "needs": needs[group]}
            for group, pool in pools.items()
        },
        "benchmarks": {
            name: {
                **_figures([(name, pair) for pair in each.pairs]),
                "open": list(open_episodes(each.pairing, as_one_folder=False)) if each.pairing else [],
            }
            for pool in everything
            for name, each in pool.benchmarks.items()
        },
    }


def _figures(pairs: Sequence[Named], balanced: Sequence[Named] | None = None) -> Json:
    """The difference is a mean over tasks, of the balanced pairs. Its interval holds whatever the open episodes do."""
    used = pairs if balanced is None else balanced
    tasks: dict[tuple[str, str], list[Pair]] = defaultdict(list)
    for name, pair in used:
        tasks[name, pair.task].append(pair)
    lows, highs = ([fmean([pair.lead(way) for pair in own]) for own in tasks.values()] for way in (False, True))
    closed = [fmean(leads) for own in tasks.values() if (leads := [pair.lead() for pair in own if not pair.is_open])]
    lower, upper = lead_interval(lows), lead_interval(highs)
    return {
        "pairs": sum(not pair.is_open for _, pair in pairs),
        "open_pairs": sum(pair.is_open for _, pair in pairs),
        "unbalanced_pairs": len(pairs) - len(used),
        "difference": min(max(fmean(closed), fmean(lows)), fmean(highs)) if closed else None,
        "interval": lower and upper and (lower[0], upper[1]),
    }


def _needs(pools: Sequence[_Pool]) -> str | None:
    undecided = [pool for pool in pools if pool.verdict == "undecided"]
    unplayed = [name for pool in undecided for name, each in pool.benchmarks.items() if not each.pairs]
    sentences = [_next_step(pool) for pool in undecided if pool.benchmarks.keys().isdisjoint(unplayed)]
    sentences += [f"It has no pair yet on {_listed(unplayed)}."] if unplayed else []
    return " ".join(sentences) or None


def _listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def _next_step(pool: _Pool) -> str:
    where = _listed(pool.benchmarks)
    if len(pool.possible_verdicts) > 1:
        count = sum(pair.is_open for _, pair in pool.balanced)
        return f"It depends on {plural(count, 'pair')} on {where} with an episode that has no result yet."
    if not (projection := pool.test.projection(pool.extremes)):
        return f"No number of pairs on {where} is likely to decide it at this margin."
    more, verdict = projection
    shown = f"would show it {verdict.replace('_', ' ')}, if they go as the others did."
    if more <= len(pool.pairs) - len(pool.balanced):
        behind = min(pool.benchmarks, key=lambda name: len(pool.benchmarks[name].pairs) / pool.benchmarks[name].planned)
        return f"More pairs on {behind}, which is behind the rest of its group, {shown}"
    more -= len(pool.pairs) - len(pool.balanced)
    left = max(0, sum(each.planned for each in pool.benchmarks.values()) - len(pool.pairs))
    beyond = f" The plan has {f'only {left:,}' if left else 'none'} left." if more > left else ""
    return f"About {plural(more, 'more pair')} on {where} {shown}{beyond}"
