"""`rig rescore --judge`, on imported retail conversations."""

import json
import re
import shutil
import signal

import pytest

from rig.schema.run import Comparison
from rig.store.comparison import ComparisonFolder
from tests.support import recordings
from tests.support.model_server import Raw, Says
from tests.support.user import eventually

pytestmark = pytest.mark.recordings
FILE = "retail-gpt41-sierra.json.gz"


def verdict(met):
    return json.dumps({"results": [{"expectedOutcome": "it", "reasoning": "because", "metExpectation": met}] * 9})


@pytest.fixture
def imported(rig):
    """Three conversations that pass without a judge. The last task has no assertions."""
    tasks = json.loads((recordings.PINNED_DATA / "domains/retail/tasks.json").read_bytes())
    asserted = {task["id"] for task in tasks if task["evaluation_criteria"].get("nl_assertions")}
    passing = [task for task, row in recordings.expected(FILE).items() if row["v1.0.1"] == "1.0"]
    kept = [*[each for each in passing if each in asserted][:2], next(each for each in passing if each not in asserted)]
    results = recordings.load(FILE)
    by_id = {task["id"]: task for task in results["tasks"]}
    own = {
        "tasks": [by_id[each] for each in kept],
        "simulations": [recordings.simulations(FILE)[each] for each in kept],
    }
    rig.write("results.json", json.dumps(results | own | {"info": results["info"] | {"num_trials": 1}}))
    return rig("import", "results.json", "--out", "runs/a", "--json").json


def test_a_run_goes_from_judge_to_judge_and_back(rig, imported):
    strict, unusable = rig.serve(lambda _: verdict(False), "strict"), rig.serve(lambda _: "Fine.", "unusable")
    judged = rig("rescore", "a", "--judge", "strict", "--json")
    assert (judged.outcomes, judged.json["upper_bound"]) == (["failed", "failed", "passed"], False)
    assert judged.json["pins"]["judge"]["profile"] == "strict"
    broken = rig("rescore", "a", "--judge", "unusable", "--json")
    assert (broken.outcomes, broken.status) == (["grader_error", "grader_error", "passed"], 1)
    unjudged = rig("rescore", "a", "--judge", "none", "--json")
    assert (unjudged.outcomes, unjudged.json["upper_bound"]) == (["passed"] * 3, True)
    assert "rig rescore runs/a --judge P" in " ".join(unjudged.json["notes"])
    assert all("go unjudged" in each["why"] for each in unjudged.json["changes"])
    assert "judged afterwards, by 'strict'" in " ".join(judged.json["notes"])
    assert len({each.json["series"] for each in (judged, broken, unjudged)}) == 3

    strict.close()
    for options in (("--judge", "strict"), ()):
        back = rig("rescore", "a", *options, "--json")
        assert (back.outcomes, back.json["series"]) == (judged.outcomes, judged.json["series"])
    assert [len(each.requests) for each in (strict, unusable)] == [2, 2]
    assert rig("rescore", "a", "--undo", "--json").json["series"] == imported["series"]


def test_a_run_that_was_played_with_a_judge_keeps_it_apart_from_a_lookalike(rig):
    rig.serve(recordings.Replay(FILE))
    script = [verdict(True), verdict(False)]  # on two trials that are alike
    own, other = rig.serve(lambda _: script.pop(0), "own"), rig.serve(lambda _: verdict(True), "other")
    rig.write("profiles/other.toml", (rig.folder / "profiles/own.toml").read_text().replace(own.url, other.url))
    args = ("--domain", "retail", "--tasks", "39", "--trials", "2", "--judge", "own", "--no-preflight", "--json")
    played = rig("run", "--profile", "model", *args, "--out", "runs/a")
    assert played.outcomes == rig("rescore", "a", "--json").outcomes == ["passed", "failed"]

    assert re.search("judge +own, left out of the score: .*2 calls", rig("rescore", "a", "--judge", "other").out)
    assert "two graders cannot share a score" in rig("resume", "a", "--trials", "3").error(2)


def test_a_study_keeps_every_grade_until_the_judge_has_finished(rig, imported):
    study = ComparisonFolder(rig.folder / "runs/study")
    for name in "ab":
        shutil.copytree(rig.folder / "runs/a", study.path / name)
    study.write(
        Comparison(profiles=("a", "b"), until_decided=False, margin=0.1, baseline="a", options=[{"domain": "retail"}])
    )
    (study.path / "report.html").write_text("stale")
    script = [verdict(False), Says(then="hang"), *[Raw(402, "no credit")] * 2, verdict(False)]
    judge = rig.serve(lambda _: script.pop(0), "judge")
    before = [rig.journal(f"runs/study/{name}") for name in "ab"]

    process = rig.start("rescore", "study", "--judge", "judge")
    eventually(lambda: len(judge.requests) == 2)
    process.send_signal(signal.SIGINT)
    assert "No grade has changed" in rig.finish(process).error(130)
    assert "no credit" in rig("rescore", "study", "--judge", "judge").error(1)
    assert [rig.journal(f"runs/study/{name}") for name in "ab"] == before

    done = rig("rescore", "study", "--judge", "judge", "--json").json
    assert ([each["passed"] for each in done["runs"]], len(done["changes"]), script) == ([1, 1], 4, [])
    assert (study.path / "report.html").read_text() != "stale"
    alone = rig("rescore", "study/a", "--judge", "none")
    assert (alone.status, "is out of date" in alone.err) == (0, True)
