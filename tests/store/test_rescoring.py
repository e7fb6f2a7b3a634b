"""No re-scoring loses a verdict, or a run's way back."""

import json

import pytest

from tests.support import recordings
from tests.support.projects import RUN, calls_yes, write_suite


@pytest.mark.recordings
def test_a_judges_verdicts_come_back_after_they_were_left_out(rig):
    rig.serve(recordings.Replay("retail-gpt41-sierra.json.gz"))
    unmet = json.dumps({"results": [{"expectedOutcome": "it", "reasoning": "because", "metExpectation": False}]})
    judge = rig.serve(lambda _: unmet, "judge")
    args = ("--domain", "retail", "--tasks", "39", "--judge", "judge", "--no-preflight", "--out", "runs/a", "--json")
    played = rig("run", "--profile", "model", *args).json

    assert rig("rescore", "a", "--judge", "none", "--json").outcomes == ["passed"]
    assert "left out of the score" in rig("show", "a").out
    assert [rig("report", "a", "--out", out).status for out in ("a.html", "a.md")] == [0, 0]
    back = rig("rescore", "a", "--json")
    assert (back.outcomes, back.json["series"], len(judge.requests)) == (["failed"], played["series"], 1)

    met = rig.serve(lambda _: unmet.replace("false", "true"), "other")
    assert rig("rescore", "a", "--judge", "other", "--json").outcomes == ["passed"]
    for _ in ("by its profile", "when that is gone"):
        own = rig("rescore", "a", "--judge", "judge", "--json")
        assert (own.outcomes, own.json["series"]) == (["failed"], played["series"])
        (rig.folder / "profiles/judge.toml").unlink(missing_ok=True)
    assert [len(each.requests) for each in (judge, met)] == [1, 1]
    assert met.requests[0].messages == judge.requests[0].messages


def test_a_rescoring_is_undone_even_when_the_tasks_that_it_replaced_are_gone(rig):
    write_suite(rig)
    rig.serve(calls_yes)
    played = rig(*RUN).json
    assert "nothing to undo" in rig("rescore", "a", "--undo").error(2)
    write_suite(rig, answer="no")
    assert rig("rescore", "a", "--json").outcomes == ["failed"] * 3
    assert "rig rescore runs/a --undo" in rig("resume", "a", "--trials", "2").error(2)

    undone = rig("rescore", "a", "--undo", "--json").json
    assert len(undone["changes"]) == 3
    assert all(undone[key] == played[key] for key in ("series", "outcomes", "do_nothing", "seconds", "notes"))
    write_suite(rig)
    assert rig("resume", "a", "--trials", "2", "--json").outcomes == ["passed"] * 6


@pytest.mark.recordings
def test_an_import_gets_its_own_rewards_back(rig):
    imported = rig("import", recordings.RECORDINGS / "airline-sonnet45-aide.json.gz", "--out", "runs/a", "--json")
    assert rig("rescore", "a", "--json").outcomes != imported.outcomes
    undone = rig("rescore", "a", "--undo", "--json")
    assert (undone.outcomes, undone.json["series"]) == (imported.outcomes, imported.json["series"])
    assert rig("export", "a", "--format", "tau2", "--out", "out.json").status == 0
