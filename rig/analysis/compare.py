"""Everything that is said of several runs together."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache
from itertools import combinations, zip_longest
from statistics import fmean

from rig.analysis.caveats import left_out_note
from rig.analysis.closing import open_episodes
from rig.analysis.costs import costs, mark_frontier, money, money_notes, share_of_energy
from rig.analysis.limits import Allowance
from rig.analysis.pairing import Pairing
from rig.analysis.pooling import Side, Trials
from rig.analysis.score import baseline, best_script, score, unjudged_tasks, was_answered
from rig.analysis.sequential import family_alpha, pairs_to_a_verdict
from rig.analysis.twins import TWINS_NOTE, headline_of
from rig.analysis.usage import Telemetry, Usage
from rig.schema.episode import Episode
from rig.schema.errors import BadInput
from rig.schema.profile import Price
from rig.schema.record import Json, describe_changes, digest, flattened
from rig.schema.run import Run
from rig.schema.units import plural

Conversations = Callable[[Run], Iterable[Episode]]
Calls = dict[int, list[str]]  # by the id() of an episode, since pooled runs share keys


def refuse_unlike(a: Side, b: Side) -> None:
    def basis(run: Run) -> Json:
        graded_by = run.pins.graded_by.model_copy(update={"split": None})  # which only chooses tasks
        return {"benchmark": graded_by.identity(), "judge": run.pins.judge and run.pins.judge.identity()}

    first, second = a.runs[0], b.runs[0]
    same_domain = first.pins.benchmark.domain == second.pins.benchmark.domain
    remedy = " `rig rescore` grades both with the same tasks and grader." if same_domain else ""
    if same_domain and basis(first)["judge"] != basis(second)["judge"]:
        remedy = " Give both one judge with `rig rescore RUN --judge P`, or `--judge none`."
    if changes := describe_changes(basis(first), basis(second)):
        raise BadInput(
            f"{a.name} and {b.name} were not graded alike, so their scores do not compare.{remedy}\n{changes}"
        )
    if unlike := [
        task for task, own in first.tasks.items() if own.definition != second.tasks.get(task, own).definition
    ]:
        raise BadInput(
            f"{a.name} and {b.name} have different versions of {plural(len(unlike), 'task')}, so their scores do not"
            f" compare.{remedy}"
        )


def compare(
    sides: Sequence[Side],
    telemetry: Mapping[str, Telemetry],
    conversations: Conversations,
    margin: float,
    unreadable: Mapping[str, str],
) -> Json:
    """`unreadable` has the runs that a series may have lost, each with the reason."""
    for other in sides[1:]:
        refuse_unlike(sides[0], other)
    pairings = [Pairing(a, b) for a, b in combinations(sides, 2)]
    alpha, allowance = family_alpha(len(sides)), Allowance.shared_by(each for side in sides for _, each in side.played)
    counted = [side.by_task(allowance.leaves_open) for side in sides]
    scored = [
        {task for task, trials in own.items() if any(each.outcome.is_scored for each in trials.values())}
        for side, own in zip(sides, counted, strict=True)
        if any(map(was_answered, side.runs))
    ]
    shared = set.intersection(*scored) if scored else set()
    timings_compare = _share_hardware(sides, pairings)
    priced = [side.runs[-1].profile.price for side in sides]  # a series has its latest
    profiles = [
        _describe_side(side, own, shared, telemetry, timings_compare, price)
        for side, own, price in zip(sides, counted, priced, strict=True)
    ]
    cost = mark_frontier(profiles, pairings, margin, alpha, _biller(sides, priced, telemetry))
    disturbed = [profile["name"] for profile in profiles if timings_compare and profile["disturbed"]]
    calls = _calls_of_flips(sides, pairings, conversations)
    losers = {{"better": each.b.name, "worse": each.a.name}.get(each.verdict(margin, alpha)) for each in pairings}
    comparisons = [_describe_pairing(pairing, margin, alpha, calls, losers) for pairing in pairings]
    left_out = {run: reason for side in sides for run, reason in side.left_out.items()} | {**unreadable}
    notes = [f"{run} is left out. {reason}" for run, reason in left_out.items()]
    if any(tasks != shared for tasks in scored):
        notes.append(f"The scores and costs cover only the {plural(len(shared), 'task')} that every run scored.")
    notes += [
        note
        for side, own in zip(sides, counted, strict=True)
        for note in _side_notes(side, sum(map(len, own.values())))
    ]
    notes += _notes(sides, pairings, timings_compare, any(each["needed"] for each in comparisons))
    notes += money_notes([(each["name"], each) for each in profiles if each["scored"]])
    notes += (
        [f"The box was shared or throttled while it played {', '.join(disturbed)}, which slowed it."]
        if disturbed
        else []
    )
    return {
        **comparisons[0],
        "margin": margin,
        "comparisons": comparisons,
        "profiles": profiles,
        "frontier_cost": cost,
        "timings_compare": timings_compare,
        "pins_that_differ": _pins_that_differ(sides),
        "left_out": [{"run": run, "reason": reason} for run, reason in left_out.items()],
        "notes": notes,
    }


def _biller(
    sides: Sequence[Side], prices: Sequence[Price], telemetry: Mapping[str, Telemetry]
) -> Callable[[Episode], float | None]:
    owners = {
        id(each): (run, each, price) for side, price in zip(sides, prices, strict=True) for run, each in side.played
    }

    @cache
    def bill(key: int) -> float | None:
        run, episode, price = owners[key]
        energy = None if price.kwh is None else telemetry[run.path].usage([episode]).energy_wh
        return money([episode], energy and energy / run.pins.concurrency, price)

    return lambda episode: bill(id(episode))


def _share_hardware(sides: Sequence[Side], pairings: Sequence[Pairing]) -> bool:
    """One kind of machine throughout, or, on a mixed cluster, the same kind for both halves of every pair."""
    kinds = {
        id(episode): (machine := run.machine_of(episode)) and digest([machine.kind(), run.pins.concurrency])
        for side in sides
        for run in side.runs
        for episode in run.started()
    }
    return all(kinds[id(pair.a)] == kinds[id(pair.b)] is not None for pairing in pairings for pair in pairing.whole)


def _describe_side(
    side: Side,
    counted: Mapping[str, Trials],
    shared: set[str],
    telemetry: Mapping[str, Telemetry],
    timed: bool,
    price: Price,
) -> Json:
    seeds = {id(each): seed for task in shared for seed, each in counted.get(task, {}).items()}
    played = [[each for each in run.started() if id(each) in seeds and each.outcome.is_scored] for run in side.runs]
    # Pooled runs repeat a trial's number, and a trap must meet the twin of its own draw.
    numbers = {seed: number for number, seed in enumerate(set(seeds.values()))}
    episodes = [replace(each, trial=numbers[seeds[id(each)]]) for own in played for each in own]
    catalogue = side.runs[0].manifest.catalogue
    result = asdict(score(episodes, any(map(was_answered, side.runs)), catalogue))
    usages = [_usage(run, own, telemetry[run.path]) for run, own in zip(side.runs, played, strict=True) if own]
    return {
        "name": side.name,
        "series": side.runs[0].pins.series,
        "runs": [run.path for run in side.runs],
        **result,
        "do_nothing": asdict(baseline(episodes, side.tasks)),
        "best_script": best_script(episodes, side.tasks, catalogue),
        **costs(episodes, headline_of(result)["passed"], usages, timed, price),
    }


def _usage(run: Run, episodes: Sequence[Episode], telemetry: Telemetry) -> Usage:
    """Without the energy of other episodes that ran at the same time."""
    usage, started = telemetry.usage(episodes), list(run.started())
    if run.pins.concurrency == 1 or len(episodes) == len(started):
        return usage
    used = {each.key: telemetry.usage([each]).energy_wh for each in started}
    return replace(usage, energy_wh=share_of_energy(episodes, used, telemetry.usage(started).energy_wh))


def _describe_pairing(pairing: Pairing, margin: float, alpha: float, calls: Calls, losers: set[str | None]) -> Json:
    tasks = {task: known for run in (*pairing.b.runs, *pairing.a.runs) for task, known in run.tasks.items()}
    beyond_idle = [
        task
        for task in pairing.tasks
        if False in (tasks[task].passes_idle, tasks[pairing.twins.get(task, task)].passes_idle)
    ]
    verdict, counts = pairing.verdict(margin, alpha), pairing.counts()
    difference = pairing.difference(pairing.tasks)
    low, high = difference.interval or (-1, 1)
    general = {"better": low > 0, "worse": high < 0, "equivalent": -margin < low and high < margin}
    more = pairs_to_a_verdict(pairing.extremes(), margin, alpha) if verdict == "undecided" and counts.pairs else None
    each_plays = (more or 0) * (2 if pairing.twins else 1)
    seconds = [pair.a.seconds + pair.b.seconds for pair in pairing.whole if pair.a.seconds and pair.b.seconds]
    return {
        "a": pairing.a.name,
        "b": pairing.b.name,
        "pairs": len(pairing.whole),
        "distinct_pairs": len(pairing.distinct),
        **asdict(counts),
        **asdict(difference),
        "verdict": verdict,
        "scope": None if verdict == "undecided" else "tasks like these" if general[verdict] else "these tasks",
        "broken_pairs": len(pairing.open),
        "survives_broken_pairs": len(pairing.possible_verdicts(margin, alpha)) == 1,
        # Resuming a comparison's folder plays nothing for a profile that has lost.
        "open": list(open_episodes(pairing, as_one_folder=losers.isdisjoint((pairing.a.name, pairing.b.name)))),
        "allowance": asdict(pairing.allowance),
        "needed": (
            more
            and {
                "pairs": more,
                "episodes": 2 * each_plays,
                "hours": each_plays * fmean(seconds) / 3600 if seconds else None,
            }
        ),
        "beyond_do_nothing": asdict(pairing.difference(beyond_idle)),
        "flips": list(_flips(pairing, calls)),
    }


def _first_flips(pairing: Pairing) -> dict[str, tuple[Episode, Episode]]:
    return {pair.task: (pair.a, pair.b) for pair in reversed(pairing.whole) if pair.lead()}


def _calls_of_flips(sides: Sequence[Side], pairings: Sequence[Pairing], conversations: Conversations) -> Calls:
    wanted = {id(episode) for pairing in pairings for both in _first_flips(pairing).values() for episode in both}
    calls: Calls = {}
    for side in sides:
        for run in side.runs:
            keys = {key for key, episode in run.episodes.items() if id(episode) in wanted}
            for episode in conversations(run) if keys else ():
                if episode.key in keys:
                    made = [call.canonical() for message in episode.conversation() for call in message.tool_calls]
                    calls[id(run.episodes[episode.key])] = made
    return calls


def _flips(pairing: Pairing, calls: Calls) -> Iterator[Json]:
    for a, b in reversed(_first_flips(pairing).values()):
        steps = enumerate(zip_longest(calls.get(id(a), ()), calls.get(id(b), ())), 1)
        number, (ours, theirs) = next(
            ((number, both) for number, both in steps if both[0] != both[1]), (None, (None, None))
        )
        yield {
            "task": a.task,
            "trial": a.trial,
            "a": a.outcome.value,
            "b": b.outcome.value,
            "call": number,
            "a_call": ours,
            "b_call": theirs,
        }


def _pins_that_differ(sides: Sequence[Side]) -> dict[str, list[object]]:
    identities = [side.runs[0].pins.identity() for side in sides]
    # In self-play throughout, the simulator's differences would only repeat the agent's.
    left_out = {"origin", "user"} if all(each.get("user") == each["agent"] for each in identities) else {"origin"}
    pins = [dict(flattened({key: each[key] for key in each.keys() - left_out})) for each in identities]
    rows = {key: [each.get(key) for each in pins] for key in sorted({key for each in pins for key in each})}
    return {key: values for key, values in rows.items() if any(value != values[0] for value in values)}


def _side_notes(side: Side, counted: int) -> Iterator[str]:
    if side.played and not any(map(was_answered, side.runs)):
        yield f"{side.name} has no score, as its server answered no call."
    if too_long := sorted({task for run in side.runs for task in run.left_out}):
        yield f"{side.name}: {left_out_note(too_long)}"
    if repeats := len(side.played) - counted:
        yield (
            f"{plural(repeats, 'episode')} of {side.name} had the task and seed of one in another run, and are left"
            " out. To add evidence, give each run its own --seed, or resume one with more --trials."
        )


def _notes(sides: Sequence[Side], pairings: Sequence[Pairing], timings_compare: bool, undecided: bool) -> Iterator[str]:
    pins = [side.runs[0].pins for side in sides]
    if len({digest(each.user and each.user.identity()) for each in pins}) > 1:
        how = (
            "Self-play changed the simulator along with the agent"
            if any(each.user == each.agent for each in pins)
            else "The simulators differ"
        )
        yield f"{how}, so a difference may be the simulator's. --user P holds one fixed."
    if len({digest(each.benchmark.identity()) for each in pins}) > 1 or any(
        side.runs[0].manifest.is_imported for side in sides
    ):
        yield "They are graded alike, but may have been played on other versions of the benchmark."
    judges = [judge for side in sides if (judge := side.runs[0].judge) and not judge.lock.weights]
    if len({(judge.name, judge.profile.url) for judge in judges}) > 1:
        yield "Their judges look alike, but are different servers whose weights rig could not verify."
    if not timings_compare:
        yield "Speeds, times and energy are withheld: the hardware or concurrency differs, or is unknown."
    if any(unjudged_tasks(run) for side in sides for run in side.runs):
        yield "The scores are upper bounds: some tasks had assertions that went unjudged."
    repeats = sum(len(each.whole) - len(each.distinct) for each in pairings)
    if repeats or (undecided and all(side.repeats for side in sides)):
        counted = f"Trials repeated earlier ones, so the test leaves out {plural(repeats, 'pair')}. " if repeats else ""
        yield counted + (
            "Trials at temperature 0 tend to repeat, so more add little: sampling (a temperature above 0)"
            " or another domain"
            " would."
            if any(side.repeats for side in sides)
            else "No reply changed with the seed: check that the servers honour it, or add another domain."
        )
    if any(pairing.twins for pairing in pairings):
        yield TWINS_NOTE
    unpaired = [
        f"{plural(count, 'episode')} of {side.name} that {other.name} has not run"
        for pairing in pairings
        for side, other, count in zip((pairing.a, pairing.b), (pairing.b, pairing.a), pairing.unpaired, strict=True)
        if count
    ]
    if unpaired:
        others = f", and likewise in {len(unpaired) - 2} more cases" if unpaired[3:] else ""
        yield f"The verdict leaves out {', and '.join(unpaired[: 2 if others else 3])}{others}."
    if len(pairings) > 1:
        yield f"The 5% chance of a false verdict is shared among all {len(pairings)} comparisons."
