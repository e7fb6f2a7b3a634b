"""A study's result: a row for each profile, with its verdict, scores, size and speed."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict

from rig.analysis.caveats import left_out_note
from rig.analysis.costs import costs, money_notes
from rig.analysis.score import by_task, ratio, score, was_answered
from rig.analysis.study import StoredStudy
from rig.analysis.summary import role_total
from rig.analysis.twins import TWINS_NOTE, headline_of
from rig.analysis.usage import Usage, peak, total
from rig.schema.episode import Episode
from rig.schema.profile import Price
from rig.schema.record import Json, digest
from rig.schema.run import Run
from rig.schema.units import plural

_SCORE = ("run", "pass_rate", "interval", "passed", "scored", "planned", "upper_bound", "twins", "best_script")


def study_table(study: StoredStudy, summaries: Mapping[str, Json]) -> Json:
    """`summaries` are by each run's path."""
    shared, is_partial = _shared_tasks(study)
    spent = [(name, _costs(runs, shared, summaries, _share_hardware(study))) for name, runs in study.rows()]
    rows = [
        _row(name, runs, summaries) | {key: own[key] for key in ("price", "money", "per_correct_task")}
        for (name, runs), (_, own) in zip(study.rows(), spent, strict=True)
    ]
    notes = [*_notes(study, summaries), *money_notes([each for each in spent if each[1]["scored"]])]
    if is_partial and any(row["price"] for row in rows):
        notes.append(
            f"Money covers only the {plural(sum(map(len, shared.values())), 'task')} that every profile scored."
        )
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


def _shared_tasks(study: StoredStudy) -> tuple[dict[str, set[str]], bool]:
    """By benchmark, the tasks that every profile with a score has scored, and whether any has scored others."""
    scored = [
        {name: set(by_task(run.episodes.values())) for name, run in runs.items() if was_answered(run)}
        for _, runs in study.rows()
    ]
    scored = [own for own in scored if any(own.values())]
    shared = {name: set.intersection(*(own.get(name, set()) for own in scored)) for own in scored for name in own}
    return shared, any(tasks != shared[name] for own in scored for name, tasks in own.items())


def _costs(runs: Mapping[str, Run], shared: Mapping[str, set[str]], summaries: Mapping[str, Json], timed: bool) -> Json:
    """On the shared tasks only, or a profile that was spared the long ones would look cheap."""
    episodes, usages, passed, price = list[Episode](), [], 0, Price()
    for name, run in runs.items():
        price = run.profile.price
        own = [each for each in run.started() if each.outcome.is_scored and each.task in shared.get(name, ())]
        if own and was_answered(run):
            episodes += own
            usages.append(Usage(energy_wh=_energy(own, summaries[run.path])))
            passed += headline_of(asdict(score(own, catalogue=run.manifest.catalogue)))["passed"]
    return costs(episodes, passed, usages, timed, price) | {"scored": len(episodes)}


def _energy(episodes: list[Episode], summary: Json) -> float | None:
    """Their share of the run's. Episodes that ran at once each report all that the GPUs used meanwhile."""
    each = {(own["task"], own["trial"]): own["hardware"]["energy_wh"] for own in summary["episodes"]}
    ours, whole = total([each[episode.key] for episode in episodes]), summary["hardware"]["energy_wh"]
    share = ratio(ours, sum(filter(None, each.values())))
    return None if share is None or whole is None else share * whole


def _share_hardware(study: StoredStudy) -> bool:
    runs = [run for _, own in study.rows() for run in own.values()]
    return len({digest([start.machine.kind(), run.pins.concurrency]) for run in runs for start in run.starts}) < 2


def _notes(study: StoredStudy, summaries: Mapping[str, Json]) -> Iterator[str]:
    """What a reader of the table must know. Each run's own notes say more."""
    runs = [run for _, own in study.rows() for run in own.values()]
    if len({digest(run.pins.user.identity()) for run in runs if run.pins.user}) > 1:
        yield "The simulator changed with the agent, so a difference may be the simulator's. --user P holds one fixed."
    if any(summaries[run.path]["upper_bound"] for run in runs):
        yield "A score marked ≤ is an upper bound: some of its tasks have assertions that no judge checked."
    if not _share_hardware(study):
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
