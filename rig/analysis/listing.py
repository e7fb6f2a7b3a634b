"""Runs by series, and which figure of each series to cite."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict

from rig.analysis.pooling import by_model
from rig.analysis.score import score, was_answered
from rig.schema.record import Json
from rig.schema.run import Run

TASKS_TO_CITE = 30  # or more than half of a smaller benchmark


def by_series(runs: Iterable[Run]) -> list[Json]:
    """A series appears once for each server whose weights are unverified."""
    return sorted(map(_describe_series, by_model(runs)), key=lambda each: each["runs"][-1]["created"])


def _describe_series(runs: Sequence[Run]) -> Json:
    """The figure to cite is the largest run's, never the best one's: most tasks, then episodes, then latest."""
    described = [_describe_run(run) for run in runs]
    largest = max(reversed(described), key=_size)
    for each in described:
        each["superseded_by"] = largest["run"] if _size(each) < _size(largest) else None
    return {
        "series": runs[-1].pins.series,
        "profile": runs[-1].profile.name,
        "domain": runs[-1].pins.benchmark.domain,
        "cite": largest["run"] if largest["citable"] else None,
        "runs": described,
    }


def _describe_run(run: Run) -> Json:
    scored = [episode for episode in run.episodes.values() if episode.outcome.is_scored]
    sound = [episode.task for episode in scored if not episode.outcome.is_error]
    closed = len({episode.task for episode in scored if not episode.outcome.is_open})
    return {
        "run": run.path,
        "created": run.manifest.created,
        "tasks": len(set(sound)),
        "episodes_without_error": len(sound),
        "citable": not run.manifest.probe and closed >= min(TASKS_TO_CITE, len(run.manifest.catalogue) // 2 + 1),
        **asdict(score(list(run.episodes.values()), was_answered(run), run.manifest.catalogue)),
    }


def _size(run: Json) -> tuple[bool, int, int]:
    return run["citable"], run["tasks"], run["episodes_without_error"]
