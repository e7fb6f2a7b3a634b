"""What would give a comparison's open episodes a result."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from math import ceil

from rig.analysis.limits import Allowance, has_work
from rig.analysis.pairing import Pairing
from rig.schema.episode import Episode, Outcome
from rig.schema.record import Json
from rig.schema.run import Run
from rig.schema.units import parse_duration

SLOWDOWN = 1.25  # a conversation slows as it grows


def would_resume(run: Run, episode: Episode) -> bool:
    """Whether a plain `rig resume` plays it. That keeps the last --task-timeout."""
    given = run.starts[-1].task_timeout if run.starts else None
    return has_work(episode, parse_duration(given) if given else None)


def open_episodes(pairing: Pairing, as_one_folder: bool) -> Iterator[Json]:
    """By profile, outcome and remedy. `command` is null where no command can close them."""
    found = []
    for place, side in enumerate((pairing.a, pairing.b)):
        own = {id((pair.a, pair.b)[place]) for pair in pairing.open if pair.open_sides[place]}
        folder = side.folder if as_one_folder and pairing.a.folder == pairing.b.folder else None
        found += [(side.name, folder or run.path, run, each) for run, each in side.played if id(each) in own]
    minutes: dict[str, int] = defaultdict(int)
    for _, target, run, episode in found:
        if episode.outcome is Outcome.TIMEOUT and not would_resume(run, episode):
            minutes[target] = max(minutes[target], _minutes_to_close(episode, pairing.allowance))
    groups = Counter(
        (name, episode.outcome.value, *_remedy(run, episode, target, minutes[target]))
        for name, target, run, episode in found
    )
    for (name, outcome, command, advice), count in groups.items():
        yield {"profile": name, "outcome": outcome, "episodes": count, "command": command, "advice": advice}


def _minutes_to_close(episode: Episode, allowance: Allowance) -> int:
    """Enough to use the whole allowance at its pace so far."""
    share = max(allowance.share_used(episode), 1 / allowance.calls)
    return max(1, ceil(episode.charged_seconds * max(2, SLOWDOWN / share) / 60))


def _remedy(run: Run, episode: Episode, target: str, minutes: int) -> tuple[str | None, str | None]:
    if not run.manifest.is_imported and (episode.outcome is Outcome.TIMEOUT or would_resume(run, episode)):
        return f"rig resume {shlex.quote(target)}" + (f" --task-timeout {minutes}m" if minutes else ""), None
    if episode.is_gradable and run.regrading:  # the same re-scoring would end the same way
        return None, f"re-score {shlex.quote(run.path)} with another --tau2, such as a checkout, or another --judge"
    if episode.is_gradable:
        return f"rig rescore {shlex.quote(run.path)}", None
    if run.manifest.is_imported:
        return None, "play those tasks again in tau2, and import the results"
    if episode.outcome is Outcome.SIMULATOR_ERROR:
        return None, "run the comparison again with one reliable simulator for both sides (--user P)"
    return None, f"fix the cause that `rig show {shlex.quote(run.path)}` names, and run the comparison again"
