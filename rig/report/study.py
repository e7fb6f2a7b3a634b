"""A study's result, and what a planned one can decide, as text."""

from collections.abc import Iterator

from rig.analysis.twins import headline_of
from rig.report import text
from rig.report.comparison import money, verdict_sentence
from rig.report.progress import progress_lines
from rig.report.text import Row
from rig.schema.record import Json
from rig.schema.units import plural

_VERDICTS = {"no_worse": "no worse", "worse": "worse", "undecided": "undecided"}


def headline(study: Json) -> str:
    baseline, verdicts = study["baseline"], study["against_baseline"]
    if not baseline:
        return f"{plural(len(study['profiles']), 'profile')} on {', '.join(study['benchmarks'])}"
    claim = f"no worse than {baseline} by {study['margin'] * 100:g} points on these tasks"
    if study["smallest_no_worse"]:
        return f"{study['smallest_no_worse']} is the smallest that is shown to be {claim}"
    if cleared := [each["profile"] for each in verdicts if each["verdict"] == "no_worse"]:
        return f"Shown to be {claim}: {', '.join(cleared)}"
    yet = " yet" if any(each["verdict"] == "undecided" for each in verdicts) else ""
    return f"No profile is{yet} shown to be {claim}"


def _difference(found: Json) -> Row:
    interval = " to ".join(map(text.points, found["interval"])) if found["interval"] else text.UNKNOWN
    return text.points(found["difference"]), interval, str(found["pairs"])


def score_cell(score: Json | None) -> str:
    if not score or (shown := headline_of(score))["pass_rate"] is None:
        return text.UNKNOWN
    return f"{'≤' * score['upper_bound']}{shown['pass_rate']:.0%} of {shown['scored']}"


def profile_table(study: Json) -> tuple[Row, list[Row]]:
    """A row for each profile. A column that is unknown throughout is left out."""
    verdicts = {each["profile"]: each for each in study["against_baseline"]}
    header = ["profile", "verdict", "difference", "95% interval", "pairs", *study["benchmarks"]]
    header += ["file", "GPU memory", "RAM", "decode tok/s", "money per correct task"]
    rows = []
    for place, each in enumerate(study["profiles"]):
        role = "baseline" if study["baseline"] and not place else None
        found = None if role else verdicts.get(each["profile"])
        verdict = [_VERDICTS[found["verdict"]], *_difference(found)] if found else [role or text.UNKNOWN, *"---"]
        scores = [score_cell(each["scores"].get(benchmark)) for benchmark in study["benchmarks"]]
        sizes = [text.size(each[key]) for key in ("weights_bytes", "peak_gpu_memory_bytes", "peak_server_rss_bytes")]
        costs = text.figure(each["decode_tps"]), money(each["per_correct_task"]["money"])
        rows.append([each["profile"], *verdict, *scores, *sizes, *costs])
    shown = [place for place in range(len(header)) if any(row[place] != text.UNKNOWN for row in rows)]
    return [header[place] for place in shown], [[row[place] for place in shown] for row in rows]


def benchmark_table(study: Json) -> tuple[Row, list[Row]]:
    rows: list[Row] = [
        (f"{each['profile']} on {benchmark}", *_difference(found))
        for each in study["against_baseline"]
        for benchmark, found in each["benchmarks"].items()
        if found["pairs"] and len(study["benchmarks"]) > 1
    ]
    return ("by benchmark", "difference", "95% interval", "pairs"), rows


def remark(result: Json) -> str | None:
    """Which group of benchmarks has spoken, and what the other needs."""
    groups = result["groups"] if len(result["groups"]) > 1 and result["verdict"] != "no_worse" else {}
    sentences = [
        f"It is {_VERDICTS[group['verdict']]} on the {text.GROUPS[name]} tasks."
        for name, group in groups.items()
        if group["verdict"] != "undecided"
    ]
    if groups and groups["trace"]["verdict"] == "worse" and not groups["tau2"]["pairs"]:
        sentences += ["So it was spared tau2."]
    sentences += [result["needs"]] if result["needs"] else []
    return f"{result['profile']}: {' '.join(sentences)}" if sentences else None


def remarks(study: Json) -> list[str]:
    needs = list(filter(None, map(remark, study["against_baseline"])))
    verdicts = [
        f"{benchmark}: {verdict_sentence(pair, study['margin'])}."
        for benchmark, pairs in study["comparisons"].items()
        for pair in pairs
        if pair["verdict"] != "undecided"
    ]
    return [*needs, *verdicts, *study["notes"]]


def study_lines(study: Json) -> Iterator[str]:
    yield from progress_lines(study)
    yield from (*text.table(*profile_table(study), left=2), "", f"{headline(study)}.")
    if (by_benchmark := benchmark_table(study))[1]:
        yield from ("", *text.table(*by_benchmark))
    yield from ("", *(f"- {line}" for line in remarks(study)))
