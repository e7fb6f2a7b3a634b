"""A comparison, and the list of runs, as text."""

import json
import math
from collections.abc import Iterator

from rig.analysis.twins import headline_of
from rig.report import text
from rig.report.progress import progress_lines, standing
from rig.report.text import Row
from rig.schema.episode import Outcome
from rig.schema.record import Json
from rig.schema.units import plural

MOST_FLIPS = 20


def money(amount: float | None) -> str:
    """Three digits at least, and no exponent: a task often costs a fraction of a cent."""
    if not amount:
        return text.UNKNOWN if amount is None else "0"
    return f"{amount:,.{max(2, 2 - math.floor(math.log10(amount)))}f}"


def verdict_sentence(pair: Json, margin: float) -> str:
    a, b = pair["a"], pair["b"]
    claims = {
        "better": f"{a} is better than {b}",
        "worse": f"{a} is worse than {b}",
        "equivalent": f"{a} and {b} are equivalent within {margin * 100:g} points",
    }
    return f"{claims[pair['verdict']]}, on {pair['scope']}" if pair["scope"] else f"{a} against {b} is undecided"


def difference(found: Json) -> str:
    if found["difference"] is None:
        return "unknown, as no task has a result on both sides"
    low, high = map(text.points, found["interval"])
    estimate, tasks = text.points(found["difference"]), plural(found["tasks"], "task")
    if found["difference_min"] != found["difference_max"]:
        least, most = text.points(found["difference_min"]), text.points(found["difference_max"])
        return f"{least} to {most} points, depending on the open episodes (95% interval {low} to {high}), over {tasks}"
    return f"{estimate} points (95% interval {low} to {high}) over {tasks}"


def _open_facts(pair: Json) -> Iterator[tuple[str, str]]:
    counts = ", ".join(f"{each['episodes']} {each['outcome']} for {each['profile']}" for each in pair["open"])
    effect = (
        "the verdict is the same however they end" if pair["survives_broken_pairs"] else "the verdict depends on them"
    )
    yield "open", f"{plural(pair['broken_pairs'], 'more pair')} without a result ({counts}); {effect}"
    if pair["verdict"] == "undecided":
        for remedy in dict.fromkeys(each["command"] or each["advice"] for each in pair["open"]):
            yield "to close", remedy
    if any(each["outcome"] == Outcome.TIMEOUT for each in pair["open"]):
        tokens, calls = pair["allowance"]["tokens"], pair["allowance"]["calls"]
        yield "", f"a timeout becomes a failure after {tokens:,} tokens from the agent, or {calls} calls"


def pair_facts(pair: Json) -> Iterator[tuple[str, str]]:
    yield "difference", difference(pair)
    if pair["beyond_do_nothing"]["difference"] is not None:
        yield "", f"{difference(pair['beyond_do_nothing'])} that doing nothing does not pass"
    yield (
        "pairs",
        (
            f"{pair['pairs']}, of which {pair['distinct_pairs']} are distinct; only {pair['a']} passed in"
            f" {pair['wins']}, and only {pair['b']} in {pair['losses']}"
        ),
    )
    if pair["broken_pairs"]:
        yield from _open_facts(pair)
    if needed := pair["needed"]:
        hours = f", {text.duration(needed['hours'] * 3600)}" if needed["hours"] else ""
        yield "to decide", f"about {needed['episodes']:,} more episodes{hours}, if new pairs go like these"


def profile_table(comparison: Json) -> tuple[Row, list[Row]]:
    """A column for each profile."""

    def frontier(profile: Json) -> str:
        return (
            text.UNKNOWN
            if profile["on_frontier"] is None
            else "yes"
            if profile["on_frontier"]
            else f"beaten by {', '.join(profile['beaten_by'])}"
        )

    def rate(score: Json) -> str:
        counts = f"{score['passed']} of {score['scored']}"
        return "no score" if score["pass_rate"] is None else f"{text.percent(score['pass_rate'])}, {counts}"

    profiles = comparison["profiles"]
    has_twins = any(headline_of(each) is not each for each in profiles)
    columns = [
        {
            "both right" if has_twins else "pass^1": rate(score),
            "95% interval": text.interval(score["interval"]),
            "if every open episode passed": text.percent(
                score["pass_rate_max"] if score["pass_rate_max"] != score["pass_rate_min"] else None
            ),
            **{half: text.percent(each["twins"] and each["twins"][half]["pass_rate"]) for half in ("traps", "twins")},
            "pass^1": rate(each),
            "best script with no skill": text.percent(each["best_script"] and each["best_script"]["pass_rate"]),
            "decode tok/s": text.figure(each["decode_tps"]),
            "prefill tok/s": text.figure(each["prefill_tps"]),
            "reasoning tokens per episode": text.count(each["reasoning_tokens_per_episode"]),
            "peak GPU memory": text.size(each["peak_gpu_memory_bytes"]),
            "peak server memory": text.size(each["peak_server_rss_bytes"]),
            "minutes per correct task": text.figure(each["per_correct_task"]["minutes"]),
            "Wh per correct task": text.figure(each["per_correct_task"]["energy_wh"]),
            "tokens per correct task": text.count(each["per_correct_task"]["tokens"]),
            "money per correct task": money(each["per_correct_task"]["money"]),
            f"Pareto frontier of score and {comparison['frontier_cost']}": frontier(each),
        }
        for each, score in zip(profiles, map(headline_of, profiles), strict=True)
    ]
    rows: list[Row] = [(label, *(column[label] for column in columns)) for label in columns[0]]
    return ("", *(each["name"] for each in comparison["profiles"])), [
        row for row in rows if set(row[1:]) != {text.UNKNOWN}
    ]


def pin_rows(comparison: Json) -> list[Row]:
    def shown(value: object) -> str:
        return text.shortened(value if isinstance(value, str) else json.dumps(value), 40)

    return [(key, *map(shown, values)) for key, values in comparison["pins_that_differ"].items()]


def _flip_lines(pair: Json) -> Iterator[str]:
    for flip in pair["flips"][:MOST_FLIPS]:
        where = f"first differed at tool call {flip['call']}" if flip["call"] else "made the same tool calls"
        yield f"task {flip['task']}: {where}"
        for side in "ab":
            call = f": {text.shortened(flip[f'{side}_call'] or 'no further call', 140)}" if flip["call"] else ""
            yield f"  {pair[side]} ({flip[side]}){call}"
    if len(pair["flips"]) > MOST_FLIPS:
        yield f"and {len(pair['flips']) - MOST_FLIPS} more tasks that only one side passed, which --json lists"


def comparison_lines(comparison: Json) -> Iterator[str]:
    if len(comparison["comparisons"]) == 1 and comparison["flips"]:
        yield from (*_flip_lines(comparison), "")
    header, rows = profile_table(comparison)
    if pins := pin_rows(comparison):
        yield from (*text.table(("pins that differ", *header[1:]), pins, left=len(header)), "")
    yield from (*text.table(header, rows), *reversed(list(progress_lines(comparison))))
    for pair in comparison["comparisons"]:
        yield from ("", f"{verdict_sentence(pair, comparison['margin'])}.", *text.labelled(pair_facts(pair)))
    yield from ("", *(f"- {note}" for note in comparison["notes"]))


def listing_lines(series: list[Json]) -> Iterator[str]:
    if not series:
        yield "There are no runs under runs/. Start one with: rig run --profile smoke --domain airline"
    for each in series:
        yield f"{each['profile']} on {each['domain']}, series {each['series']}"
        rows = [
            (
                f"  {run['run']}",
                text.percent((score := headline_of(run))["pass_rate"]) + " both right" * (score is not run),
                f"({text.interval(score['interval'])})",
                f"{run['scored']} of {run['planned']} episodes",
                ", ".join(
                    f"{count} {outcome}" for outcome, count in run["outcomes"].items() if Outcome(outcome).is_open
                ),
                "<- cite this" if run["run"] == each["cite"] else "superseded" if run["superseded_by"] else "",
                "" if run["state"] == "complete" else standing(run),
            )
            for run in each["runs"]
        ]
        yield from text.listed(rows)
