"""Whether trace facts predict failure better than knowing the task does."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rig.schema.record import Json

FOLDS = 5
RESAMPLES = 1000
NEWTON_STEPS = 30  # it converges in about ten
Floats = NDArray[np.float64]


def predictiveness(
    tasks: Sequence[str], failed: Sequence[bool], elsewhere: Sequence[float], facts: Sequence[Json]
) -> Json | None:
    """`elsewhere` is each episode's task's pass rate in the other runs. None if there is too little to learn from."""
    names, groups = np.unique(tasks, return_inverse=True)
    failures = np.array(failed, dtype=bool)
    if len(names) < FOLDS:
        return None
    folds = _folds(groups)
    if any(len(set(failures[folds != fold])) < 2 for fold in range(FOLDS)):
        return None
    features = sorted({name for each in facts for name, value in each.items() if isinstance(value, int | float)})
    trace = np.log1p([[each[name] or 0 for name in features] for each in facts])
    difficulty = 1 - np.array(elsewhere)

    def fitted(inputs: Floats) -> Floats:
        return np.asarray(np.choose(folds, [_log_odds(inputs, failures, folds != fold) for fold in range(FOLDS)]))

    risks = {"task_pass_rate": difficulty, "trace": fitted(trace), "both": fitted(np.column_stack([trace, difficulty]))}
    drawn = np.random.default_rng(0).multinomial(len(names), np.full(len(names), 1 / len(names)), RESAMPLES)
    weights = np.vstack([np.ones(len(names)), drawn])
    scores = {
        name: np.array([_auroc(ranks, failures, each[groups]) for each in weights])
        for name, ranks in _ranked(risks).items()
    }
    scores["trace_less_task"] = scores["trace"] - scores["task_pass_rate"]
    described = {
        name: {"auroc": float(each[0]), "interval": np.nanquantile(each[1:], [0.025, 0.975]).tolist()}
        for name, each in scores.items()
    }
    return {"episodes": len(failures), "tasks": len(names), "features": features, **described}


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


def _ranked(risks: dict[str, Floats]) -> dict[str, NDArray[np.intp]]:
    return {name: np.unique(risk, return_inverse=True)[1] for name, risk in risks.items()}


def _auroc(ranks: NDArray[np.intp], failures: NDArray[np.bool_], weights: Floats) -> float:
    """From ranks found once: a library's would sort again for each of 3,000 resamples."""
    failing, passing = np.bincount(ranks, weights * failures), np.bincount(ranks, weights * ~failures)
    pairs = failing.sum() * passing.sum()
    return float((failing * (passing.cumsum() - passing / 2)).sum() / pairs) if pairs else float("nan")
