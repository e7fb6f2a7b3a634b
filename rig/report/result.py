"""One run's result, from its summary."""

from collections.abc import Iterator

from rig.analysis.twins import headline_of
from rig.report import text
from rig.report.progress import standing
from rig.report.text import Row
from rig.schema.record import Json
from rig.schema.units import plural

EPISODE_HEADER = ("task", "outcome", "trial", "turns", "time", "prefill tok/s", "decode tok/s", "reasoning", "Wh")
GROUP_HEADER = ("pass^1", "95% interval", "passed")
_MATCHED = {
    "read_actions": "reference calls made",
    "write_actions": "reference calls made",
    "database_match": "ended like the reference",
}


def title(summary: Json) -> str:
    benchmark = summary["pins"]["benchmark"]
    retrieval = f" with {benchmark['retrieval']} retrieval" if benchmark["retrieval"] else ""
    source = "" if benchmark["source"] == benchmark["domain"] else f" ({benchmark['source']})"
    split = f", split {benchmark['split']}" if benchmark["split"] else ""
    tools = f" with {benchmark['pad_tools']} tools" if benchmark["pad_tools"] else ""
    return f"{summary['profile']} on {benchmark['domain']}{split}{tools}{retrieval}{source}, series {summary['series']}"


def headline(summary: Json) -> str:
    """Where tasks have twins, it is the share that had both right."""
    score = headline_of(summary)
    return f"both right {_rate(score)}" if score is not summary and score["pass_rate"] is not None else _rate(summary)


def _rate(score: Json) -> str:
    if score["pass_rate"] is None:
        return "no score, as its server answered no call" if score["scored"] else "no episode is scored yet"
    bound = "at most " if score.get("upper_bound") else ""
    return (
        f"{bound}{text.percent(score['pass_rate'])}, {score['passed']} of {score['scored']} "
        f"(95% interval {text.interval(score['interval'])})"
    )


def score_facts(summary: Json) -> Iterator[tuple[str, str]]:
    for name, score in reversed((summary["twins"] or {}).items()):
        yield name.replace("_", " "), _rate(score)
    yield "pass^1", _rate(summary)
    if later := [f"pass^{k} {text.percent(rate)}" for k, rate in summary["pass_k"].items() if int(k) > 1]:
        yield "pass^k", ", ".join(later[:7])
    if (leading := headline_of(summary))["pass_rate_min"] != leading["pass_rate_max"]:
        low, high = text.percent(leading["pass_rate_min"]), text.percent(leading["pass_rate_max"])
        which = "" if leading is summary else "both right is "
        yield "open", f"{which}{low} if every open episode fails, {high} if every one passes"
    idle = summary["do_nothing"]
    if idle["pass_rate"] is not None:
        others = f"{text.percent(idle['other_pass_rate'])}, {idle['other_passed']} of {idle['other_episodes']}"
        rest = f"on the other tasks the agent scores {others}" if idle["other_episodes"] else "no other task was played"
        yield "doing nothing", f"scores {text.percent(idle['pass_rate'])} on these tasks; {rest}"
    if script := summary["best_script"]:
        yield "best script", f"scores {text.percent(script['pass_rate'])} with no skill ({script['name']})"
    for name, what in _MATCHED.items():
        if row := summary[name]:
            share = f"{text.percent(row['rate'])}, {row['matched']} of {row['total']} {what}"
            yield name.replace("_", " "), f"{share if row['total'] else 'none in the reference'} ({_coverage(row)})"
    yield "outcomes", ", ".join(f"{count} {outcome}" for outcome, count in summary["outcomes"].items())
    if summary["facts"]:
        yield "counts", ", ".join(f"{name}: {count}" for name, count in summary["facts"].items())


def _coverage(row: Json) -> str:
    left_out = {"ended without a grade": row["ungraded_episodes"], "did not record this": row["unrecorded_episodes"]}
    whole = plural(row["episodes"] + sum(left_out.values()), "episode")
    reasons = ", ".join(f"{count} {reason}" for reason, count in left_out.items() if count)
    return f"covers {row['episodes']} of {whole}" + (f": {reasons}" if reasons else "")


def _measured(*parts: tuple[str, str]) -> str:
    """Each phrase with its figure, leaving out those whose figure is unknown."""
    return ", ".join(phrase.format(figure) for phrase, figure in parts if figure != text.UNKNOWN) or "not measured"


def cost_facts(summary: Json) -> Iterator[tuple[str, str]]:
    pins, hardware = summary["pins"], summary["hardware"]
    for role, label in (("agent", "agent"), ("user", "simulator"), ("judge", "judge")):
        if (used := summary[role])["calls"]:
            replaced = role == "judge" and summary["replaced_judge"]
            name = f"{replaced}, left out of the score" if replaced else pins[role]["profile"]
            who = "" if role == "agent" else "self-play: " if name == pins["agent"]["profile"] else f"{name}: "
            yield (
                label,
                who
                + _measured(
                    ("decode {} tok/s", text.figure(used["decode_tps"])),
                    ("prefill {} tok/s", text.figure(used["prefill_tps"])),
                    ("{} calls", text.count(used["calls"])),
                    ("{} tokens", text.count(used["completion_tokens"])),
                    ("{} of them reasoning", text.count(used["reasoning_tokens"])),
                ),
            )
    for kind in summary["by_hardware"]:
        name = ", ".join(gpu["name"] for gpu in kind["machine"]["gpus"]) or kind["machine"]["cpu"]
        yield (
            "by hardware",
            f"{name}: "
            + _measured(
                ("{} episodes", text.count(kind["episodes"])),
                ("the agent decoding at {} tok/s", text.figure(kind["agent"]["decode_tps"])),
                ("{} Wh", text.figure(kind["hardware"]["energy_wh"])),
            ),
        )
    playing, loading = text.duration(summary["seconds"]), text.duration(summary["load_seconds"])
    yield "time", _measured(("{} in episodes", playing), ("{} loading and checking", loading))
    peaks = {"server": "peak_server_rss_bytes", "GPU": "peak_gpu_memory_bytes", "host": "peak_host_memory_bytes"}
    if known := [f"{name} {text.size(hardware[key])}" for name, key in peaks.items() if hardware[key] is not None]:
        yield "peak memory", ", ".join(known)
    if hardware["energy_wh"] is not None:
        yield (
            "GPU energy",
            (
                f"{text.figure(hardware['energy_wh'])} Wh, {text.figure(hardware['joules_per_token'])} J per token;"
                f" peaks of {text.figure(hardware['peak_power_w'])} W"
                f" and {text.figure(hardware['peak_temperature_c'])} °C"
            ),
        )
    if pins["agent"]["weights"] is None and not pins["origin"] and summary["unverified"]["agent"]:
        yield "unverified", ", ".join(summary["unverified"]["agent"])


def episode_rows(summary: Json) -> Iterator[Row]:
    for episode in summary["episodes"]:
        if episode["outcome"] != "not_run":
            agent, hardware = episode["agent"], episode["hardware"]
            marks = "".join(f" ({mark})" for mark in ("shared", "throttled") if hardware[mark])
            yield (
                episode["task"],
                episode["outcome"] + marks,
                str(episode["trial"]),
                str(episode["turns"]),
                text.duration(episode["seconds"]),
                text.figure(agent["prefill_tps"]),
                text.figure(agent["decode_tps"]),
                text.count(agent["reasoning_tokens"]),
                text.figure(hardware["energy_wh"]),
            )


def group_header(way: str, groups: Json) -> Row:
    has_twins = any(score["twins"] for score in groups.values())
    return (way, "both right", *GROUP_HEADER[1:], "traps", "twins") if has_twins else (way, *GROUP_HEADER)


def group_rows(groups: Json) -> Iterator[Row]:
    has_twins = any(score["twins"] for score in groups.values())
    for name, whole in groups.items():
        score, halves = headline_of(whole), whole["twins"]
        yield (
            name,
            text.percent(score["pass_rate"]),
            text.interval(score["interval"]),
            f"{score['passed']} of {score['scored']}",
            *(text.percent(halves and halves[half]["pass_rate"]) for half in ("traps", "twins") if has_twins),
        )


def result_lines(summary: Json) -> list[str]:
    """The verdict comes last, where a terminal leaves it in view."""
    rows = list(episode_rows(summary))
    lines = [*text.table(EPISODE_HEADER, rows, left=2), ""] if rows else []
    for way, groups in summary["groups"].items():
        lines += [*text.table(group_header(way, groups), group_rows(groups)), ""]
    facts = [*score_facts(summary), *cost_facts(summary), ("run", summary["run"]), ("state", standing(summary))]
    notes = [f"- {note}" for note in summary["notes"]]
    return [*lines, title(summary), *text.labelled(facts), *([""] if notes else []), *notes]
