"""Whether trace facts predict failure better than knowing the task does, and what a judge's answers add."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from rig.schema.record import Json

FOLDS = 5
RESAMPLES = 1000
NEWTON_STEPS = 30  # it converges in about ten
SUREST = 1e-4  # so that a plain yes or no has finite odds
Floats = NDArray[np.float64]


def predictiveness(
    tasks: Sequence[str], failed: Sequence[bool], elsewhere: Sequence[float], facts: Sequence[Json]
) -> Json | None:
    """`elsewhere` is each episode's task's pass rate in the other runs. None if there is too little to learn from."""
    if not (sample := _Sample(tasks, failed)).is_enough:
        return None
    (features, trace), difficulty = _counts(facts), 1 - np.array(elsewhere)
    risks = {"task_pass_rate": difficulty, "trace": sample.fitted(trace), "both": sample.fitted(trace, difficulty)}
    scores = {name: sample.aurocs(risk) for name, risk in risks.items()}
    scores["trace_less_task"] = scores["trace"] - scores["task_pass_rate"]
    return sample.described(features, scores)


def added_by_signals(
    tasks: Sequence[str],
    failed: Sequence[bool],
    elsewhere: Sequence[float] | None,
    facts: Sequence[Json],
    signals: Sequence[Mapping[str, float]],
    runs: Sequence[str],
) -> Json | None:
    """The AUROC of the facts and the task's pass rate, where that is known, without and with a judge's answers.

    Both know the run. Otherwise, a judge that only tells the agents apart by their style would seem to add something.
    """
    features = sorted({name for each in signals for name in each})
    if not (features and (sample := _Sample(tasks, failed)).is_enough):
        return None
    chances = np.clip([[each.get(name, np.nan) for name in features] for each in signals], SUREST, 1 - SUREST)
    odds = np.log(chances / (1 - chances))
    odds = np.where(np.isnan(odds), np.nanmean(odds, axis=0), odds)  # what is missing says nothing either way
    which_run = np.equal.outer(np.array(runs), np.unique(runs)).astype(float)
    known = [_counts(facts)[1], which_run, *([] if elsewhere is None else [1 - np.array(elsewhere)])]
    scores = {"without": sample.aurocs(sample.fitted(*known)), "with": sample.aurocs(sample.fitted(*known, odds))}
    found = sample.described(features, scores | {"gain": scores["with"] - scores["without"]})
    # Cross-validation can put useless inputs below chance, and noise then seems a gain.
    adds = found["gain"]["interval"][0] > 0 and found["with"]["interval"][0] > 0.5
    return found | {"has_task_pass_rate": elsewhere is not None, "runs": which_run.shape[1], "adds": adds}


class _Sample:
    """Episodes whose tasks stay whole, in the folds and in the bootstrap."""

    def __init__(self, tasks: Sequence[str], failed: Sequence[bool]) -> None:
        names, self._groups = np.unique(tasks, return_inverse=True)
        self._tasks, self._failures, self._folds = len(names), np.array(failed, dtype=bool), _folds(self._groups)

    @property
    def is_enough(self) -> bool:
        has_both = (len(set(self._failures[self._folds != fold])) == 2 for fold in range(FOLDS))
        return self._tasks >= FOLDS and all(has_both)

    def fitted(self, *columns: Floats) -> Floats:
        inputs, folds = np.column_stack(columns), self._folds
        return np.asarray(np.choose(folds, [_log_odds(inputs, self._failures, folds != fold) for fold in range(FOLDS)]))

    def aurocs(self, risks: Floats) -> Floats:
        """On the sample itself, and then on each resample. Every predictor gets the same ones."""
        drawn = np.random.default_rng(0).multinomial(self._tasks, np.full(self._tasks, 1 / self._tasks), RESAMPLES)
        ranks, weights = np.unique(risks, return_inverse=True)[1], np.vstack([np.ones(self._tasks), drawn])
        return np.array([_auroc(ranks, self._failures, each[self._groups]) for each in weights])

    def described(self, features: list[str], scores: Mapping[str, Floats]) -> Json:
        return {"episodes": len(self._failures), "tasks": self._tasks, "features": features} | {
            name: {"auroc": float(each[0]), "interval": np.nanquantile(each[1:], [0.025, 0.975]).tolist()}
            for name, each in scores.items()
        }


def _counts(facts: Sequence[Json]) -> tuple[list[str], Floats]:
    features = sorted({name for each in facts for name, value in each.items() if isinstance(value, int | float)})
    return features, np.log1p([[each[name] or 0 for name in features] for each in facts])


def _folds(groups: NDArray[np.intp]) -> NDArray[np.intp]:
    """Each episode's fold. Tasks stay whole, and the largest go first, each to the emptiest fold."""
    counts, sizes = np.bincount(groups), np.zeros(FOLDS)
    folds = np.zeros_like(counts)
    for group in np.argsort(counts, kind="stable")[::-1]:
        folds[group] = sizes.argmin()
        sizes[folds[group]] += counts[group]
    return folds[groups]


def _log_odds(inputs: Floats, failures: NDArray[np.bool_], train: NDArray[np.bool_]) -> Floats:
    """Logistic regression on standardised inputs, with a unit L2 penalty, fitted to the `train` rows."""
    spread = inputs[train].std(axis=0)
    scaled = (inputs - inputs[train].mean(axis=0)) / np.where(spread > 1e-12, spread, 1)
    design = np.column_stack([scaled, np.ones(len(inputs))])
    penalty, weights = np.diag([1.0] * inputs.shape[1] + [0]), np.zeros(design.shape[1])
    x, y = design[train], failures[train]
    for _ in range(NEWTON_STEPS):
        risk = (1 + np.tanh(x @ weights / 2)) / 2
        weights -= np.linalg.solve(x.T * (risk * (1 - risk)) @ x + penalty, x.T @ (risk - y) + penalty @ weights)
    return np.asarray((design * weights).sum(axis=1))  # row by row, so that equal rows tie exactly


def _auroc(ranks: NDArray[np.intp], failures: NDArray[np.bool_], weights: Floats) -> float:
    """From ranks found once: a library's would sort again for each of 3,000 resamples."""
    failing, passing = np.bincount(ranks, weights * failures), np.bincount(ranks, weights * ~failures)
    pairs = failing.sum() * passing.sum()
    return float((failing * (passing.cumsum() - passing / 2)).sum() / pairs) if pairs else float("nan")
