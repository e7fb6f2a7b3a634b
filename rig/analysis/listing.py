"""Runs by series, and which figure of each series to cite."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict

from rig.analysis.score import score
from rig.protocol.record import Json
from rig.protocol.run import Run


def by_series(runs: Iterable[Run]) -> list[Json]:
    """The figure to cite is the largest run's, never the best one's: most tasks, then episodes, then latest."""
    series = defaultdict(list)
    for run in runs:
        episodes = list(run.episodes.values())
        sound = [episode.task for episode in episodes if episode.outcome.is_scored and not episode.outcome.is_error]
        described = {
            "run": run.path,
            "created": run.manifest.created,
            "tasks": len(set(sound)),
            "episodes_without_error": len(sound),
            **asdict(score(episodes)),
        }
        series[run.pins.series, run.pins.benchmark.domain].append((run.profile.name, described))
    listed = []
    for (name, domain), members in series.items():
        runs_of_it = sorted((each for _, each in members), key=lambda each: each["created"])
        largest = max(reversed(runs_of_it), key=_size)
        for each in runs_of_it:
            each["superseded_by"] = largest["run"] if _size(each) < _size(largest) else None
        cite = largest["run"] if largest["tasks"] else None
        listed.append({"series": name, "profile": members[-1][0], "domain": domain, "cite": cite, "runs": runs_of_it})
    return sorted(listed, key=lambda each: each["runs"][-1]["created"])


def _size(run: Json) -> tuple[int, int]:
    return run["tasks"], run["episodes_without_error"]
