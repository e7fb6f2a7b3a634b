"""Whether trace facts predict failure better than knowing the task does."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rig.protocol.record import Json

FOLDS = 5
RESAMPLES = 1000
Floats = NDArray[np.float64]


def predictiveness(
    tasks: Sequence[str], failed: Sequence[bool], elsewhere: Sequence[float], facts: Sequence[Json]
) -> Json | None:
    """`elsewhere` is each episode's task's pass rate in the other runs. None if there is too little to learn from."""
    names, groups = np.unique(tasks, return_inverse=True)
    failures = np.array(failed, dtype=bool)
    if len(names) < FOLDS:
        return None
    folds = list(GroupKFold(FOLDS).split(groups, groups=groups))
    if any(len(set(failures[train])) < 2 for train, _ in folds):
        return None
    features = sorted({name for each in facts for name, value in each.items() if isinstance(value, int | float)})
    trace = np.log1p([[each[name] or 0 for name in features] for each in facts])
    difficulty = 1 - np.array(elsewhere)

    def fitted(inputs: Floats) -> Floats:
        model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        return np.asarray(cross_val_predict(model, inputs, failures, cv=folds, method="predict_proba")[:, 1])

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


def _ranked(risks: dict[str, Floats]) -> dict[str, NDArray[np.intp]]:
    return {name: np.unique(risk, return_inverse=True)[1] for name, risk in risks.items()}


def _auroc(ranks: NDArray[np.intp], failures: NDArray[np.bool_], weights: Floats) -> float:
    """From ranks found once: scikit-learn's own would sort again for each of 3,000 resamples."""
    failing, passing = np.bincount(ranks, weights * failures), np.bincount(ranks, weights * ~failures)
    pairs = failing.sum() * passing.sum()
    return float((failing * (passing.cumsum() - passing / 2)).sum() / pairs) if pairs else float("nan")
