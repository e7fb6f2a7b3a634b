"""The result of `rig drift`, from its folder, with the run that should follow it."""

import math
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from rig.analysis.drift import are_apart, compared_by_profile, is_at_floor, summary
from rig.schema.drift import Answer, BaselineDone, Cost, Failed, Forced
from rig.schema.hardware import Sample
from rig.schema.measurement import Loaded, Measurement
from rig.schema.profile import Profile
from rig.schema.record import Json
from rig.workflows.drift.progress import pass_seconds
from rig.workflows.traffic import benchmark_options

FAR_KL = 0.25  # a rule of thumb


def document(stored: Measurement, samples: list[Sample]) -> Json:
    baseline, loads, answers = stored.manifest.options["baseline"], stored.loads, stored.results(Answer)
    compared = compared_by_profile(answers, stored.results(Forced))
    floor, failures = summary(compared.get(None, ())), {each.profile: each.reason for each in stored.results(Failed)}
    named = [profile.name for command in stored.commands[-1:] for profile in command.profiles[1:]]
    rows = []
    for name in dict.fromkeys([*filter(None, compared), *named]):
        own, found = compared.get(name, ()), summary(compared.get(name, ()))
        facts = {
            "at_floor": is_at_floor(found, floor),
            "stopped_early": stored.is_complete and not failures.get(name) and 0 < len(own) < len(answers),
            "weights_bytes": loads[name].weights_bytes if name in loads else None,
            "same_template": _same_template(loads.get(name), loads.get(baseline)),
            "error": failures.get(name),
        }
        rows.append({"profile": name, **found, **facts})
    rows.sort(key=lambda row: math.inf if row["kl"] is None else row["kl"])
    for row in rows:
        row["not_worth_testing"] = _why_not(row, rows, loads, baseline)
    done = stored.results(BaselineDone)
    return {
        "baseline": {
            "profile": baseline,
            "turns": len(answers),
            "conversations": len({answer.conversation for answer in answers}),
            "tokens": sum(len(answer.tops) for answer in answers),
            "rejected_turns": done[-1].rejected_turns if done else None,
            "cost": sum((answer.cost for answer in answers), Cost()).model_dump(),
        },
        "seconds_per_profile": pass_seconds(answers) if done else None,
        "floor": floor,
        "profiles": rows,
        "next": _run_commands(
            stored, [row["profile"] for row in rows if row["tokens"] and not row["not_worth_testing"]]
        ),
    }


def _same_template(one: Loaded | None, other: Loaded | None) -> bool | None:
    hashes = [each and each.lock.effective.template for each in (one, other)]
    return hashes[0] == hashes[1] if all(hashes) else None


def _why_not(row: Json, rows: Sequence[Json], loads: Mapping[str, Loaded], baseline: str) -> str | None:
    """`rows` are in order of KL."""
    if not row["tokens"] or not {row["profile"], baseline} <= loads.keys():
        return None
    own, theirs = loads[row["profile"]], loads[baseline]
    if own.lock.weights and own.lock.identity() == theirs.lock.identity():
        return "it is a copy of the baseline"
    is_same_server = own.profile.url == theirs.profile.url and own.lock.effective == theirs.lock.effective
    if own.profile.is_attached and is_same_server and row["at_floor"]:
        return "its server seems to have still held the baseline's model"
    if row["interval"] and row["interval"][0] > FAR_KL:
        return f"its KL is over {FAR_KL}, which usually means damage"
    for other in rows[: rows.index(row)]:
        is_smaller = (other["weights_bytes"] or math.inf) < 0.99 * (row["weights_bytes"] or 0)
        # A quantized KV cache saves memory that the weights' size does not show.
        if (
            is_smaller
            and are_apart(row, other)
            and loads[other["profile"]].profile.kv_type == loads[row["profile"]].profile.kv_type
        ):
            return f"{other['profile']} is both smaller and closer"
    return None


def _run_commands(stored: Measurement, worth: Sequence[str]) -> str | None:
    """One command has one --like and one set of varied keys, so profiles that were added later may need another."""
    if not stored.commands:
        return None
    baseline, groups = stored.commands[-1].profiles[0], dict[tuple[str | None, ...], list[Profile]]()
    for profile in (stored.loads[name].profile for name in worth if name in stored.loads):
        if not baseline.varied or profile.varied.keys() == baseline.varied.keys():  # or no command could name both
            groups.setdefault((profile.like, *profile.varied), []).append(profile)
    return "; ".join(_run_command(stored, baseline, profiles) for profiles in groups.values()) or None


def _run_command(stored: Measurement, baseline: Profile, profiles: list[Profile]) -> str:
    profiles = [baseline] * bool(baseline.varied) + profiles
    command = ["rig", "run", "--baseline", baseline.name if baseline.varied else _source(baseline)]
    command += [word for source in dict.fromkeys(map(_source, profiles)) for word in ("--profile", source)]
    for key in profiles[0].varied:
        command += ["--vary", f"{key}={','.join(dict.fromkeys(each.varied[key] for each in profiles))}"]
    command += next((["--like", each.like] for each in (*profiles, baseline) if each.like), [])
    if any(word.partition("=")[0] == "--weights" for word in stored.commands[-1].command) and profiles[0].weights:
        command += ["--weights", profiles[0].weights]
    return shlex.join([*command, *benchmark_options(stored.manifest.source)])


def _source(profile: Profile) -> str:
    source = profile.source or profile.name
    return str(Path(source).relative_to(Path.cwd())) if Path(source).is_relative_to(Path.cwd()) else source
