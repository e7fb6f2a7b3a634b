"""A study's result: a row for each profile, with its verdict, scores, size and speed."""

from collections.abc import Iterator, Mapping

from rig.analysis.caveats import left_out_note
from rig.analysis.spending import spending
from rig.analysis.study import StoredStudy
from rig.analysis.summary import role_total, speeds_compare
from rig.analysis.twins import TWINS_NOTE, headline_of
from rig.analysis.usage import peak
from rig.schema.record import Json, digest
from rig.schema.run import Run
from rig.schema.units import plural

_SCORE = ("run", "pass_rate", "interval", "passed", "scored", "planned", "upper_bound", "twins", "best_script")


def study_table(study: StoredStudy, summaries: Mapping[str, Json]) -> Json:
    """`summaries` are by each run's path."""
    spent, on_money = spending(list(study.rows()), summaries, speeds_compare(_runs(study)))
    rows = [
        _row(name, runs, summaries) | {key: own[key] for key in ("price", "money", "per_correct_task")}
        for (name, runs), own in zip(study.rows(), spent, strict=True)
    ]
    notes = [*_notes(study, summaries), *on_money]
    results = study.test.results() if study.test else []
    cleared = {each["profile"] for each in results if each["verdict"] == "no_worse"}
    sizes = {row["profile"]: row["weights_bytes"] for row in rows[1:] if row["profile"] in cleared}
    return {
        "baseline": study.rules.baseline,
        "margin": study.rules.margin,
        "benchmarks": list(study.rules.benchmarks),
        "against_baseline": results,
        "smallest_no_worse": min(sizes, key=sizes.__getitem__) if sizes and None not in sizes.values() else None,
        "profiles": rows,
        "notes": notes,
    }


def _row(name: str, runs: Mapping[str, Run], summaries: Mapping[str, Json]) -> Json:
    own = {benchmark: summaries[run.path] for benchmark, run in runs.items()}
    agent = role_total((episode for run in runs.values() for episode in run.episodes.values()), "agent")
    return {
        "profile": name,
        "scores": {benchmark: {key: summary[key] for key in _SCORE} for benchmark, summary in own.items()},
        "weights_bytes": peak(start.weights_bytes for run in runs.values() for start in run.starts),
        "peak_gpu_memory_bytes": peak(each["hardware"]["peak_gpu_memory_bytes"] for each in own.values()),
        "peak_server_rss_bytes": peak(each["hardware"]["peak_server_rss_bytes"] for each in own.values()),
        "decode_tps": agent.decode.per_second,
        "prefill_tps": agent.prefill.per_second,
    }


def _runs(study: StoredStudy) -> list[Run]:
    return [run for _, own in study.rows() for run in own.values()]


def _notes(study: StoredStudy, summaries: Mapping[str, Json]) -> Iterator[str]:
    """What a reader of the table must know. Each run's own notes say more."""
    runs = _runs(study)
    if len({digest(run.pins.user.identity()) for run in runs if run.pins.user}) > 1:
        yield "The simulator changed with the agent, so a difference may be the simulator's. --user P holds one fixed."
    if any(summaries[run.path]["upper_bound"] for run in runs):
        yield "A score marked ≤ is an upper bound: some of its tasks have assertions that no judge checked."
    if not speeds_compare(runs):
        yield "The speeds come from different hardware or concurrency, and do not compare."
    if any(summaries[run.path]["twins"] for run in runs):
        yield f"{TWINS_NOTE} So does the score beside them."
    for benchmark in study.rules.benchmarks:
        scripts = [summaries[own[benchmark].path]["best_script"] for _, own in study.rows() if benchmark in own]
        if script := next(filter(None, scripts), None):
            yield f"On {benchmark}, the best script with no skill scores {script['pass_rate']:.0%}."
    for run in filter(lambda each: each.left_out, runs):
        yield f"{run.profile.name}: {left_out_note(run.left_out)}"
    if study.rules.shared_by:
        yield "Profiles were added later. Earlier verdicts stand, so the chance that any is wrong can be above 5%."
    _, first = next(study.rows())
    rates = [rate for run in first.values() if (rate := headline_of(summaries[run.path])["pass_rate"]) is not None]
    if study.rules.baseline and rates and max(rates) < study.rules.margin:
        yield "The baseline scores less than the margin, so even a profile that passes nothing is no worse than it."
    for run in runs:
        if still_open := [f"{count} {outcome}" for outcome, count in run.outcomes.items() if count and outcome.is_open]:
            name = f"{run.profile.name} on {run.pins.benchmark.domain}"
            yield f"{name} has episodes without a result: {', '.join(still_open)}."
    if warned := [run.path for run in runs if summaries[run.path]["marks"] or _has_warnings(run)]:
        yield f"{len(warned)} of {plural(len(runs), 'run')} had warnings. See each run's, like: rig show {warned[0]}"


def _has_warnings(run: Run) -> bool:
    return any(start.preflight and start.preflight.warnings for start in run.starts)
