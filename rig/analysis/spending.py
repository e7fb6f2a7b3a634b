"""What profiles spent over several benchmarks, on the episodes that all of them have scored."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict

from rig.analysis.costs import costs, money_notes, share_of_energy
from rig.analysis.score import score, was_answered
from rig.analysis.twins import headline_of
from rig.analysis.usage import Usage
from rig.schema.episode import Episode, Key
from rig.schema.profile import Price
from rig.schema.record import Json
from rig.schema.run import Run
from rig.schema.units import plural

Shared = set[tuple[str, Key]]  # each episode with its benchmark


def spending(
    rows: Sequence[tuple[str, Mapping[str, Run]]], summaries: Mapping[str, Json], timed: bool
) -> tuple[list[Json], list[str]]:
    """Each profile's costs, and notes. `rows` have its runs by benchmark, and `summaries` are by each run's path.

    Over all its own episodes, a profile would look cheap that was spared the long tasks, or repeated the short ones.
    """
    scored = [own for _, runs in rows if (own := _scored(runs))]
    shared = set.intersection(*scored) if scored else set()
    spent = [_costs(runs, shared, summaries, timed) for _, runs in rows]
    notes = list(money_notes([(name, own) for (name, _), own in zip(rows, spent, strict=True) if own["outcomes"]]))
    if any(own != shared for own in scored) and any(own["price"] for own in spent):
        covered = f"Money covers only the {plural(len(shared), 'episode')} that every profile scored."
        notes.append(covered if shared else "Money is not given, as no episode was scored for every profile.")
    return spent, notes


def _scored(runs: Mapping[str, Run]) -> Shared:
    answered = {name: run for name, run in runs.items() if was_answered(run)}
    return {(name, each.key) for name, run in answered.items() for each in run.started() if each.outcome.is_scored}


def _costs(runs: Mapping[str, Run], shared: Shared, summaries: Mapping[str, Json], timed: bool) -> Json:
    episodes, usages, passed, price = list[Episode](), [], 0, Price()
    for name, run in runs.items():
        price, summary = run.profile.price, summaries[run.path]
        own = [each for each in run.started() if (name, each.key) in shared]
        if own and was_answered(run):
            used = {(each["task"], each["trial"]): each["hardware"]["energy_wh"] for each in summary["episodes"]}
            episodes += own
            usages.append(Usage(energy_wh=share_of_energy(own, used, summary["hardware"]["energy_wh"])))
            passed += headline_of(asdict(score(own, catalogue=run.manifest.catalogue)))["passed"]
    return costs(episodes, passed, usages, timed, price) | {"outcomes": Counter(each.outcome for each in episodes)}
