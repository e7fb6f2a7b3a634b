"""The number, and what stands beside it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import comb

from rig.analysis.intervals import pass_interval
from rig.analysis.twins import Twins, as_one, twins_among
from rig.schema.episode import IDLE_SCRIPT, Episode, Outcome, Task
from rig.schema.record import Json
from rig.schema.run import Run


@dataclass(frozen=True)
class Score:
    planned: int
    started: int
    scored: int
    passed: int
    pass_rate: float | None
    pass_rate_min: float | None
    pass_rate_max: float | None
    interval: tuple[float, float] | None
    pass_k: dict[int, float]
    outcomes: dict[str, int]
    twins: "dict[str, Score] | None" = None  # `traps`, `twins` and `both_right`, where tasks have twins


@dataclass(frozen=True)
class Baseline:
    """What doing nothing would score on the same episodes, and how the agent did on the rest."""

    pass_rate: float | None
    other_episodes: int
    other_passed: int
    other_pass_rate: float | None


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def by_task(episodes: Iterable[Episode]) -> dict[str, list[Episode]]:
    """The scored episodes of each task."""
    tasks = defaultdict(list)
    for episode in episodes:
        if episode.outcome.is_scored:
            tasks[episode.task].append(episode)
    return dict(tasks)


def was_answered(run: Run) -> bool:
    """Whether the profile's server answered any call. Without one, errors and timeouts say nothing of its model."""
    roles = [role for role, lock in run.pins.locks().items() if lock.profile == run.pins.agent.profile]
    return any(not each.outcome.is_open or any(each.totals(role).answers for role in roles) for each in run.started())


def score(episodes: Sequence[Episode], answered: bool = True, catalogue: Iterable[Task] = ()) -> Score:
    twins = twins_among(catalogue)
    traps = [episode for episode in episodes if episode.task in twins]
    names = set(twins.values())
    clean = [episode for episode in episodes if episode.task in names]
    if not traps and not clean:
        return _score(episodes, answered)
    parts = {"traps": traps, "twins": clean, "both_right": as_one(episodes, twins)}
    return replace(
        _score(episodes, answered),
        interval=_score(_under_their_traps(episodes, twins), answered).interval,
        twins={name: _score(own, answered) for name, own in parts.items()},
    )


def _under_their_traps(episodes: Sequence[Episode], twins: Twins) -> list[Episode]:
    """So that an interval resamples a trap and its twin together."""
    traps = {twin: trap for trap, twin in twins.items()}
    return [replace(episode, task=traps.get(episode.task, episode.task)) for episode in episodes]


def _score(episodes: Sequence[Episode], answered: bool) -> Score:
    outcomes = Counter(episode.outcome for episode in episodes)
    passed, started = outcomes[Outcome.PASSED], len(episodes) - outcomes[Outcome.NOT_RUN]
    still_open = sum(count for outcome, count in outcomes.items() if outcome.is_open)
    tasks = [(sum(each.passed for each in trials), len(trials)) for trials in by_task(episodes).values()]
    scored = sum(trials for _, trials in tasks)
    return Score(
        planned=len(episodes),
        started=started,
        scored=scored,
        passed=passed,
        pass_rate=ratio(passed, scored) if answered else None,
        pass_rate_min=ratio(passed, started),
        pass_rate_max=ratio(passed + still_open, started),
        interval=pass_interval(tasks) if answered else None,
        pass_k=_pass_k(tasks) if answered else {},
        outcomes={outcome.value: outcomes[outcome] for outcome in Outcome if outcomes[outcome]},
    )


def _pass_k(tasks: Sequence[tuple[int, int]]) -> dict[int, float]:
    """tau2's pass^k: the chance that k trials of a task all pass. Only for a k that every task has reached."""
    most = min((trials for _, trials in tasks), default=0)
    return {
        k: sum(comb(passes, k) / comb(trials, k) for passes, trials in tasks) / len(tasks) for k in range(1, most + 1)
    }


def baseline(episodes: Iterable[Episode], tasks: Mapping[str, Task]) -> Baseline:
    scored = [episode for episode in episodes if episode.outcome.is_scored]
    idle = [tasks[episode.task].passes_idle for episode in scored]
    others = [episode.passed for episode, passes in zip(scored, idle, strict=True) if passes is False]
    rate = None if None in idle else ratio(idle.count(True), len(idle))
    return Baseline(rate, len(others), sum(others), ratio(sum(others), len(others)))


def best_script(episodes: Iterable[Episode], tasks: Mapping[str, Task], catalogue: Iterable[Task]) -> Json | None:
    """The scripted agent with the best headline score on the episodes that were scored, and that score."""
    scored = [episode for episode in episodes if episode.outcome.is_scored]
    passes = {episode.task: tasks[episode.task].scripted_passes for episode in scored}
    if not scored or None in passes.values():
        return None
    twins, rates = twins_among(catalogue), {}
    for name in dict.fromkeys([IDLE_SCRIPT, *(name for names in passes.values() for name in names or ())]):
        outcomes = {task: Outcome.PASSED if name in (own or ()) else Outcome.FAILED for task, own in passes.items()}
        played = [Episode(*episode.key, outcomes[episode.task]) for episode in scored]
        played = as_one(played, twins) or played
        rates[name] = sum(each.passed for each in played) / len(played)
    best = max(rates, key=rates.__getitem__)
    return {"name": best, "pass_rate": rates[best]}


def unjudged_tasks(run: Run) -> int:
    """Tasks played whose reward should have rested on a judge too."""
    return 0 if run.pins.judge else sum(run.tasks[task].assertions > 0 for task in by_task(run.episodes.values()))


def group_scores(run: Run) -> dict[str, dict[str, Score]]:
    """Scores by each way that the tasks are grouped, such as by family."""
    groups: dict[str, dict[str, list[Episode]]] = defaultdict(lambda: defaultdict(list))
    for episode in run.episodes.values():
        for way, name in run.tasks[episode.task].groups.items():
            groups[way][name].append(episode)
    answered, catalogue = was_answered(run), run.manifest.catalogue
    return {
        way: {name: score(named[name], answered, catalogue) for name in sorted(named)} for way, named in groups.items()
    }


def repeated_trials(episodes: Iterable[Episode]) -> tuple[int, int]:
    """How many later trials repeated an earlier one word for word, out of how many."""
    tasks = [[each.transcript for each in trials if not each.outcome.is_open] for trials in by_task(episodes).values()]
    return sum(len(said) - len(set(said)) for said in tasks), sum(len(said) - 1 for said in tasks if said)
