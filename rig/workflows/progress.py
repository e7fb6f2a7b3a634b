"""Whether runs are live, when they last did anything, and how long they still need."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from rig.analysis.budget import budget
from rig.schema.record import Json
from rig.schema.run import Run
from rig.store.folder import RunFolder
from rig.system.claims import is_claimed
from rig.system.clock import now


def progress(runs: Sequence[Run], unfinished: Sequence[Run], is_complete: bool, forecasts: bool = True) -> Json:
    """A live rig holds each folder's claim, which the kernel drops however that rig dies."""
    is_live = any(is_claimed(RunFolder(Path(run.path)).claim) for run in runs)
    moments = [start.at for run in runs for start in run.starts]
    moments += [episode.spans[-1].end for run in runs for episode in run.episodes.values() if episode.spans]
    last = max(moments, default=None)
    return {
        "state": "complete" if is_complete else "running" if is_live else "stopped",
        "last_activity": last and datetime.fromtimestamp(last, UTC).isoformat(timespec="seconds"),
        "idle_seconds": None if is_complete or last is None else max(0, now() - last),
        "seconds_left": _seconds_left(unfinished) if not is_complete and (forecasts or is_live) else None,
    }


def _seconds_left(runs: Sequence[Run]) -> float | None:
    """To the end of the plan, if every run has something to go by. A verdict can end it sooner."""
    from rig.workflows.forecasts import LiveForecast

    parts = [LiveForecast(run).part() if run.starts else None for run in runs]
    known = [part for part in parts if part]
    return float(budget(known, None)["seconds"]["p50"]) if known and len(known) == len(parts) else None
