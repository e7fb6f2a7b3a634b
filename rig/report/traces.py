"""Trace analysis and changed verdicts, as text."""

from collections.abc import Iterator

from rig.report import text
from rig.schema.record import Json
from rig.schema.units import plural

MOST_FAILURES = 60


def explain(point: Json) -> str:
    if point["kind"] != "end":
        return f"{point['kind']} by the {point['by']}: {point['call']}"
    missing = f", without {', '.join(point['missing'])}" if point["missing"] else ", with no wrong write"
    return f"it ended{missing}" + (
        ". The simulator confirmed and stopped in one message, so the agent could not act"
        if point["stopped_as_it_confirmed"]
        else ""
    )


def analysis_lines(analysis: Json) -> Iterator[str]:
    failures = [each for each in analysis["episodes"] if each["decisive"]]
    if len(analysis["runs"]) == 1 and failures:
        rows = [
            (
                each["task"],
                each["outcome"],
                f"message {each['decisive']['message'] + 1}",
                text.shortened(explain(each["decisive"]), 110),
            )
            for each in failures[:MOST_FAILURES]
        ]
        yield from (*text.table(("task", "outcome", "decisive point", ""), rows, left=4), "")
    means = analysis["means"]
    names = dict.fromkeys([*means["passed"], *means["failed"]])
    averages = [
        (name.replace("_", " "), *(text.figure(means[kind].get(name)) for kind in ("passed", "failed")))
        for name in names
    ]
    yield from (*text.table(("mean per episode", "passed", "failed"), averages), "")
    yield from text.labelled(_findings(analysis, failures))
    yield from (f"- {note}" for note in analysis["notes"])


def _findings(analysis: Json, failures: list[Json]) -> Iterator[tuple[str, str]]:
    yield (
        "decisive points",
        ", ".join(f"{count} {kind}" for kind, count in analysis["decisive"].items()) or "no failures",
    )
    if stopped := [each["task"] for each in failures if each["decisive"]["stopped_as_it_confirmed"]]:
        yield (
            "simulator left early",
            f"it confirmed and stopped at once in {plural(len(stopped), 'failure')}: {_some(stopped)}",
        )
    if len(analysis["runs"]) == 1:
        yield "tasks", "name several runs to see which tasks everyone passes or fails, and what predicts failure"
        return
    yield "everyone passes", _some(analysis["everyone_passes"])
    yield (
        "nearly nobody passes",
        _some(analysis["nearly_nobody_passes"]) + (" (perhaps mis-graded)" if analysis["nearly_nobody_passes"] else ""),
    )
    for key, scope in (
        ("facts", "whole episodes"),
        ("first_turns", f"the first {plural(analysis['turns'], 'user turn')}"),
    ):
        if not (found := analysis["prediction"][key]):
            yield f"AUROC, {scope}", "unknown: it needs five shared tasks, with passes and failures"
            continue
        low, high = found["trace_less_task"]["interval"]
        finding = "better than" if low > 0 else "worse than" if high < 0 else "not clearly better or worse than"
        parts = (("trace facts", "trace"), ("the task's pass rate in other runs", "task_pass_rate"), ("both", "both"))
        yield (
            f"AUROC, {scope}",
            "; ".join(
                "{} {:.2f} ({:.2f} to {:.2f})".format(label, found[name]["auroc"], *found[name]["interval"])
                for label, name in parts
            ),
        )
        yield "", f"as predictors of failure, trace facts are {finding} the task's pass rate"


def _some(tasks: list[str]) -> str:
    return text.shortened(", ".join(dict.fromkeys(tasks)), 300) or "none"


def change_lines(changes: list[Json]) -> list[str]:
    rows = [
        (each["task"], str(each["trial"]), f"{each['before']} -> {each['after']}", text.shortened(each["why"], 120))
        for each in changes
    ]
    return [
        *(text.table(("task", "trial", "verdict", "why"), rows, left=4) if rows else []),
        f"{plural(len(rows), 'verdict')} changed.",
        "",
    ]
