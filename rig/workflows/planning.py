"""What `rig plan` measures: nothing if earlier runs will do, and otherwise a short probe."""

import logging
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rig.analysis.budget import Basis, Part
from rig.analysis.limits import has_work
from rig.profiles.locks import changes, read_lock
from rig.runner.active_run import ActiveRun, Display
from rig.runner.folders import new_folder
from rig.runner.history import earlier_runs
from rig.runner.order import choose_fitting, choose_tasks, unfit
from rig.runner.spec import RunSpec, with_typed
from rig.runner.study import opened
from rig.runner.study_spec import DECIDING_TRIALS, StudySpec
from rig.runner.worker import LocalWorker, make_pins
from rig.schema.episode import Episode, Key, Task
from rig.schema.errors import BadInput, RigError
from rig.schema.hardware import Machine
from rig.schema.profile import RunOptions, is_greedy
from rig.schema.record import Json
from rig.schema.run import Member, Run
from rig.servers.pool import ServerPool
from rig.store.folder import RunFolder
from rig.suites.base import Suite
from rig.system.places import cache
from rig.system.tasks import together
from rig.workflows.forecasts import PROBE_EPISODES, basis_of, from_history, from_other_profile

log = logging.getLogger(__name__)
PROBE_SECONDS = 600  # after which a probe starts no further episode
_CHANGE_AN_EPISODE = ("concurrency", "max_steps", "task_timeout", "user", "judge", "retrieval", "split", "pad_tools")


def _from_locks(spec: RunSpec, suite: Suite, box: Machine) -> Basis | None:
    """History of the series that the lock files promise, found without loading a model."""
    profiles = spec.profiles
    locks = {role: lock for role, profile in profiles.items() if (lock := read_lock(profile))}
    if len(locks) < len(profiles) or any(
        changes(locks[role], {"settings": each.settings()}) for role, each in profiles.items()
    ):
        return None
    pins = make_pins(locks, suite, spec.options)
    earlier = earlier_runs(
        lambda each: each.played(pins, profiles) and bool(each.machine and box.includes(each.machine))
    )
    latest = earlier[-1].manifest if earlier else None
    return from_history(latest, latest.machine) if latest and latest.machine else None


async def plan_study(
    study: StudySpec, begun: Mapping[Member, Run], display: Display, wait: bool
) -> tuple[list[Part], dict[Member, list[Task]]]:
    """What is left to play after the runs that have `begun`, and the task of each episode in the whole plan."""
    parts, planned, needed = [], {}, study.stored(begun).needed(study.task_timeout)
    for name in study.rules.profiles:
        specs = {member: spec for member, spec in study.specs.items() if member.profile == name}
        to_come, done, bases = {}, {}, dict[Member, Basis]()
        for member, spec in specs.items():
            run = begun.get(member)
            async with spec.open_suite(cache("logs") / "worker.log") as suite:
                peers = [each for other, each in begun.items() if other.benchmark == member.benchmark]
                episodes = await _episodes(spec, suite, run, peers, study.rules.until_decided)
                basis = _from_locks(spec, suite, ServerPool().machine(spec.agent))
            played = [key for key, each in run.episodes.items() if not has_work(each, spec.task_timeout)] if run else []
            done[member], planned[member] = [run.tasks[task] for task, _ in played if run], [*episodes.values()]
            for key in played:
                episodes.pop(key, None)
            to_come[member] = list(episodes.values()) if member in needed else []
            if basis := basis or (basis_of([run], run.path, run.manifest.machine) if run else None):
                bases[member] = basis if to_come[member] else replace(basis, load_seconds=None)
        unknown = {member: spec for member, spec in specs.items() if to_come[member] and member not in bases}
        bases |= await _measure(unknown, display, wait, study.is_sequential)
        for member in filter(bases.__contains__, specs):
            options, greedy = specs[member].options, is_greedy(specs[member].profiles)
            how = options.concurrency, greedy, options.benchmark, options.stage
            parts.append(Part(name, bases[member], to_come[member], done[member], *how))
    return parts, planned


async def _episodes(
    spec: RunSpec, suite: Suite, run: Run | None, peers: Sequence[Run], until_decided: bool
) -> dict[Key, Task]:
    """Those that the options ask for, and those that the benchmark's runs were given since."""
    chosen, _ = await choose_fitting(suite, spec.options, spec.room(run))
    tasks = {name: task for peer in peers for name, task in peer.tasks.items()} | {task.id: task for task in chosen}
    left_out = unfit(list(tasks.values()), spec.room(run))
    trials = max([spec.trials(suite), *(peer.trials for peer in peers)])
    most = 1 if until_decided and spec.repeats else spec.most_trials or trials
    return {(name, trial): tasks[name] for trial in range(min(trials, most)) for name in tasks if name not in left_out}


async def _measure(
    specs: Mapping[Member, RunSpec], display: Display, wait: bool, is_sequential: bool
) -> dict[Member, Basis]:
    """One profile on its benchmarks, which share one load. It plays in the order of the run that is to follow."""
    probes = {
        member: ActiveRun(
            spec, RunFolder(new_folder([member.profile], [member.benchmark], None, "probe")), display, True
        )
        for member, spec in specs.items()
    }
    if not (runs := list(probes.values())):
        return {}
    try:
        async with (
            opened(runs[0].folder.path, runs, wait, is_sequential),
            LocalWorker([run.context for run in runs]).open(wait) as worker,
        ):
            return {member: await _probe(probe, worker) for member, probe in probes.items()}
    finally:
        for probe in runs:
            if probe.stored and not probe.stored.started():
                shutil.rmtree(probe.folder.path)


async def _probe(probe: ActiveRun, worker: LocalWorker) -> Basis:
    async def play(episode: Episode) -> None:
        probe.learn(worker, episode, await worker.run(probe.context, episode, *probe.limit(worker, episode)))

    probe.admit(worker, await worker.load(probe.context), None)
    run, began = probe.stored, time.monotonic()
    assert run
    machine = run.starts[-1].machine
    if basis := from_history(run.manifest, machine) or from_other_profile(run):
        return basis
    log.info(
        "Nothing to go by yet, so playing a probe. %s",
        "The run that follows takes its episodes over."
        if run.manifest.has_verified_weights
        else "rig cannot verify an attached server's weights, so the run that follows plays these tasks again.",
    )
    for count in range(probe.concurrency, PROBE_EPISODES + probe.concurrency, probe.concurrency):
        probe.extend(probe.tasks[:count], 1)
        await together(play(each) for each in list(run.episodes.values()) if not each.outcome.is_scored)
        if time.monotonic() - began > PROBE_SECONDS:
            break
    if basis := basis_of([run], f"a probe in {run.path}", machine):
        return basis
    raise RigError(f"No episode of the probe was played to its end. See why with: rig show {run.path}")


def plan_from(runs: Sequence[Run], typed: Json, until_decided: bool) -> list[Part]:
    """With no profile or server. As for a run, the plan is the whole benchmark unless the options say less."""
    options = with_typed(RunOptions(trials=DECIDING_TRIALS if until_decided else 1), typed)
    named = options.domain or (options.suite and Path(options.suite).stem)
    if len(domains := {run.pins.benchmark.domain for run in runs} | ({named} if named else set())) > 1:
        raise BadInput(
            f"A run cannot forecast another benchmark, and these are of {' and '.join(sorted(domains))}."
            " Plan each separately."
        )
    parts = []
    for run in runs:
        ran = run.manifest.options
        if changed := [
            key for key in typed if key in _CHANGE_AN_EPISODE and getattr(options, key) != getattr(ran, key)
        ]:
            flag = changed[0].replace("_", "-")
            raise BadInput(f"{run.path} was not measured with that --{flag}. Leave it out, or plan with --profile.")
        source = (
            f"{run.path}, whose {len(run.manifest.catalogue)} tasks are all that it can plan"
            if run.manifest.is_imported
            else run.path
        )
        if not (basis := basis_of([run], source, run.manifest.machine)):
            raise BadInput(f"{run.path} has no timed episode that was played to its end. Name another run.")
        chosen = choose_tasks(
            run.manifest.catalogue, options.model_copy(update={"domain": run.pins.benchmark.domain}), run.left_out
        )
        # A run that named no number of trials played its suite's.
        is_default = ran.suite and not (ran.trials or typed.get("trials") or until_decided)
        parts.append(
            Part(
                run.profile.name,
                basis,
                chosen * (run.trials if is_default else options.trials or 1),
                (),
                run.pins.concurrency,
                is_greedy(run.manifest.profiles),
            )
        )
    return parts
