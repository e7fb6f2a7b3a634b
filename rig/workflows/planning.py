"""What a forecast rests on: this series' history, else a like profile's tokens, else a probe."""

import logging
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median

from rig.analysis.budget import Basis, Part
from rig.analysis.forecast import timings
from rig.analysis.likeness import seen_thinking, talks_alike, thinks_alike
from rig.analysis.limits import has_work
from rig.analysis.score import score
from rig.analysis.usage import Telemetry
from rig.profiles.locks import changes, read_lock
from rig.runner.active_run import ActiveRun, Display
from rig.runner.folders import new_folder
from rig.runner.history import earlier_runs, played_on
from rig.runner.order import choose_tasks
from rig.runner.spec import DECIDING_TRIALS, RunSpec, with_typed
from rig.runner.study import opened
from rig.runner.worker import LocalWorker, make_pins
from rig.schema.episode import Episode
from rig.schema.errors import BadInput, RigError
from rig.schema.hardware import Machine, Speeds
from rig.schema.profile import RunOptions, is_greedy
from rig.schema.record import Json
from rig.schema.run import Manifest, Run
from rig.schema.units import plural
from rig.servers.pool import ServerPool
from rig.store.folder import RunFolder
from rig.suites.base import Suite
from rig.system.places import cache
from rig.system.tasks import together

log = logging.getLogger(__name__)
PROBE_EPISODES = 5
PROBE_SECONDS = 600  # after which a probe starts no further episode
_CHANGE_AN_EPISODE = ("concurrency", "max_steps", "task_timeout", "user", "judge", "retrieval")


def basis_of(
    runs: Sequence[Run], source: str, machine: Machine | None = None, speeds: Speeds | None = None
) -> Basis | None:
    """From the episodes that these runs played on this machine, or from their tokens at these speeds."""
    played = [(run, played_on(run, machine) if machine and not speeds else run.started()) for run in runs]
    seen = [timing for run, episodes in played for timing in timings(episodes, run.tasks, speeds)]
    if not seen:
        return None
    latest = next(run for run, episodes in reversed(played) if episodes)
    here = played_on(latest, machine) if machine else latest.started()
    loads = [start.load_seconds for run in runs for start in run.starts]
    return Basis(
        source=f"{plural(len(seen), 'episode')} of {source}",
        seen=seen,
        other_model=speeds is not None,
        load_seconds=median(loads) if loads else None,
        watts=Telemetry(RunFolder(Path(latest.path)).samples()).usage(here).mean_power_w,
        pass_rate=None if speeds else score([episode for _, episodes in played for episode in episodes]).pass_rate,
    )


def from_history(manifest: Manifest, machine: Machine, besides: Path | None = None) -> Basis | None:
    earlier = earlier_runs(manifest.shares_model_with, besides)
    return basis_of(earlier, f"series {manifest.pins.series} on this hardware", machine)


def from_other_profile(run: Run) -> Basis | None:
    """A like profile's token counts on the same tasks, at the speeds that this run's preflight measured."""
    start = run.starts[-1]
    if not start.preflight or not start.preflight.speeds.decode_tps:
        return None
    others = earlier_runs(lambda each: talks_alike(each, run.manifest), besides=Path(run.path))
    for other in reversed([each for each in others if thinks_alike(seen_thinking(each), seen_thinking(run))]):
        source = f"'{other.profile.name}', using their token counts at this profile's speed"
        if basis := basis_of([other], source, start.machine, start.preflight.speeds):
            return replace(basis, load_seconds=start.load_seconds)
    return None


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


async def plan_profile(spec: RunSpec, display: Display, wait: bool) -> Part:
    machine, options = ServerPool().machine(spec.agent), spec.options
    async with spec.open_suite(cache("logs") / "worker.log") as suite:
        to_come = choose_tasks(suite.catalogue, options) * (options.trials or suite.default_trials)
        basis = _from_locks(spec, suite, machine)
    if basis is None:
        basis = await _measure(ActiveRun(spec, RunFolder(new_folder([spec], None, "probe")), display, True), wait)
    return Part(spec.agent.name, basis, to_come, (), options.concurrency, is_greedy(spec.profiles))


async def _measure(probe: ActiveRun, wait: bool) -> Basis:
    async def play(episode: Episode) -> None:
        probe.learn(worker, episode, await worker.run(probe.context, episode, *probe.limit(worker, episode)))

    try:
        async with opened([probe], wait), LocalWorker([probe.context]).open(wait) as worker:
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
                probe.extend(probe.plan.tasks[:count], 1)
                await together(play(each) for each in list(run.episodes.values()) if not each.outcome.is_scored)
                if time.monotonic() - began > PROBE_SECONDS:
                    break
    finally:
        if probe.stored and not probe.stored.started():
            shutil.rmtree(probe.folder.path)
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
        chosen = choose_tasks(run.manifest.catalogue, options.model_copy(update={"domain": run.pins.benchmark.domain}))
        parts.append(
            Part(
                run.profile.name,
                basis,
                chosen * (options.trials or 1),
                (),
                run.pins.concurrency,
                is_greedy(run.manifest.profiles),
            )
        )
    return parts


class LiveForecast:
    """The forecast of a run in progress, which its own episodes sharpen."""

    def __init__(self, run: Run) -> None:
        self._run, machine = run, run.starts[-1].machine
        self._earlier = from_history(run.manifest, machine, besides=Path(run.path)) or from_other_profile(run)

    def part(self) -> Part | None:
        run, basis = self._run, self._earlier
        if own := timings(run.episodes.values(), run.tasks):
            if basis and not basis.other_model:
                basis = replace(basis, seen=[*basis.seen, *own])
            elif basis is None or len(own) >= PROBE_EPISODES:
                basis = Basis(f"{plural(len(own), 'episode')} of this run", own)
        if basis is None:
            return None
        episodes = run.episodes.values()
        to_come = [run.tasks[each.task] for each in episodes if has_work(each, None)]
        done = [each.task for each in episodes if not has_work(each, None)]
        return Part(
            run.profile.name,
            replace(basis, load_seconds=0),
            to_come,
            done,
            run.pins.concurrency,
            is_greedy(run.manifest.profiles),
        )
