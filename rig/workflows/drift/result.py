"""The result of `rig drift`, from its folder, with the run that should follow it."""

import math
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from rig.analysis.drift import are_apart, compared_by_profile, is_at_floor, summary
from rig.schema.drift import Answer, BaselineDone, Cost, Failed, Forced
from rig.schema.errors import RigError
from rig.schema.hardware import Sample
from rig.schema.measurement import Loaded, Measurement
from rig.schema.profile import Profile
from rig.schema.record import Json
from rig.store.folder import RunFolder
from rig.workflows.drift.progress import pass_seconds
from rig.workflows.traffic import BUILT_IN_SUITES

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
        "next": _run_command(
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
    lock = loads[row["profile"]].lock
    if lock.weights and lock.identity() == loads[baseline].lock.identity():
        return "it is a copy of the baseline"
    if row["interval"] and row["interval"][0] > FAR_KL:
        return f"its KL is over {FAR_KL}, which usually means damage"
    for other in rows[: rows.index(row)]:
        if are_apart(row, other) and (other["weights_bytes"] or math.inf) < 0.99 * (row["weights_bytes"] or 0):
            return f"{other['profile']} is both smaller and closer"
    return None


def _run_command(stored: Measurement, worth: Sequence[str]) -> str | None:
    """One command has one --like and one set of varied keys, so profiles that earlier commands named may not fit."""
    if not worth or not stored.commands:
        return None
    (baseline, *named), words = stored.commands[-1].profiles, stored.commands[-1].command
    profiles = [stored.loads[name].profile for name in worth if name in stored.loads]
    if len({(each.like, *each.varied) for each in profiles}) > 1 or baseline.varied:
        profiles = [each for each in named if each.name in worth]
    if not profiles:
        return None
    profiles = [baseline] * bool(baseline.varied) + profiles
    command = ["rig", "run", "--baseline", baseline.name if baseline.varied else _source(baseline)]
    command += [word for source in dict.fromkeys(map(_source, profiles)) for word in ("--profile", source)]
    for key in profiles[0].varied:
        command += ["--vary", f"{key}={','.join(dict.fromkeys(each.varied[key] for each in profiles))}"]
    command += next((["--like", each.like] for each in (*profiles, baseline) if each.like), [])
    if any(word.partition("=")[0] == "--weights" for word in words) and profiles[0].weights:
        command += ["--weights", profiles[0].weights]
    return shlex.join([*command, *_benchmarks(stored.manifest.source)])


def _source(profile: Profile) -> str:
    source = profile.source or profile.name
    return str(Path(source).relative_to(Path.cwd())) if Path(source).is_relative_to(Path.cwd()) else source


def _benchmarks(source: str | None) -> list[str]:
    with suppress(RigError, OSError):  # that run may have gone
        if source:
            options = RunFolder(Path(source)).manifest().options
            return ["--suite", options.suite] if options.suite else ["--domain", options.domain or ""]
    return [word for suite in BUILT_IN_SUITES for word in ("--suite", suite)]
