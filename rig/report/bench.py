"""The result of `rig bench` in words."""

from collections.abc import Iterator

from rig.report import text
from rig.report.measurement import Page, Section
from rig.schema.record import Json
from rig.schema.units import plural

UNEQUAL_REPLIES = 1.25


def page(document: Json) -> Page:
    rows = document["profiles"]
    header = ("profile", "result", "episode", "Wh", "speed-up", "interval", "at once", "cached", "replies changed")
    depths = [
        (row["profile"], *(text.count(band[key]) for key in ("up_to_tokens", "turns")), *_speeds(band))
        for row in rows
        for band in row["by_depth"]
        if row["stage"] == rows[0]["stage"]
    ]
    failures = [(row["profile"], text.shortened(row["error"], 300)) for row in rows if row["error"]]
    sections = [
        Section("", header, [_cells(row, row is rows[0]) for row in rows], left=2),
        Section("Tokens a second, by depth", ("profile", "prompt up to", "turns", "prefill", "decode"), depths),
        Section("Failed", (), failures),
    ]
    command = document["next"] and (document["next"], "runs the fastest settings")
    return Page(_headline(document), sections, list(_notes(document)), command)


def _speeds(band: Json) -> tuple[str, str]:
    return text.figure(band["prefill_tps"]), text.figure(band["decode_tps"])


def _times(value: float | None) -> str:
    return text.UNKNOWN if value is None else f"{value:.2f}"


def _interval(row: Json) -> str:
    return (
        " to ".join(map(text.figure if row["interval"][1] > 99 else _times, row["interval"]))
        if row["interval"]
        else "-"
    )


def _cells(row: Json, is_first: bool) -> text.Row:
    unjudged = {None: "not tried", "screen": "tried once", "measure": "one round" if row["rounds"] else "no timings"}
    greedy = row["greedy_replies"]
    return (
        row["profile"],
        "reference" if is_first else row["verdict"] or unjudged[row["stage"]],
        text.duration(row["seconds_per_episode"]),
        text.figure(row["energy_wh"]),
        _times(row["speedup"]),
        _interval(row),
        text.count(row["concurrency"]),
        text.percent(row["cached_share"]),
        f"{greedy['changed']} of {greedy['compared']}" if greedy else text.UNKNOWN,
    )


def _headline(document: Json) -> str:
    first, *others = document["profiles"]
    name = first["profile"]
    if first["seconds_per_episode"] is None:
        return "No turn could be timed." if first["stage"] else "Nothing has been timed yet."
    if faster := [row for row in others if row["verdict"] == "faster"]:
        best = max(faster, key=lambda row: row["speedup"])
        return f"{best['profile']} is {_times(best['speedup'])} times as fast as {name} ({_interval(best)})."
    typical = f"A typical episode takes {text.duration(first['seconds_per_episode'])} on {name}."
    return f"{typical} Nothing is shown to be faster." if others else typical


def _notes(document: Json) -> Iterator[str]:
    rows, search = document["profiles"], document["search"]
    first = rows[0]
    if first["reply_tokens"]:
        yield (
            f"A typical episode has {plural(round(document['turns_per_episode']), 'turn')} in this traffic."
            f" Every row is charged for the reply lengths of {first['profile']}."
        )
    if first["replies_cut"]:
        yield (
            f"{first['replies_cut']} of its {first['turns']} replies were cut at --reply-tokens. They count as long as"
            " the recorded ones, if those were longer. Raise it if real replies are longer still."
        )
    if any(row["verdict"] == "noise" for row in rows):
        yield "noise: the interval includes 1, so no difference is shown. More --rounds narrow it."
    if any(row["stage"] == "screen" for row in rows[1:]):
        yield "tried once: a rough figure, which only served to choose what to measure."
    if search and search["chosen"] and any(not row["stage"] and not row["error"] for row in rows):
        yield "not tried: there was no time for it. --fresh with a longer --for tries all."
    if search and len(rows) == 1:
        yield "There were no settings to try on this server. Start others, and give a --profile for each."
    for row in rows:
        yield from _row_notes(row, first)
    if disturbed := [row["profile"] for row in rows if row["disturbed"]]:
        yield f"The box was shared or throttled while these were timed: {', '.join(disturbed)}."
    if search and search["written"]:
        greedy = next(row["greedy_replies"] for row in rows if row["profile"] == search["chosen"])
        if greedy is None:
            effect = "Whether it changes greedy replies is unknown."
        elif greedy["changed"]:
            effect = f"It changes greedy replies: {greedy['changed']} of {greedy['compared']} differed."
        else:
            effect = f"It changed none of {greedy['compared']} greedy replies."
        yield f"Wrote {search['written']}. {effect}"


def _row_notes(row: Json, first: Json) -> Iterator[str]:
    name, own, usual = row["profile"], row["reply_tokens"], first["reply_tokens"]
    if row["turns_left_out"]:
        yield f"{name}: left out {plural(row['turns_left_out'], 'turn')} that overflowed or had to be sent again."
    if row["turns"] and row["speedup"] is None and not row["error"] and (row is first or first["speedup"]):
        yield f"{name}: its server gave no token counts or decoding times to compare by."
    if own and usual and row["stage"] == first["stage"] and max(own / usual, usual / own) > UNEQUAL_REPLIES:
        yield f"{name}: its own replies had {own:.0f} tokens on average, against {usual:.0f}. A run would feel that."
