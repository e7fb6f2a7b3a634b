"""When a comparison has its answer, and which profiles are still worth their time."""

import logging
from collections.abc import Sequence
from itertools import combinations

from rig.analysis.pairing import Pairing, Side, is_broken
from rig.analysis.sequential import family_alpha
from rig.protocol.episode import Episode
from rig.protocol.run import Run
from rig.runner.schedule import has_work

log = logging.getLogger(__name__)
REPEATS_RUNNING = 5


def undecided(runs: Sequence[Run], margin: float, entered: int, task_timeout: float | None) -> Sequence[Run]:
    """The profiles that more episodes could still tell something about."""

    def is_open(episode: Episode) -> bool:
        return is_broken(episode) or has_work(episode, task_timeout)

    beaten, unsettled = set(), []
    for a, b in combinations(runs, 2):
        pairing = Pairing(Side(a.profile.name, [a]), Side(b.profile.name, [b]), is_open)
        verdict, survives = pairing.verdict(margin, family_alpha(entered))
        if survives and verdict != "undecided":
            log.debug("Decided: %s against %s is %s", pairing.a.name, pairing.b.name, verdict)
            beaten |= {"better": {b.path}, "worse": {a.path}}.get(verdict, set())
        elif _has_run_out(pairing):
            log.debug("%s against %s: further trials only repeat the first", pairing.a.name, pairing.b.name)
        else:
            unsettled.append({a.path, b.path})
    return [run for run in runs if any(run.path in pair and not pair & beaten for pair in unsettled)]


def _has_run_out(pairing: Pairing) -> bool:
    tasks = list(pairing.a.runs[0].tasks)
    latest = sorted(pairing.whole, key=lambda pair: (pair.a.trial, tasks.index(pair.a.task)))[
        -min(REPEATS_RUNNING, len(tasks)) :
    ]
    return bool(latest) and all(pair.is_repeat for pair in latest) and (pairing.a.is_greedy or pairing.b.is_greedy)
