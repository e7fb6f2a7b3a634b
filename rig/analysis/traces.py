"""Trace facts and task diagnostics, over one run or several."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from statistics import fmean

from rig.analysis.compare import Conversations
from rig.analysis.facts import Decisive, decisive_point, first_turns, trace_facts
from rig.schema.episode import Episode, Outcome
from rig.schema.errors import BadInput
from rig.schema.record import Json
from rig.schema.run import Run

MIN_RUNS = 2
RARELY = 0.15


def decisive(run: Run, episode: Episode) -> Decisive | None:
    """Only for the agent's failures: an open episode has no verdict to explain."""
    if episode.passed or episode.outcome.is_open:
        return None
    return decisive_point(episode.conversation(), run.tasks[episode.task], run.pins.graded_by.writes)


def analyze(runs: Sequence[Run], conversations: Conversations, turns: int) -> Json:
    if len(domains := {run.pins.benchmark.domain for run in runs}) > 1:
        raise BadInput(
            f"These runs are of different benchmarks ({', '.join(sorted(domains))}). Analyze one benchmark at a time."
        )
    episodes = [
        _describe(run, episode, turns) for run in runs for episode in conversations(run) if episode.outcome.is_scored
    ]
    settled = [each for each in episodes if not Outcome(each["outcome"]).is_error]
    tasks = _tasks(settled)
    judged = [task for task in tasks if task["runs"] >= MIN_RUNS]
    unlike = len({(str(run.pins.graded_by.identity())) for run in runs}) > 1 or len(
        {(task.id, task.definition) for run in runs for task in run.tasks.values()}
    ) > len({task for run in runs for task in run.tasks})
    return {
        "runs": [run.path for run in runs],
        "turns": turns,
        "means": {
            name: _means(each["facts"] for each in settled if (each["outcome"] == "passed") == passed)
            for name, passed in (("passed", True), ("failed", False))
        },
        "decisive": dict(Counter(each["decisive"]["kind"] for each in episodes if each["decisive"])),
        "tasks": tasks,
        "everyone_passes": [task["task"] for task in judged if task["pass_rate"] == 1],
        "nearly_nobody_passes": [task["task"] for task in judged if task["pass_rate"] <= RARELY],
        "prediction": {key: _prediction(settled, key) for key in ("facts", "first_turns")},
        "notes": ["These runs were not graded alike. `rig rescore` grades them with the same tasks and grader."]
        if unlike
        else [],
        "episodes": episodes,
    }


def _describe(run: Run, episode: Episode, turns: int) -> Json:
    conversation, task, writes = episode.conversation(), run.tasks[episode.task], run.pins.graded_by.writes
    point = decisive(run, episode)
    return {
        "run": run.path,
        "task": episode.task,
        "trial": episode.trial,
        "outcome": episode.outcome.value,
        "facts": trace_facts(conversation, task, writes),
        "first_turns": trace_facts(first_turns(conversation, turns), task, writes),
        "decisive": point and asdict(point),
    }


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


def _prediction(episodes: Sequence[Json], key: str) -> Json | None:
    played, passed = Counter[object](), Counter[object]()
    for each in episodes:
        for scope in (each["task"], (each["task"], each["run"])):
            played[scope] += 1
            passed[scope] += each["outcome"] == "passed"

    def elsewhere(counts: Counter[object], each: Json) -> int:
        return counts[each["task"]] - counts[each["task"], each["run"]]

    usable = [each for each in episodes if elsewhere(played, each)]
    if not usable:
        return None
    from rig.analysis.prediction import predictiveness

    return predictiveness(
        [each["task"] for each in usable],
        [each["outcome"] != "passed" for each in usable],
        [elsewhere(passed, each) / elsewhere(played, each) for each in usable],
        [each[key] for each in usable],
    )
