"""The answer to "how long will this take, and what will I learn?"."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray

from rig.analysis.forecast import Futures, Range, Timing, simulate
from rig.analysis.intervals import pass_interval
from rig.analysis.pairing import distinct_pairs
from rig.analysis.sequential import detectable_difference, family_alpha
from rig.schema.episode import Task
from rig.schema.record import Json

PLAY_PER_LOAD = 24  # a comparison aims at 4% of its time spent loading, so that 5% holds with a quick follower
NIGHT_SECONDS = 8 * 3600  # unless a deadline says otherwise


@dataclass(frozen=True)
class Basis:
    """The measurements that one profile's forecast rests on."""

    source: str
    seen: Sequence[Timing]
    other_model: bool = False
    load_seconds: float | None = None
    watts: float | None = None
    pass_rate: float | None = None


@dataclass(frozen=True)
class Part:
    """One profile's share of a plan."""

    profile: str
    basis: Basis
    to_come: Sequence[Task]
    done: Sequence[Task] = ()  # the tasks of the episodes that are already scored
    concurrency: int = 1
    greedy: bool = False
    benchmark: str = ""
    stage: int = 0  # earlier stages are played first


def budget(parts: Sequence[Part], seconds_allowed: float | None, boxes: int = 1) -> Json:
    """Profiles take turns, so each gets through the same share of a stage's episodes by the deadline."""
    futures = [_simulate(part, seed) for seed, part in enumerate(parts)]
    playing = [future.totals / part.concurrency for part, future in zip(parts, futures, strict=True)]
    loading = [
        _loading(part, play, len({each.profile for each in parts})) for part, play in zip(parts, playing, strict=True)
    ]
    own = [
        play / min(boxes, max(len(part.to_come), 1)) + load
        for part, play, load in zip(parts, playing, loading, strict=True)
    ]
    total = np.sum(own, axis=0)
    left, shares = (np.inf if seconds_allowed is None else seconds_allowed) + np.zeros_like(total), {}
    for stage in sorted({part.stage for part in parts}):
        places = [place for place, part in enumerate(parts) if part.stage == stage]
        needed, loads = sum(own[place] for place in places), sum(loading[place] for place in places)
        shares[stage] = np.clip((left - loads) / np.maximum(needed - loads, 1e-9), 0, 1)
        left -= needed
    fitting = [each.done_within(each.totals * shares[part.stage]) for part, each in zip(parts, futures, strict=True)]
    energy = [part.basis.watts and play * part.basis.watts / 3600 for part, play in zip(parts, playing, strict=True)]
    known_energy = [each for each in energy if isinstance(each, np.ndarray)]
    profiles = [
        {
            "profile": part.profile,
            "benchmark": part.benchmark or None,
            "source": part.basis.source,
            "episodes": len(part.to_come),
            "seconds": asdict(Range.of(seconds)),
            "load_seconds": part.basis.load_seconds,
            "energy_wh": asdict(Range.of(wh)) if isinstance(wh, np.ndarray) else None,
            "stuck_chance": future.stuck_chance,
            "episodes_by_deadline": None if seconds_allowed is None else asdict(Range.of(fit)),
            "interval_width": _interval_width(part, int(np.median(fit))),
        }
        for part, future, seconds, wh, fit in zip(parts, futures, own, energy, fitting, strict=True)
    ]
    return {
        "episodes": sum(len(part.to_come) for part in parts),
        "boxes": boxes,
        "seconds": asdict(Range.of(total)),
        "nights": asdict(Range.of(np.ceil(total / (seconds_allowed or NIGHT_SECONDS)))),
        "energy_wh": asdict(Range.of(np.sum(known_energy, axis=0))) if len(known_energy) == len(parts) else None,
        "source": "; ".join(dict.fromkeys(part.basis.source for part in parts)),
        "deadline_seconds": seconds_allowed,
        "episodes_by_deadline": None if seconds_allowed is None else asdict(Range.of(np.sum(fitting, axis=0))),
        "profiles": profiles,
        "detectable_difference": _detectable(parts, fitting)
        if len(parts) > 1 == len({part.benchmark for part in parts})
        else None,
    }


def _loading(part: Part, playing: NDArray[np.float64], profiles: int) -> float:
    """Profiles that take turns are each loaded at least twice, and then as often as their playing pays for."""
    once = part.basis.load_seconds or 0
    return once if profiles == 1 or not once else max(2 * once, float(np.median(playing)) / PLAY_PER_LOAD)


def _detectable(parts: Sequence[Part], fitting: Sequence[NDArray[np.float64]]) -> float | None:
    first, *others = (
        [*part.done, *part.to_come[: int(np.median(fit))]] for part, fit in zip(parts, fitting, strict=True)
    )
    distinct = min(distinct_pairs(first, other, any(part.greedy for part in parts)) for other in others)
    return detectable_difference(distinct, family_alpha(len(parts)))


def _simulate(part: Part, seed: int) -> Futures:
    return simulate(part.basis.seen, part.to_come, part.basis.other_model, seed)


def _interval_width(part: Part, episodes: int) -> float | None:
    """Taking each task's trials to agree, as greedy ones do. Sampled trials narrow it somewhat."""
    trials = Counter(task.twin_of or task.id for task in (*part.done, *part.to_come[:episodes]))
    # A rate from a few episodes is pulled towards one half, where the interval is widest.
    seen = len(part.basis.seen) if part.basis.pass_rate is not None else 0
    passing = round(len(trials) * ((part.basis.pass_rate or 0) * seen + 2) / (seen + 4))
    interval = pass_interval((count * (place < passing), count) for place, count in enumerate(trials.values()))
    return interval and interval[1] - interval[0]
