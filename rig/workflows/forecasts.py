"""What a forecast rests on: this series' history, a like profile's tokens, or a run's own episodes."""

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
from rig.runner.history import earlier_runs, played_on
from rig.schema.hardware import Machine, Speeds
from rig.schema.profile import is_greedy
from rig.schema.run import Manifest, Run
from rig.schema.units import plural
from rig.store.folder import RunFolder

PROBE_EPISODES = 5  # enough to go by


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


class LiveForecast:
    """The forecast of a run in progress, which its own episodes sharpen."""

    def __init__(self, run: Run) -> None:
        self.run, machine = run, run.starts[-1].machine
        self._earlier = from_history(run.manifest, machine, besides=Path(run.path)) or from_other_profile(run)

    def part(self) -> Part | None:
        run, basis = self.run, self._earlier
        if own := timings(run.episodes.values(), run.tasks):
            if basis and not basis.other_model:
                basis = replace(basis, seen=[*basis.seen, *own])
            elif basis is None or len(own) >= PROBE_EPISODES:
                basis = Basis(f"{plural(len(own), 'episode')} of this run", own)
        if basis is None:
            return None
        episodes = run.episodes.values()
        to_come = [run.tasks[each.task] for each in episodes if has_work(each, None)]
        done = [run.tasks[each.task] for each in episodes if not has_work(each, None)]
        return Part(
            run.profile.name,
            replace(basis, load_seconds=0),
            to_come,
            done,
            run.pins.concurrency,
            is_greedy(run.manifest.profiles),
            run.manifest.options.benchmark,
            run.manifest.options.stage,
        )
