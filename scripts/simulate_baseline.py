"""Simulates the verdicts against a baseline: how soon they come, and how often they are false. It is seeded."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit
from scipy.stats import beta

from rig.analysis.baseline import AgainstBaseline
from rig.analysis.noninferiority import BaselineTest, balanced_order, first_look, tally
from rig.analysis.sequential import MARGIN
from rig.schema.episode import Episode, Outcome, Task
from rig.schema.run import Run
from scripts.simulate import difficulties, shifted
from tests.support.runs import manifest


def tuning_difficulties(flips):
    """A symmetric beta distribution. The test's mixture was chosen on it."""
    shape = flips / (1 - 2 * flips)
    return beta.ppf((np.arange(200) + 0.5) / 200, shape, shape)


def recorded_difficulties(flips):
    """The fit to the recorded airline runs, with its logits scaled until this share of pairs differs by chance."""

    def scaled(factor):
        return expit(factor * logit(difficulties()))

    return scaled(brentq(lambda factor: (2 * scaled(factor) * (1 - scaled(factor))).mean() - flips, 0.1, 50))


def play(baseline, quant, quants, pairs, studies, random, shared_luck=False, sizes=None):
    """The counts of each quant in each study, after each pair. The quants of a study share the baseline's episodes.

    `sizes` divides the tasks into benchmarks. Each has a random order, which every trial repeats.
    """
    sizes = sizes or [len(baseline)]
    starts = np.cumsum([0, *sizes])
    shuffled = np.hstack(
        [start + random.random((studies, n)).argsort(axis=1) for start, n in zip(starts, sizes, strict=False)]
    )
    tested = balanced_order({number: (pairs, size) for number, size in enumerate(sizes)})[:pairs]
    order = shuffled[:, [starts[number] + place % sizes[number] for number, place in tested]]
    luck = random.random((1 + quants, studies, pairs))
    theirs = luck[0] < baseline[order]
    for own in luck[1:]:
        yield tally(((luck[0] if shared_luck else own) < quant[order]).astype(int) - theirs)


def pairs_to_clear(rates, quants, studies=4000):
    """The median over equal quants, looking after every pair. One that is first found `worse` is never cleared."""
    test, stops = BaselineTest(MARGIN, quants), []
    for counts in play(rates, rates, quants, 400, studies, np.random.default_rng(1)):
        cleared, lost = first_look(test.shows_no_worse(counts)), first_look(test.shows_worse(counts))
        stops.append(np.where(cleared < lost, cleared, np.inf))
    return float(np.median(stops))


def table(source, studies=4000):
    return {
        "one quant, 30% flips": pairs_to_clear(source(0.3), 1, studies),
        "each of four, 30% flips": pairs_to_clear(source(0.3), 4, studies // 2),
        "one quant, 10% flips": pairs_to_clear(source(0.1), 1, studies),
    }


def crossed(rates, gap, apart):
    """Two sides that are `gap` apart overall, of which each is ahead by `apart` more on half of the tasks."""
    halves, sides = np.arange(len(rates)) % 2, np.empty((2, len(rates)))
    for half, sign in ((0, 1), (1, -1)):
        for side, way in zip(sides, (1, -1), strict=True):
            side[halves == half] = shifted(rates[halves == half], way * (gap + sign * apart) / 2)
    return sides


def opposed(rates, gap, sizes, lead):
    """Two benchmarks, `gap` apart overall. The quant leads by `lead` on the first, and the second makes up for it."""
    leads = lead, -(gap * sum(sizes) + lead * sizes[0]) / sizes[1]
    parts = [np.resize(rates, size) for size in sizes]
    return [
        np.hstack([shifted(part, 0.5 - part.mean() + way * own / 2) for part, own in zip(parts, leads, strict=True)])
        for way in (-1, 1)
    ]


def false_verdicts(gap, quants, pairs=2000, studies=4000):
    """The share of studies in which any quant, behind by `gap`, could get a false verdict after any pair.

    No study stops at a true verdict, so this is an upper bound.
    """
    test, rates = BaselineTest(MARGIN, quants), recorded_difficulties(0.3)
    shows = test.shows_no_worse if gap else test.shows_worse
    certain = np.repeat([[1.0, 0, 1], [0, 1, 1]], [10 + round(50 * gap), 10, 30 - round(50 * gap)], axis=1)
    cases = {
        "30% flips": (crossed(rates, gap, 0), {}),
        "10% flips": (crossed(recorded_difficulties(0.1).clip(1e-3, 1 - 1e-3), gap, 0), {}),
        "tasks favour either side by 40 points": (crossed(rates, gap, 0.4), {}),
        "each task always ends alike": (certain, {}),
    }
    for sizes in ([50, 114], [5, 100]):
        cases[f"opposed benchmarks of {sizes} tasks"] = (
            opposed(rates, gap, sizes, 0.4 if gap else -0.4),
            {"sizes": sizes},
        )
    if gap:
        cases["the quant never wins a pair"] = crossed(rates, gap, 0), {"shared_luck": True}
    found, random = {}, np.random.default_rng(2)
    for name, (sides, how) in cases.items():
        is_false = [
            np.any([shows(counts).any(axis=-1) for counts in play(*sides, quants, pairs, 100, random, **how)], 0)
            for _ in range(studies // 100)
        ]
        found[name] = float(np.mean(is_false))
    return found


# Each benchmark's group and tasks, and which side it favours. The first of each group is played first.
BENCHMARKS = {"a": ("trace", 40, 1), "b": ("trace", 30, -1), "c": ("tau2", 30, 1), "d": ("tau2", 60, -1)}
GROUPS = {name: group for name, (group, _, _) in BENCHMARKS.items()}
TRIALS = 3


@dataclass(frozen=True)
class Scenario:
    gap: float  # by which every quant is behind in tau2. In the trace group, it is then ahead by as much
    quants: int = 1
    apart: float = 0  # what the first benchmark of a group adds to the lead, in the direction that misleads
    faults: float = 0  # the share of the results that would expose a false verdict which are left open

    def rates(self, name, random):
        group, tasks, sign = BENCHMARKS[name]
        first = next(count for own, count, _ in BENCHMARKS.values() if own == group)
        lead = self.gap * (1 if group == "trace" else -1) + sign * self.apart * first / tasks * (1 if self.gap else -1)
        rates = random.choice(difficulties(), tasks)
        return tuple(shifted(rates, 0.5 - rates.mean() + way * lead / 2) for way in (-1, 1))

    def outcome(self, passed, is_baseline, random):
        if random.random() < self.faults and (passed == is_baseline) == bool(self.gap):
            return Outcome.TIMEOUT if passed else Outcome.SIMULATOR_ERROR
        return Outcome.PASSED if passed else Outcome.FAILED


def study(scenario, random):
    """Plays as --until-decided does, in blocks of up to half a trial, and reads the verdicts at the end.

    It also gives each quant's verdict when it was stopped, and the control's. That tests a group's pairs in the order
    of play, and drops the open ones.
    """
    players = [None, *(f"q{number}" for number in range(scenario.quants))]
    rates = {name: scenario.rates(name, random) for name in BENCHMARKS}
    tasks = {name: {str(n): Task(id=str(n)) for n in range(count)} for name, (_, count, _) in BENCHMARKS.items()}
    described = manifest(temperature=1)
    others = {who: {name: Run(f"{who}/{name}", described, tasks[name], TRIALS) for name in GROUPS} for who in players}
    runs, baseline = dict(others), others.pop(None)
    done, leads, stopped = dict.fromkeys(BENCHMARKS, 0), defaultdict(list), {}
    while True:
        needed = AgainstBaseline(baseline, others, GROUPS, MARGIN).still_needed()
        if resting := others.keys() - stopped.keys() - {who for who, _ in needed}:
            found = AgainstBaseline(baseline, others, GROUPS, MARGIN).results()
            stopped |= {each["profile"]: each["verdict"] for each in found if each["profile"] in resting}
        due = [name for name in GROUPS if (None, name) in needed and done[name] < TRIALS * len(tasks[name])]
        if not due:
            break
        name = min(due, key=lambda each: (GROUPS[each] != "trace", done[each] / len(tasks[each])))
        count = len(tasks[name])
        start, done[name] = done[name], min(done[name] + random.integers(count // 4, count // 2 + 1), TRIALS * count)
        for trial, task in (divmod(place, count) for place in range(start, done[name])):
            key = str(task), trial
            for who in (who for who in players if (who, name) in needed):
                outcome = scenario.outcome(random.random() < rates[name][bool(who)][task], who is None, random)
                ours = runs[who][name].episodes[key] = Episode(*key, outcome, transcript=str(trial))
                if who and not outcome.is_open and not (theirs := baseline[name].episodes[key]).outcome.is_open:
                    leads[who, GROUPS[name]].append(ours.passed - theirs.passed)
    test = BaselineTest(MARGIN, scenario.quants, groups=2)
    control = [{group: test.verdict(leads[who, group]) for group in GROUPS.values()} for who in others]
    return AgainstBaseline(baseline, others, GROUPS, MARGIN).results(), stopped, control


def false_verdicts_in_studies(scenario, studies):
    """Through `AgainstBaseline`. A false verdict for one group counts, whatever the other says."""

    def is_false(verdicts):
        return verdicts["tau2"] == "no_worse" if scenario.gap else "worse" in verdicts.values()

    random, rows = np.random.default_rng(3), []
    for _ in range(studies):
        found, stopped, control = study(scenario, random)
        ours = [{group: own["verdict"] for group, own in each["groups"].items()} for each in found]
        changed = any(stopped.get(each["profile"], each["verdict"]) != each["verdict"] for each in found)
        rows.append([any(map(is_false, ours)), any(map(is_false, control)), changed])
    return dict(zip(("rig", "control", "changed after stopping"), np.mean(rows, axis=0).tolist(), strict=True))


# Each with its numbers of studies, for `no_worse` and for `worse`. Open episodes leave the least slack.
SCENARIOS = {
    "one quant": ({}, (200, 200)),
    "benchmarks that favour either side": ({"apart": 0.4}, (200, 200)),
    "open episodes": ({"faults": 0.2}, (1500, 400)),
    "four quants, such benchmarks and a few open episodes": ({"quants": 4, "apart": 0.4, "faults": 0.02}, (100, 100)),
}

if __name__ == "__main__":
    for source in (tuning_difficulties, recorded_difficulties):
        print("median pairs to clear an equal quant,", source.__name__, table(source))
    for gap, false in ((MARGIN, "no_worse"), (0, "worse")):
        for quants in (1, 4):
            print(f"false {false} for any of {quants}", false_verdicts(gap, quants))
    for name, (settings, counts) in SCENARIOS.items():
        for gap, false, studies in zip((MARGIN, 0), ("no_worse", "worse"), counts, strict=True):
            found = false_verdicts_in_studies(Scenario(gap, **settings), studies)
            print(f"false {false} in {studies} studies with {name}", found)
