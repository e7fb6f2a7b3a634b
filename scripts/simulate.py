"""Simulates the paired test and the intervals, on tasks as difficult as the recorded ones. It is seeded."""

from collections import defaultdict
from functools import cache
from statistics import fmean

import numpy as np
import pandas as pd
from scipy.special import betaln
from sklearn.linear_model import LogisticRegression

from rig.analysis.intervals import pass_interval
from rig.analysis.pairing import Pairing, lead_interval
from rig.analysis.pooling import Side
from rig.analysis.sequential import ALPHA, MARGIN, verdicts
from rig.schema.episode import Episode, Outcome
from rig.schema.run import Run
from tests.support import recordings
from tests.support.runs import manifest


def airline_rewards():
    return [row for row in recordings.table("expected.tsv") if row["file"].startswith("airline")]


@cache
def difficulties():
    """Each airline task's chance for a model of middling strength, from a Rasch fit to the seven recorded runs.

    Each run and each task gets a term, with a wide prior (3 logits), so that tasks which all pass or fail stay finite.
    """
    rows = airline_rewards()
    design = pd.get_dummies(pd.DataFrame(rows)[["file", "task_id"]])
    fit = LogisticRegression(C=9, max_iter=1000).fit(design, [row["v1.0.1"] == "1.0" for row in rows])
    terms = dict(zip(design.columns, fit.coef_[0], strict=True))
    strength = fit.intercept_[0] + np.median([term for name, term in terms.items() if name.startswith("file")])
    return 1 / (1 + np.exp(-strength - np.array([term for name, term in terms.items() if name.startswith("task")])))


def pooled_difficulties():
    """Each task's plain pass rate over those runs. It takes the gaps between models for chance, so it is noisier."""
    rewards = defaultdict(list)
    for row in airline_rewards():
        rewards[row["task_id"]].append(float(row["v1.0.1"]))
    return np.array([np.clip(np.mean(each), 0.001, 0.999) for each in rewards.values()])


def shifted(rates, gap):
    """The same tasks for a model that is better by `gap` overall: every task's odds are scaled alike."""
    odds = rates / (1 - rates) * np.exp(np.linspace(-8, 8, 3201))[:, None]
    candidates = odds / (1 + odds)
    return candidates[np.abs(candidates.mean(axis=1) - rates.mean() - gap).argmin()]


def play(a, b, trials, nights, random):
    """Running counts of wins, losses and ties, with the tasks in a random order on each night."""
    order = np.tile(random.random((nights, len(a))).argsort(axis=1), trials)
    leads = (random.random(order.shape) < a[order]).astype(int) - (random.random(order.shape) < b[order])
    return [(leads == lead).cumsum(axis=1) for lead in (1, -1, 0)]


def false_verdicts(a, b, trials, nights=4000):
    """Looking after every pair, and not even stopping at `equivalent`."""
    found = verdicts(*play(a, b, trials, nights, np.random.default_rng(1)))
    return float(np.isin(found, ["better", "worse"]).any(axis=1).mean())


def exact_false_verdicts(alpha, pairs=3000):
    """Between equal profiles, each pair that differs is a fair coin. This follows every sequence of so many."""
    undecided, wrong = np.ones(1), 0.0
    for count in range(1, pairs + 1):
        undecided, wins = np.convolve(undecided, [0.5, 0.5]), np.arange(count + 1)
        decided = verdicts(wins, count - wins, 0, margin=0, alpha=alpha) != "undecided"
        wrong, undecided[decided] = wrong + undecided[decided].sum(), 0
    return float(wrong)


def false_verdicts_with_greedy_duplicates(nights=1000):
    """Through the pairing itself: four trials that repeat the first, looked at every ten pairs."""
    random, rates, wrong = np.random.default_rng(2), difficulties(), 0
    for _ in range(nights):
        passes, order = random.random((2, len(rates))) < rates, random.permutation(len(rates))
        runs = [Run(name, manifest(name)) for name in "ab"]
        for count, (trial, task) in enumerate(((trial, task) for trial in range(4) for task in order), 1):
            for run, passed in zip(runs, passes[:, task], strict=True):
                outcome = Outcome.PASSED if passed else Outcome.FAILED
                run.episodes[str(task), trial] = Episode(str(task), trial, outcome, transcript="the same")
            if count % 10 == 0 and Pairing(*(Side(run.path, [run]) for run in runs)).verdict(MARGIN, ALPHA) in (
                "better",
                "worse",
            ):
                wrong += 1
                break
    return wrong / nights


def false_verdicts_with_like_wording(temperatures, rates, comparisons=1000):
    """Through the pairing: 20 trials of 10 tasks, looked at after each trial. Both servers sample, whatever is asked.

    Passes are worded alike, and so are B's failures. Only A's failures differ from each other.
    """
    random, false = np.random.default_rng(5), {"worse", "better" if rates[0] == rates[1] else "equivalent"}

    def looks():
        runs = [Run(name, manifest(name, temperature=each)) for name, each in zip("ab", temperatures, strict=True)]
        for trial in range(20):
            for run, rate in zip(runs, rates, strict=True):
                for task, passed in enumerate(random.random(10) < rate):
                    outcome = Outcome.PASSED if passed else Outcome.FAILED
                    said = outcome.value if passed or run.path == "b" else str(trial)
                    run.episodes[str(task), trial] = Episode(str(task), trial, outcome, transcript=said)
            yield Pairing(*(Side(run.path, [run]) for run in runs)).verdict(MARGIN, ALPHA)

    return fmean(not false.isdisjoint(looks()) for _ in range(comparisons))


def equal_profiles(nights=4000):
    rates, halves = difficulties(), np.arange(len(difficulties())) % 2 == 0
    crossed = [np.empty_like(rates), np.empty_like(rates)]
    for own, sign in zip(crossed, (1, -1), strict=True):
        own[halves], own[~halves] = shifted(rates[halves], sign * 0.2), shifted(rates[~halves], -sign * 0.2)
    return {
        "200 pairs": false_verdicts(rates, rates, 4, nights),
        "2,000 pairs": false_verdicts(rates, rates, 40, nights // 2),
        "40 points apart on each task, equal overall": false_verdicts(*crossed, 40, nights // 2),
        "greedy duplicates": false_verdicts_with_greedy_duplicates(nights // 8),
    }


# The largest share of A's passes that time out, that of its failures that break, and how often it repeats a night.
FAULTS = {
    "no fault": (0, 0, 0),
    "timeouts": (0.4, 0, 0),
    "broken pairs": (0, 0.6, 0),
    "repeated nights": (0, 0, 3),
    "all three": (0.4, 0.6, 2),
}


def faulty_comparison(rates, faults, random, naive, twins):
    """Yields the pairing after every 20 of 200 pairs. Faults strike by result, which is what misleads most.

    A's first trial may be played again on other nights, in place of later trials. `naive` is the control: it takes a
    timeout for a failure, drops what broke, and takes a repeated night for a new one.
    """
    timeouts, broken = np.array(faults[:2]) * random.random(2) ** 2
    repeats, tasks = faults[2], len(rates[0])
    passes = random.random((1 if twins else 2, 4, tasks)) < rates[:, None]
    struck = random.random((4, tasks))
    b = Run("b", manifest("b", temperature=1))
    nights = [Run(f"a{n}", manifest("a", temperature=1, seed=300 + n * naive)) for n in range(repeats + 1)]
    order = random.permutation(tasks).tolist()
    for count, (step, task) in enumerate(((step, task) for step in range(4) for task in order), 1):
        night, trial = nights[min(step, repeats)], max(0, step - repeats)
        ours, theirs = (
            Outcome.PASSED if passed else Outcome.FAILED for passed in (passes[0, trial, task], passes[1, step, task])
        )
        if ours is Outcome.PASSED and struck[step, task] < timeouts:
            ours = Outcome.FAILED if naive else Outcome.TIMEOUT
        elif ours is Outcome.FAILED and struck[step, task] < broken:
            ours, theirs = (Outcome.NOT_RUN,) * 2 if naive else (Outcome.SIMULATOR_ERROR, theirs)
        for run, number, outcome in ((night, trial, ours), (b, step, theirs)):
            run.episodes[str(task), number] = Episode(str(task), number, outcome, transcript=str(number))
        if count % 20 == 0:
            yield Pairing(Side("a", nights), Side("b", [b]))


def false_verdicts_with_faults(faults, gap, comparisons=1000, naive=False):
    """Through rig's pairing, with A behind by `gap`. A comparison counts if its verdict is false at any look.

    With a gap, the two share their luck, like near quants on one seed. Few pairs then differ, which is when a false
    `equivalent` is likeliest.
    """
    rates = np.array([shifted(difficulties(), sign * gap / 2) for sign in (-1, 1)])
    false = {"better", "equivalent" if gap >= MARGIN else "worse"}
    random = np.random.default_rng(4)
    return fmean(
        any(
            pairing.verdict(MARGIN, ALPHA) in false
            for pairing in faulty_comparison(rates, faults, random, naive, gap > 0)
        )
        for _ in range(comparisons)
    )


def uniform_mixture(wins, losses, _):
    """The usual simple test, for comparison."""
    differs = betaln(wins + 1, losses + 1) + (wins + losses) * np.log(2) >= np.log(1 / ALPHA)
    return np.where(differs, np.where(wins > losses, "better", "worse"), "undecided")


def power(gap, trials, rates=None, test=verdicts, nights=20_000):
    """Stopping at the first verdict, as --until-decided does."""
    rates = difficulties() if rates is None else rates
    found = test(*play(shifted(rates, gap / 2), shifted(rates, -gap / 2), trials, nights, np.random.default_rng(3)))
    decided = found != "undecided"
    stop = np.where(decided.any(axis=1), decided.argmax(axis=1), found.shape[1] - 1)
    return {"found": float((found[np.arange(nights), stop] == "better").mean()), "mean_pairs": float(stop.mean() + 1)}


def coverage(tasks, nights=1000):
    """The worst over weak, middling and strong models, and one or four trials. Tasks are drawn afresh each night."""
    random, scores, leads = np.random.default_rng(tasks), [], []
    for level in (-0.4, 0, 0.3):
        a, b = shifted(difficulties(), level), shifted(difficulties(), level - 0.1)
        for trials in (1, 4):
            drawn = random.integers(len(a), size=(nights, tasks))
            ours, theirs = random.binomial(trials, a[drawn]), random.binomial(trials, b[drawn])
            bounds = np.array([pass_interval((passes, trials) for passes in night) for night in ours.tolist()])
            scores.append(((bounds[:, 0] <= a.mean()) & (a.mean() <= bounds[:, 1])).mean())
            bounds = np.array([lead_interval(night) for night in ((ours - theirs) / trials).tolist()])
            leads.append(((bounds[:, 0] <= (a - b).mean()) & ((a - b).mean() <= bounds[:, 1])).mean())
    return {"score": float(min(scores)), "difference": float(min(leads))}


if __name__ == "__main__":
    print("false verdicts, exactly", exact_false_verdicts(ALPHA))
    print("false verdicts", equal_profiles())
    for name, faults in FAULTS.items():
        for gap in (0, MARGIN):
            ours, naive = (false_verdicts_with_faults(faults, gap, naive=naive) for naive in (False, True))
            print(f"false verdicts with {name}, {gap:.0%} apart: {ours:.1%}, and {naive:.1%} for the naive control")
    for temperatures in ((0.7, 0.7), (0, 0.7), (0.7, 0), (0, 0)):
        equal, ahead = (false_verdicts_with_like_wording(temperatures, rates) for rates in ((0.7, 0.7), (0.77, 0.565)))
        print(f"false verdicts with like wording at {temperatures}: {equal:.1%} if equal, {ahead:.1%} with A ahead")
    for name, rates in (("fitted", difficulties()), ("pooled", pooled_difficulties())):
        print(f"{name} difficulties: {(2 * rates * (1 - rates)).mean():.0%} of pairs differ by chance")
        for test in (verdicts, uniform_mixture):
            print(f"  15 points in at most 200 sampled pairs, {test.__name__}", power(0.15, 4, rates, test))
    for gap in (0.15, 0.25, 0.30, 0.35):
        print(f"{gap:.0%} in 50 greedy pairs", power(gap, 1))
    for tasks in (5, 10, 20, 50, 114):
        print(f"coverage with {tasks} tasks", coverage(tasks))
