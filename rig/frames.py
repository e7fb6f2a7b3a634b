"""Runs as pandas frames: the same rows as `rig export` writes.

from rig import frames

frames.episodes("runs/a", "runs/b").groupby("profile").passed.mean()
"""

import json
from collections.abc import Iterator
from os import PathLike

import pandas as pd

from rig.analysis.summary import summarise
from rig.schema.chat import Call, CallMetrics
from rig.schema.episode import Outcome
from rig.schema.record import Json
from rig.schema.run import Run
from rig.schema.totals import UsageTotals
from rig.store.comparison import find_runs
from rig.store.folder import RunFolder

__all__ = ["calls", "episodes"]
_CALL_COLUMNS = [
    *("run", "profile", "series", "domain", "task", "trial", "call", "role", "fault", "finish_reason"),
    *CallMetrics.model_fields,
    *("prefill_tps", "decode_tps", "content", "reasoning", "tool_calls"),
]


def episodes(*runs: str | PathLike[str]) -> pd.DataFrame:
    """A row for each planned episode. `passed` is missing where the episode is left out of the score."""
    return _frame([row for folder in find_runs(list(map(str, runs))) for row in _episode_rows(folder)])


def calls(*runs: str | PathLike[str]) -> pd.DataFrame:
    """A row for each model call, failed ones too."""
    return _frame([row for folder in find_runs(list(map(str, runs))) for row in _call_rows(folder)], _CALL_COLUMNS)


def _frame(rows: list[Json], columns: list[str] | None = None) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=columns).convert_dtypes()


def _labels(run: Run) -> Json:
    return {
        "run": run.path,
        "profile": run.profile.name,
        "series": run.pins.series,
        "domain": run.pins.benchmark.domain,
    }


def _episode_rows(folder: RunFolder) -> Iterator[Json]:
    run = folder.read()
    labels = _labels(run)
    for episode in summarise(run, folder.samples())["episodes"]:
        outcome, limit = Outcome(episode["outcome"]), episode.pop("limit") or {}
        nested = {
            f"{role}_{name}": value for role in ("agent", "user", "judge") for name, value in episode.pop(role).items()
        }
        nested |= episode.pop("hardware") | {"limit_seconds": limit.get("seconds"), "limit_source": limit.get("source")}
        lists = {name: json.dumps(episode[name]) for name in ("failed_checks", "earlier_rewards")}
        lists["drawn"] = episode["drawn"] and json.dumps(episode["drawn"])
        passed = outcome is Outcome.PASSED if outcome.is_scored else None
        row = {**labels, **episode, "passed": passed, **lists, **nested}
        yield row | {way: name for way, name in run.tasks[episode["task"]].groups.items() if way not in row}


def _call_rows(folder: RunFolder) -> Iterator[Json]:
    run = folder.read(calls=False)
    labels = _labels(run)
    for episode in folder.conversations(run):
        for number, call in enumerate(step for step in episode.steps if isinstance(step, Call)):
            reply, totals = call.reply, UsageTotals.of(call)
            yield {
                **labels,
                "task": episode.task,
                "trial": episode.trial,
                "call": number,
                "role": call.role,
                "fault": call.fault and call.fault.kind,
                "finish_reason": reply.finish_reason,
                **vars(call.meter),
                "prefill_tps": totals.prefill.per_second,
                "decode_tps": totals.decode.per_second,
                "content": reply.content,
                "reasoning": reply.reasoning,
                "tool_calls": json.dumps([each.model_dump() for each in reply.tool_calls])
                if reply.tool_calls
                else None,
            }
