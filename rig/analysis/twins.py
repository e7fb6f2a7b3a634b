"""A trap and its clean twin count as one task, which is passed only if both are.

Either alone can be passed by a habit, such as caution.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from rig.schema.episode import Episode, Task
from rig.schema.record import Json

Twins = Mapping[str, str]  # each trap's twin
TWINS_NOTE = "In pairs, differences and verdicts, a trap and its twin count as one task, passed if both are right."


def twins_among(tasks: Iterable[Task]) -> Twins:
    known = {task.id: task for task in tasks}
    return {task.twin_of: task.id for task in known.values() if task.twin_of and task.twin_of in known}


def deciding(trap: Episode, twin: Episode, is_open: Callable[[Episode], bool]) -> Episode:
    """The one whose result is that of both: a failure, else an open one, else the trap's pass."""
    return min(trap, twin, key=lambda each: (each.passed, is_open(each)))


def as_one(episodes: Sequence[Episode], twins: Twins) -> list[Episode]:
    """For scoring. Nothing counts until both are scored, or a failure would count sooner than a pass."""
    by_key, halves = {episode.key: episode for episode in episodes}, {*twins, *twins.values()}
    joined = [episode for episode in episodes if episode.task not in halves]
    for (task, trial), trap in by_key.items():
        if task in twins and (twin := by_key.get((twins[task], trial))):
            unscored = next((each for each in (trap, twin) if not each.outcome.is_scored), None)
            joined.append(replace(unscored or deciding(trap, twin, lambda each: each.outcome.is_open), task=task))
    return joined


def headline_of(score: Json) -> Json:
    """Of a described score, the part that leads a result."""
    return score["twins"]["both_right"] if score["twins"] and score["twins"]["both_right"]["planned"] else score
