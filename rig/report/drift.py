"""The result of `rig drift`, in words and tables."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from rig.analysis.drift import are_apart
from rig.report import text
from rig.report.measurement import Page, Section
from rig.schema.record import Json
from rig.schema.units import plural

FLOOR = "noise floor"
CALL_CHARACTERS, BEFORE_THE_CHANGE = 240, 120
LEAST_LISTED = 0.9
_FIGURES = ("KL", "95% interval", "99th pct", "same top token", "tokens")


def page(document: Json) -> Page:
    baseline, profiles = document["baseline"], document["profiles"]
    rows = [row for row in (document["floor"] | {"profile": FLOOR}, *profiles) if row["tokens"]]
    parts = [
        (part.replace("_", " "), row["profile"], *_figures(row["parts"][part]))
        for part in document["floor"]["parts"]
        for row in rows
        if row["parts"][part]["tokens"]
    ]
    bands = sorted(((band, row) for row in rows for band in row["depths"]), key=lambda each: each[0]["from"])
    depths = [(_depth(band), row["profile"], *_figures(band)) for band, row in bands]
    overall = [(row["profile"], *_figures(row), _calls(row), text.duration(row["cost"]["seconds"])) for row in rows]
    sections = [
        Section("", ("profile", *_FIGURES, "calls changed", "time"), overall),
        Section("By part of the reply", ("part", "profile", *_FIGURES), parts, left=2),
        Section("By depth in the context", ("depth", "profile", *_FIGURES), depths, left=2),
        *(Section(f"Worst calls of {row['profile']}", (), list(_worst_calls(row))) for row in profiles),
    ]
    sample = f"{plural(baseline['turns'], 'turn')} of {plural(baseline['conversations'], 'conversation')}"
    return Page(
        f"Drift from {baseline['profile']}, in nats a token, on {sample}",
        sections,
        list(_notes(document)),
        (document["next"], "scores the profiles that are worth testing") if document["next"] else None,
    )


def _kl(value: float | None) -> str:
    return text.UNKNOWN if value is None else f"{value:.{6 if value < 1e-3 else 4}f}"


def _figures(found: Json) -> tuple[str, ...]:
    interval = " to ".join(map(_kl, found["interval"])) if found["interval"] else text.UNKNOWN
    return (
        _kl(found["kl"]),
        interval,
        _kl(found["kl_p99"]),
        text.percent(found["top1_agreement"]),
        f"{found['tokens']:,}",
    )


def _calls(row: Json) -> str:
    return f"{round(row['calls_changed'] * row['calls'])} of {row['calls']}" if row["calls"] else text.UNKNOWN


def _depth(band: Json) -> str:
    low, high = band["from"] // 1024, band["to"] and band["to"] // 1024
    return f"under {high}k" if not low else f"{low}k to {high}k" if high else f"over {low}k"


def _worst_calls(row: Json) -> Iterator[tuple[str, str]]:
    for call in row["worst_calls"]:
        versions = [call["baseline"], call["profile"]]
        differing = (place for place, (one, other) in enumerate(zip(*versions, strict=False)) if one != other)
        skipped = max(0, next(differing, min(map(len, versions))) - BEFORE_THE_CHANGE)
        yield call["conversation"], f"turn {call['turn'] + 1}, {call['kl']:.2f} nats over the call"
        for label, version in zip(("  baseline", "  changed to"), versions, strict=True):
            yield label, "…" * bool(skipped) + text.shortened(version[skipped:], CALL_CHARACTERS)


def _notes(document: Json) -> Iterator[str]:
    baseline, profiles = document["baseline"], document["profiles"]
    measured = [row for row in profiles if row["tokens"]]
    yield "Drift is not a score. It finds damage, and cannot show that a profile is no worse: only a run can."
    yield "The noise floor is the baseline against itself, batched differently."
    if at_floor := [row for row in measured if row["at_floor"]]:
        yield f"Not told apart from the floor: {_names(at_floor)}."
    for one, other in pairwise(row for row in measured if not row["at_floor"]):
        if not are_apart(one, other):
            yield f"The order of {one['profile']} and {other['profile']} is not clear. More --tokens may settle it."
    if early := [row for row in measured if row["stopped_early"]]:
        yield f"Stopped early, as the order was clear: {_names(early)}. --all-tokens measures the rest."
    if measured and not any(row["calls"] for row in measured):
        yield "The baseline made no tool call on these turns, so nothing is known of calls."
    if measured and (listed := measured[0]["listed_probability"]) < LEAST_LISTED:
        yield f"The baseline's likeliest tokens hold only {listed:.0%} of its probability, so much of KL is estimated."
    if baseline["rejected_turns"]:
        yield f"The baseline's server rejected {plural(baseline['rejected_turns'], 'turn')}. rig.log says why."
    for row in profiles:
        yield from _profile_notes(row)
    if not profiles and document["state"] == "complete":
        yield "The baseline's pass is kept. Give the same command with --profile to measure others against it."


def _profile_notes(row: Json) -> Iterator[str]:
    name, others = row["profile"], row["turns_with_other_prompt"]
    if row["error"]:
        yield f"{name} failed: {text.shortened(row['error'], 300)}"
    elif not row["tokens"] and not row["turns_too_long"]:
        yield f"{name} has not been measured yet."
    if others:
        cause = "has another chat template" if row["same_template"] is False else "renders prompts differently"
        yield (
            f"{name} {cause}, which changes {others} of {plural(row['turns'], 'prompt')}. It was given the baseline's"
            " prompts, so its KL leaves that change out."
        )
    elif row["same_template"] is False and row["tokens"]:
        yield f"{name} has another chat template, which gives the same prompts on these turns."
    if row["turns_too_long"]:
        yield f"{name} has too small a context for {plural(row['turns_too_long'], 'turn')}, so compare it by depth."
    if row["not_worth_testing"]:
        yield f"{name} is not suggested for a run: {row['not_worth_testing']}."


def _names(rows: Sequence[Json]) -> str:
    return ", ".join(row["profile"] for row in rows)
