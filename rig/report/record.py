"""The record for a forum: one table, what it does not establish, and how to repeat it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from rig.analysis.twins import headline_of
from rig.report import comparison, study, terms, text
from rig.report.merging import alike
from rig.report.privacy import Privacy
from rig.report.rendering import render
from rig.report.text import Row
from rig.schema.record import Json
from rig.schema.units import plural

MOST_CAVEATS = 24  # lines; further ones share the last
_NOT_ESTABLISHED = re.compile(r"(A precise score|How|Whether|That|Which)\b")  # other caveats are statements
_PLAIN_TERMS = ("Verdict", "Point", "95% interval", "Decode", "tok/s")
_PRICED = {"input": "input", "cached_input": "cached input", "output": "output"}
_RELATIONS = {"better": ("better than", "worse than"), "worse": ("worse than", "better than")}


@dataclass
class Entry:
    """One row: a profile's scores by benchmark, each with the keys of a run's summary."""

    name: str
    scores: dict[str, Json] = field(default_factory=dict)
    weights_bytes: float | None = None
    decode_tps: float | None = None
    money: float | None = None
    price: Json | None = None


@dataclass(frozen=True)
class Findings:
    entries: Sequence[Entry]
    benchmarks: Sequence[str]
    pairs: dict[str, list[Json]]  # the comparisons on each benchmark
    margin: float | None
    table: Json | None  # a study's
    caveats: Sequence[str]


@dataclass
class Recipe:
    """What a stranger needs. Its commands and names are fit to publish already."""

    version: str
    seeds: list[int]
    script: list[str] = field(default_factory=list)
    engines: list[tuple[str, str, list[tuple[str, str]]]] = field(default_factory=list)  # build, command, variations
    files: list[tuple[str, str]] = field(default_factory=list)  # those that the script does not describe
    remarks: list[str] = field(default_factory=list)
    uses_ggufs: bool = False
    needs_files: bool = False  # other than those in GGUF_DIR


def record(findings: Findings, recipe: Recipe, machines: Sequence[str], privacy: Privacy) -> Iterator[str]:
    headline, table = privacy.text(_headline(findings)), _table(findings)
    legend = " ".join(_legend(findings))
    unknown = [each for each in findings.caveats if _NOT_ESTABLISHED.match(each)]
    others = [each for each in findings.caveats if each not in unknown]
    used = terms.used_in(" ".join([headline, *(cell for row in table for cell in row), legend]))
    return render(
        "record.md",
        headline=headline,
        table=table,
        legend=legend,
        terms=[(term, meaning) for term, meaning in used if term not in _PLAIN_TERMS],
        verdicts=[privacy.text(line) for line in _verdict_lines(findings)],
        unknown=_within(unknown, MOST_CAVEATS // 2),
        caveats=_within(others, MOST_CAVEATS // 2),
        has_ranges=any("\N{EN DASH}" in each for each in findings.caveats),
        recipe=recipe,
        machines=machines,
        benchmarks=findings.benchmarks,
        series=[
            (
                entry.name,
                " ".join(entry.scores[each]["series"] if each in entry.scores else "-" for each in findings.benchmarks),
            )
            for entry in findings.entries
            if any(score["pins"]["origin"] is None for score in entry.scores.values())
        ],
    )


def _within(lines: Sequence[str], most: int) -> list[str]:
    return [*lines[: most - 1], *filter(None, [" ".join(lines[most - 1 :])])]


def _headline(findings: Findings) -> str:
    if findings.table and findings.table["baseline"]:
        return study.headline(findings.table)
    entries, where = findings.entries, ", ".join(findings.benchmarks)
    if len(pairs := [pair for own in findings.pairs.values() for pair in own]) == 1 and len(entries) == 2:
        return f"{next(iter(findings.pairs))}: {comparison.verdict_sentence(pairs[0], findings.margin or 0)}"
    return f"{entries[0].name if len(entries) == 1 else plural(len(entries), 'profile')} on {where}"


def _table(findings: Findings) -> list[Row]:
    """With its header. A column that is unknown throughout is left out."""
    entries, benchmarks = findings.entries, findings.benchmarks
    rows = [
        [
            entry.name,
            _verdict(findings, entry),
            *(_score(entry.scores.get(each)) for each in benchmarks),
            text.size(entry.weights_bytes),
            text.figure(entry.decode_tps),
            comparison.money(entry.money),
        ]
        for entry in entries
    ]
    for label, key in (("doing nothing", "do_nothing"), ("best script with no skill", "best_script")):
        floors = [_floor([entry.scores[each] for entry in entries if each in entry.scores], key) for each in benchmarks]
        rows += [[label, "-", *floors, *"---"]] if set(floors) != {text.UNKNOWN} else []
    header = ["profile", "verdict", *benchmarks, "weights", "decode tok/s", "money per correct task"]
    scores = range(2, 2 + len(benchmarks))
    shown = [at for at in range(len(header)) if at in scores or any(row[at] != text.UNKNOWN for row in rows)]
    return [[row[at] for at in shown] for row in (header, ["---"] * len(header), *rows)]


def _score(summary: Json | None) -> str:
    if summary is None:
        return "not run"
    score = headline_of(summary)
    if score["pass_rate"] is None:
        return "no score"
    low, high = score["pass_rate_min"], score["pass_rate_max"]
    still_open = f"; open: {text.interval((low, high))}" if low != high else ""
    rate = f"{'≤' * summary['upper_bound']}{score['pass_rate']:.0%}"
    return f"{rate}, {score['passed']} of {score['scored']} ({text.interval(score['interval'])}){still_open}"


def _floor(summaries: Sequence[Json], key: str) -> str:
    """A range, where the profiles played different tasks. Doing nothing is scored by episode, and so not with twins."""
    alike = [each for each in summaries if key != "do_nothing" or headline_of(each) is each]
    rates = sorted(rate for each in alike if (rate := (each[key] or {}).get("pass_rate")) is not None)
    return " to ".join(dict.fromkeys(f"{rate:.0%}" for rate in rates[:1] + rates[-1:])) or text.UNKNOWN


def _verdict(findings: Findings, entry: Entry) -> str:
    if (table := findings.table) and table["baseline"]:
        if entry is findings.entries[0]:
            return "baseline"
        found = table["against_baseline"][findings.entries.index(entry) - 1]
        verdict = str(found["verdict"]).replace("_", " ")
        if found["difference"] is None:
            return verdict
        low, high = map(text.points, found["interval"])
        return (
            f"{verdict}: {text.points(found['difference'])} points ({low} to {high}), {plural(found['pairs'], 'pair')}"
        )
    parts = []
    for benchmark, pairs in findings.pairs.items():
        if relations := _relations(entry.name, pairs):
            parts.append(f"{benchmark}: {relations}" if len(findings.benchmarks) > 1 else relations)
    is_compared = any(entry.name in (pair["a"], pair["b"]) for pairs in findings.pairs.values() for pair in pairs)
    return ". ".join(parts) or ("undecided" if is_compared else text.UNKNOWN)


def _relations(name: str, pairs: Sequence[Json]) -> str:
    others: dict[str, list[str]] = {}
    for pair in pairs:
        both = [pair["a"], pair["b"]]
        if name in both and pair["verdict"] != "undecided":
            place = both.index(name)
            others.setdefault(_RELATIONS.get(pair["verdict"], ["equivalent to"] * 2)[place], []).append(both[1 - place])
    return "; ".join(f"{relation} {', '.join(names)}" for relation, names in others.items())


def _legend(findings: Findings) -> Iterator[str]:
    scores = [score for entry in findings.entries for score in entry.scores.values()]
    for is_tau2, what in ((True, "tau2's simulated conversations"), (False, "rig's checks on tool calls")):
        domains = [each["pins"]["benchmark"] for each in scores]
        if names := dict.fromkeys(each["domain"] for each in domains if (each["suite"] == "tau2") == is_tau2):
            yield f"Scored by {what}: {', '.join(names)}."
    yield "Each score is a pass rate, with its 95% interval in brackets."
    if any(headline_of(each) is not each for each in scores):
        yield "A trap and its clean twin count as one task, passed if both are right."
    if any((score := headline_of(each))["pass_rate_min"] != score["pass_rate_max"] for each in scores):
        yield "Open episodes have no result yet: the range is from all of them failing to all passing."
    if any(each["upper_bound"] for each in scores):
        yield "≤ marks an upper bound."
    if findings.table and findings.table["baseline"]:
        yield (
            "A verdict has the difference from the baseline, over pairs of episodes with the same task and seed. The"
            f" margin is {findings.table['margin'] * 100:g} points."
        )
    elif findings.pairs and findings.margin:
        yield (
            f"Verdicts hold for these tasks. Equivalent is within {findings.margin * 100:g} points, and two profiles"
            " without a verdict are undecided."
        )
    priced: dict[str, list[str]] = {}
    for entry in findings.entries:
        if entry.price and entry.money is not None:
            priced.setdefault(_price(entry.price), []).append(entry.name)
    if said := [f"{price} for {', '.join(names)}" for price, names in priced.items()]:
        yield f"Money is in the author's currency: {'; '.join(said)}."


def _price(price: Json) -> str:
    tokens = ", ".join(f"{price[key]:g} {name}" for key, name in _PRICED.items() if price[key] is not None)
    parts = [f"a million tokens at {tokens}"] if tokens else []
    return " and ".join(parts + ([] if price["kwh"] is None else [f"a kWh of the GPUs at {price['kwh']:g}"]))


def _verdict_lines(findings: Findings) -> Iterator[str]:
    results = findings.table["against_baseline"] if findings.table else ()
    remarks = {
        each["profile"]: [remark.removeprefix(f"{each['profile']}: ")]
        for each in results
        if (remark := study.remark(each))
    }
    yield from (f"{', '.join(names)}: {line}" for line, names in alike(remarks))
    for benchmark, pairs in findings.pairs.items():
        if len(pairs) == 1:
            facts = "; ".join(f"{label} {fact}".strip() for label, fact in comparison.pair_facts(pairs[0]))
            yield f"On {benchmark}, {pairs[0]['a']} against {pairs[0]['b']}: {facts}."
