"""When a comparison has its answer, and which profiles are still worth their time."""

import logging
from collections.abc import Sequence
from itertools import combinations

from rig.analysis.limits import has_work
from rig.analysis.pairing import Pairing
from rig.analysis.pooling import Side
from rig.analysis.sequential import family_alpha
from rig.schema.run import Run

log = logging.getLogger(__name__)
REPEATS_IN_A_ROW = 5


def undecided(runs: Sequence[Run], margin: float, entered: int, task_timeout: float | None) -> Sequence[Run]:
    """The profiles that more episodes could still tell something about."""
    beaten, unsettled = set(), [{run.path} for run in runs if len(runs) < entered]  # a rival has no run yet
    for a, b in combinations(runs, 2):
        pairing = Pairing(Side(a.profile.name, [a]), Side(b.profile.name, [b]))
        verdict = pairing.verdict(margin, family_alpha(entered))
        if verdict != "undecided":
            log.debug("Decided: %s against %s is %s", pairing.a.name, pairing.b.name, verdict)
            beaten |= {"better": {b.path}, "worse": {a.path}}.get(verdict, set())
        elif _has_run_out(pairing, task_timeout):
            log.debug("%s against %s: further trials only repeat the first", pairing.a.name, pairing.b.name)
        else:
            unsettled.append({a.path, b.path})
    return [run for run in runs if any(run.path in pair and not pair & beaten for pair in unsettled)]


def _has_run_out(pairing: Pairing, task_timeout: float | None) -> bool:
    if any(has_work(episode, task_timeout) for pair in pairing.open for episode in (pair.a, pair.b)):
        return False
    tasks = list(pairing.a.runs[0].tasks)
    latest = sorted(pairing.pairs, key=lambda pair: (pair.a.trial, tasks.index(pair.task)))[
        -min(REPEATS_IN_A_ROW, len(tasks)) :
    ]
    mostly_repeats = (pairing.a.repeats or pairing.b.repeats) and pairing.new_share <= 0.5
    return mostly_repeats and bool(latest) and all(pair.is_repeat for pair in latest)
