"""Which episodes stand for a side of a comparison."""

import pytest

from rig.analysis.limits import Allowance
from rig.analysis.pooling import Side, by_model
from rig.schema.episode import Episode, Outcome
from rig.schema.run import Run
from tests.support.runs import OUTCOMES, manifest


def night(path, letters, said="", **details):
    run = Run(path, manifest(**details))
    for task, letter in enumerate(letters):
        run.episodes[str(task), 0] = Episode(str(task), 0, Outcome(OUTCOMES[letter]), detail=path, transcript=said)
    return run


def standing(*runs):
    """The night of each episode that counts."""
    tasks = Side("a", runs).by_task(Allowance().leaves_open)
    return "".join(episode.detail for trials in tasks.values() for episode in trials.values())


def test_the_first_result_of_a_task_and_seed_stands_even_if_a_later_one_is_better():
    assert standing(night("1", "FPTTF"), night("2", "PFPIT")) == "11211"


@pytest.mark.parametrize(("other", "counted"), [("P-", "2"), ("EF", "22"), ("EE", "1212"), ("--", "11")])
def test_a_night_of_server_errors_is_left_out_only_beside_a_better_one(other, counted):
    assert standing(night("1", "EE", seed=1), night("2", other, seed=2)) == counted


def test_imports_are_told_apart_by_their_conversations():
    runs = [night(path, "P", said) for path, said in zip("123", "xxy", strict=True)]
    for run in runs:
        run.manifest = run.manifest.model_copy(update={"pins": run.pins.model_copy(update={"origin": "results"})})
    assert standing(*runs) == "13"


def test_nights_are_pooled_by_model_with_the_oldest_first():
    runs = [night(created, "P", name=name, created=created) for created, name in ("3a", "2b", "1a")]
    assert [[run.path for run in group] for group in by_model(runs)] == [["1", "3"], ["2"]]


@pytest.mark.parametrize(
    ("is_probe", "weights", "counted"), [(True, ("a hash",), "1"), (True, None, "2"), (False, None, "1")]
)
def test_only_a_probe_is_left_out_for_unverified_weights(is_probe, weights, counted):
    first = night("1", "P", probe=is_probe)
    lock = first.pins.agent.model_copy(update={"weights": weights})
    pins = first.pins.model_copy(update={"agent": lock, "user": lock})
    first.manifest = first.manifest.model_copy(update={"pins": pins})
    assert standing(first, night("2", "F")) == counted
