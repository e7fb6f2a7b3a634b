"""Everything that is said of one run. `--json` prints it, and the other views are drawn from it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict

from rig.analysis.caveats import caveats, marks
from rig.analysis.matches import episode_matches, run_matches
from rig.analysis.score import baseline, best_script, group_scores, ratio, score, unjudged_tasks, was_answered
from rig.analysis.usage import Telemetry, Usage
from rig.schema.chat import ROLES, Role
from rig.schema.episode import Episode
from rig.schema.hardware import Machine, Sample
from rig.schema.record import Json, digest
from rig.schema.run import Run
from rig.schema.totals import UsageTotals


def summarise(run: Run, samples: Iterable[Sample]) -> Json:
    episodes, telemetry = list(run.episodes.values()), Telemetry(samples)
    answered = was_answered(run)
    result = score(episodes, answered, run.manifest.catalogue)
    usages = [telemetry.usage([episode]) for episode in episodes]
    role_totals = {role: role_total(episodes, role) for role in ROLES}
    total = UsageTotals.sum(role_totals.values())
    facts = Counter[str]()
    for episode in episodes:
        facts.update(episode.grade.facts if episode.grade else {})
    timed = [episode.seconds for episode in episodes if episode.seconds is not None]
    unjudged = unjudged_tasks(run)
    return {
        "run": run.path,
        "profile": run.profile.name,
        "series": run.pins.series,
        "pins": run.pins.model_dump(mode="json"),
        "unverified": {role: lock.unverified() for role, lock in run.pins.locks().items()},
        "machine": run.manifest.machine and run.manifest.machine.model_dump(mode="json"),
        **asdict(result),
        "do_nothing": asdict(baseline(episodes if answered else (), run.tasks)),
        "best_script": best_script(episodes, run.tasks, run.manifest.catalogue),
        **run_matches(episodes),
        "left_out_tasks": list(run.left_out),
        "unjudged_tasks": unjudged,
        "upper_bound": unjudged > 0,
        "replaced_judge": _replaced_judge(run),
        "groups": {
            way: {name: asdict(each) for name, each in named.items()} for way, named in group_scores(run).items()
        },
        "facts": dict(facts),
        "seconds": sum(timed) if timed else None,
        "load_seconds": sum(start.load_seconds for start in run.starts) if run.starts else None,
        **{role: describe_totals(totals) for role, totals in role_totals.items()},
        "hardware": vars(telemetry.usage(episodes)),
        "by_hardware": _by_hardware(run, telemetry),
        "marks": marks(total, usages),
        "notes": list(caveats(run, result, total, usages)),
        "episodes": [_describe_episode(run, episode, usage) for episode, usage in zip(episodes, usages, strict=True)],
    }


def _replaced_judge(run: Run) -> str | None:
    """The one that the run was played with, and whose costs it has, if its verdicts are no longer in the score."""
    own, regrading = run.manifest.pins.judge, run.regrading
    return own.profile if own and regrading and (regrading.judge or not regrading.judged) else None


def _by_hardware(run: Run, telemetry: Telemetry) -> list[Json]:
    """The costs on each kind of machine, if there were several: on a cluster, or resumed on another box."""
    if len({digest(start.machine.kind()) for start in run.starts}) < 2:
        return []
    kinds: dict[str, tuple[Machine, list[Episode]]] = {}
    for episode in run.started():
        if machine := run.machine_of(episode):
            kinds.setdefault(digest(machine.kind()), (machine, []))[1].append(episode)
    return [
        {
            "machine": machine.model_dump(mode="json"),
            "nodes": sorted({episode.node for episode in own if episode.node}),
            "episodes": len(own),
            "agent": describe_totals(role_total(own, "agent")),
            "hardware": vars(telemetry.usage(own)),
        }
        for machine, own in kinds.values()
    ]


def speeds_compare(runs: Iterable[Run]) -> bool:
    """Whether all were played on one kind of machine, at one concurrency."""
    return len({digest([start.machine.kind(), run.pins.concurrency]) for run in runs for start in run.starts}) < 2


def role_total(episodes: Iterable[Episode], role: Role) -> UsageTotals:
    return UsageTotals.sum(episode.role_totals[role] for episode in episodes if role in episode.role_totals)


def describe_totals(totals: UsageTotals) -> Json:
    return {
        "calls": totals.calls,
        "seconds": totals.seconds or None,
        "prompt_tokens": totals.prompt.total,
        "cached_tokens": totals.cached.total,
        "completion_tokens": totals.completion.total,
        "reasoning_tokens": totals.reasoning.total,
        "reasoning_counted_by": "+".join(sorted(totals.reasoning_counted_by)) or None,
        "prefill_tps": totals.prefill.per_second,
        "decode_tps": totals.decode.per_second,
        "mean_first_token_seconds": ratio(totals.first_token.seconds, totals.first_token.tokens),
        "truncated": totals.truncated,
    }


def _describe_episode(run: Run, episode: Episode, usage: Usage) -> Json:
    return {
        "task": episode.task,
        "trial": episode.trial,
        "outcome": episode.outcome.value,
        "detail": episode.detail or None,
        "reward": episode.reward,
        "earlier_rewards": list(episode.earlier_rewards),
        "failed_checks": [check.model_dump() for check in episode.grade.checks if not check.passed]
        if episode.grade
        else [],
        **episode_matches(episode),
        "do_nothing_passes": run.tasks[episode.task].passes_idle,
        "twin_of": run.tasks[episode.task].twin_of,
        "drawn": episode.drawn or None,
        "turns": episode.turns,
        "seconds": episode.seconds,
        "limit": episode.limit and episode.limit.model_dump(),
        "restarts": len(episode.restarts),
        "node": episode.node,
        **{role: describe_totals(episode.totals(role)) for role in ROLES},
        "hardware": {**vars(usage), "energy_shared": run.pins.concurrency > 1},
    }
