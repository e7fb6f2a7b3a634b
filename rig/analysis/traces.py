"""Trace facts and task diagnostics, over one run or several."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from statistics import fmean

from rig.analysis.compare import Conversations
from rig.analysis.facts import first_turns, trace_facts
from rig.analysis.failures import decisive, explain
from rig.analysis.signals import Judged, features, pushback, pushback_rates
from rig.schema.episode import Episode, Outcome
from rig.schema.errors import BadInput
from rig.schema.record import Json
from rig.schema.run import Run

MIN_RUNS = 2
RARELY = 0.15


def by_benchmark(runs: Sequence[Run], may_differ: bool) -> dict[str, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[run.pins.benchmark.domain].append(run)
    if len(groups) > 1 and not may_differ:
        raise BadInput(
            f"These runs are of different benchmarks ({', '.join(sorted(groups))}). Analyze one benchmark at a time."
        )
    return groups


def analyze(runs: Sequence[Run], conversations: Conversations, turns: int, judged: Judged | None = None) -> Json:
    """The runs are of one benchmark."""
    episodes = [
        _describe(run, episode, turns, judged)
        for run in runs
        for episode in conversations(run)
        if episode.outcome.is_scored
    ]
    settled = [each for each in episodes if not Outcome(each["outcome"]).is_error]
    tasks = _tasks(settled)
    shared = [task for task in tasks if task["runs"] >= MIN_RUNS]
    unlike = len({(str(run.pins.graded_by.identity())) for run in runs}) > 1 or len(
        {(task.id, task.definition) for run in runs for task in run.tasks.values()}
    ) > len({task for run in runs for task in run.tasks})
    return {
        "runs": [run.path for run in runs],
        "turns": turns,
        "means": {name: _means(each["facts"] for each in own) for name, own in _by_result(settled).items()},
        "decisive": dict(Counter(each["decisive"]["kind"] for each in episodes if each["decisive"])),
        "tasks": tasks,
        "everyone_passes": [task["task"] for task in shared if task["pass_rate"] == 1],
        "nearly_nobody_passes": [task["task"] for task in shared if task["pass_rate"] <= RARELY],
        "prediction": {key: _prediction(settled, key) for key in ("facts", "first_turns")},
        "judge": judged and _judge(settled, judged),
        "notes": ["These runs were not graded alike. `rig rescore` grades them with the same tasks and grader."]
        if unlike
        else [],
        "episodes": episodes,
    }


def _describe(run: Run, episode: Episode, turns: int, judged: Judged | None) -> Json:
    conversation, task, writes = episode.conversation(), run.tasks[episode.task], run.pins.graded_by.writes
    point, failure, opening = decisive(run, episode), explain(run, episode), first_turns(conversation, turns)
    described = {
        "run": run.path,
        "task": episode.task,
        "twin_of": task.twin_of,
        "trial": episode.trial,
        "outcome": episode.outcome.value,
        "facts": trace_facts(conversation, task, writes),
        "first_turns": trace_facts(opening, task, writes),
        "ends_in_first_turns": len(opening) == len(conversation),
        "decisive": point and asdict(point),
        "reason": failure and failure.reason,
        "judged": None,
    }
    if judged and not episode.outcome.is_error and (signals := judged.signals(episode)) is not None:
        # Where no message is to blame, as in an episode that passed, the decisive point is the last one.
        end = len(conversation) - 1 if point is None or point.message is None else point.message
        described["judged"] = {
            "signals": signals,
            "facts": features(signals),
            "first_turns": features(signals, before=len(opening)),
            "pushback_before_decisive": [value for place, value in pushback(signals).items() if place < end],
        }
    return described


def _judge(episodes: Sequence[Json], judged: Judged) -> Json:
    done = [each for each in episodes if each["judged"]]
    signals = [signal for each in done for signal in each["judged"]["signals"]]
    closed = _by_result([each for each in done if not Outcome(each["outcome"]).is_open])
    passed, failed = ([each["judged"]["pushback_before_decisive"] for each in own] for own in closed.values())
    return {
        "profile": judged.judge.name,
        "id": judged.judge.id,
        "questions": judged.questions.model_dump(),
        "episodes": len(episodes),
        "judged_episodes": len(done),
        "answers": len(signals),
        "unusable": sum(each["probability"] is None for each in signals),
        "means": {name: _means(each["judged"]["facts"] for each in own) for name, own in _by_result(done).items()},
        "pushback": {"passed": pushback_rates(passed, failed), "failed": pushback_rates(failed, passed)}
        if any(each["kind"] == "pushback" for each in signals)
        else None,
        "prediction": _added_by_signals(episodes),
    }


def _by_result(episodes: Sequence[Json]) -> dict[str, list[Json]]:
    results = (("passed", True), ("failed", False))
    return {name: [each for each in episodes if (each["outcome"] == "passed") == passed] for name, passed in results}


def _means(facts: Iterable[Json]) -> dict[str, float]:
    columns = defaultdict(list)
    for each in facts:
        for name, value in each.items():
            if isinstance(value, int | float):
                columns[name].append(value)
    return {name: fmean(values) for name, values in columns.items()}


def _tasks(episodes: Sequence[Json]) -> list[Json]:
    played = defaultdict(list)
    for each in episodes:
        played[each["task"]].append(each)
    described = (
        {
            "task": task,
            "runs": len({each["run"] for each in own}),
            "episodes": len(own),
            "pass_rate": fmean(each["outcome"] == "passed" for each in own),
        }
        for task, own in played.items()
    )
    return sorted(described, key=lambda task: (task["pass_rate"], task["task"]))


def _with_pass_rates(episodes: Sequence[Json]) -> list[Json]:
    """Those whose task was played in other runs, each with its pass rate there."""
    played, passed = Counter[object](), Counter[object]()
    for each in episodes:
        for scope in (each["task"], (each["task"], each["run"])):
            played[scope] += 1
            passed[scope] += each["outcome"] == "passed"

    def elsewhere(counts: Counter[object], each: Json) -> int:
        return counts[each["task"]] - counts[each["task"], each["run"]]

    usable = (each for each in episodes if elsewhere(played, each))
    return [each | {"elsewhere": elsewhere(passed, each) / elsewhere(played, each)} for each in usable]


def _prediction(episodes: Sequence[Json], key: str) -> Json | None:
    if not (usable := _with_pass_rates(episodes)):
        return None
    from rig.analysis.prediction import predictiveness

    return predictiveness(*_labels(usable), [each["elsewhere"] for each in usable], [each[key] for each in usable])


def _added_by_signals(episodes: Sequence[Json]) -> Json | None:
    """Over the first turns only. A single run has no pass rates from elsewhere, so there the facts stand alone."""
    from rig.analysis.prediction import added_by_signals

    rated = _with_pass_rates(episodes)
    usable = [each for each in rated or episodes if each["judged"]]
    found = added_by_signals(
        *_labels(usable),
        [each["elsewhere"] for each in usable] if rated else None,
        [each["first_turns"] for each in usable],
        [each["judged"]["first_turns"] for each in usable],
        [each["run"] for each in usable],
    )
    return found and found | {"whole_episodes": sum(each["ends_in_first_turns"] for each in usable)}


def _labels(episodes: Sequence[Json]) -> tuple[list[str], list[bool]]:
    """A trap and its twin are nearly one conversation, so they count as one task."""
    return [each["twin_of"] or each["task"] for each in episodes], [each["outcome"] != "passed" for each in episodes]
