"""Trace analysis and changed verdicts, as text."""

from collections.abc import Iterator, Sequence

from rig.report import text
from rig.schema.record import Json
from rig.schema.run import Run
from rig.schema.units import plural

MOST_FAILURES = 60
_RESULTS = ("passed", "failed")


def analysis_lines(analysis: Json) -> Iterator[str]:
    failures = [each for each in analysis["episodes"] if each["decisive"]]
    if len(analysis["runs"]) == 1 and failures:
        rows = [
            (
                each["task"],
                each["outcome"],
                text.UNKNOWN if (place := each["decisive"]["message"]) is None else f"message {place + 1}",
                text.shortened(each["reason"], 160),
            )
            for each in failures[:MOST_FAILURES]
        ]
        yield from (*text.table(("task", "outcome", "decisive point", ""), rows, left=4), "")
    yield from _means("mean per episode", analysis["means"])
    yield from text.labelled(_findings(analysis, failures))
    if judge := analysis["judge"]:
        yield ""
        yield from _means("probability of yes", judge["means"]) if any(judge["means"].values()) else ()
        yield from text.labelled(_judge_findings(judge, analysis["turns"]))
    yield from (f"- {note}" for note in analysis["notes"])


def benchmarks_lines(study: Json) -> Iterator[str]:
    for name, analysis in study["benchmarks"].items():
        yield from (f"{name}:", "", *analysis_lines(analysis), "")


def _means(title: str, means: Json) -> list[str]:
    rows = [
        (name.replace("_", " ").replace(".", ": ", 1), *(text.figure(means[kind].get(name)) for kind in _RESULTS))
        for name in dict.fromkeys([*means["passed"], *means["failed"]])
    ]
    return [*text.table((title, *_RESULTS), rows), ""]


def _judge_findings(judge: Json, turns: int) -> Iterator[tuple[str, str]]:
    unusable = f", {judge['unusable']:,} of them unusable" if judge["unusable"] else ""
    answers, episodes = plural(judge["answers"], "answer"), plural(judge["episodes"], "episode")
    yield "judge", f"{judge['profile']}: {answers} on {judge['judged_episodes']:,} of {episodes}{unusable}"
    if judge["judged_episodes"] < judge["episodes"]:
        yield "", "the same command judges the rest"
    for kind, rates in (judge["pushback"] or {}).items():
        yield f"pushback, {kind}", _pushback(rates, "the end" if kind == "passed" else "the decisive point")
    matched = [rates["matched_rate"] for rates in (judge["pushback"] or {}).values()]
    if matched and None not in matched:
        passing, failing = map(text.percent, matched)
        yield "pushback, compared", f"{passing} of passing and {failing} of failing episodes, cut to the same length"
    label = f"AUROC, the first {plural(turns, 'user turn')}"
    if not (found := judge["prediction"]):
        yield label, "unknown: it needs usable answers on five tasks, with passes and failures"
        return
    known = "trace facts" + ", the run" * (found["runs"] > 1) + ", the task's pass rate" * found["has_task_pass_rate"]
    yield label, f"{known} {_auroc(found['without'])}; with the judge's answers {_auroc(found['with'])}"
    gain = _auroc(found["gain"], "+")
    yield "", f"the judge's answers add {gain}" if found["adds"] else f"the judge's answers add nothing clear: {gain}"
    whole = f"; {count:,} had ended by then, which is hindsight" if (count := found["whole_episodes"]) else ""
    yield "", f"from {plural(found['episodes'], 'episode')} of {plural(found['tasks'], 'task')}{whole}"


def _pushback(rates: Json, point: str) -> str:
    unknown = f"; {plural(rates['unknown'], 'episode')} left out for unusable answers" if rates["unknown"] else ""
    if not rates["episodes"]:
        return f"unknown{unknown}"
    return (
        f"before {point} in {rates['with_pushback']:,} of {plural(rates['episodes'], 'episode')}"
        f" ({text.percent(rates['rate'])}), and in {text.percent(rates['message_rate'])} of"
        f" {plural(rates['messages'], 'message')}{unknown}"
    )


def _auroc(found: Json, sign: str = "") -> str:
    value, low, high = (f"{each:{sign}.2f}" for each in (found["auroc"], *found["interval"]))
    return f"{value} ({low} to {high})"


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
        yield f"AUROC, {scope}", "; ".join(f"{label} {_auroc(found[name])}" for label, name in parts)
        yield "", f"as predictors of failure, trace facts are {finding} the task's pass rate"


def _some(tasks: list[str]) -> str:
    return text.shortened(", ".join(dict.fromkeys(tasks)), 300) or "none"


def change_lines(changes: list[Json], runs: Sequence[Run]) -> list[str]:
    first = 0 if len(runs) > 1 else 1  # only a study's rows name their run
    rows = [
        (
            each["run"],
            each["task"],
            str(each["trial"]),
            f"{each['before']} -> {each['after']}",
            text.shortened(each["why"], 120),
        )[first:]
        for each in changes
    ]
    judges = dict.fromkeys(f"'{run.pins.judge.profile}'" for run in runs if run.pins.judge)
    return [
        *(text.table(("run", "task", "trial", "verdict", "why")[first:], rows, left=5) if rows else []),
        f"{plural(len(rows), 'verdict')} changed." + (f" The judge is {', '.join(judges)}." if judges else ""),
        "",
    ]
