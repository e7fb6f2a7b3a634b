"""tau2's rows of read actions, write actions and database match."""

import copy
import json
import re

import pytest

from rig.analysis.matches import ROWS
from tests.support import recordings
from tests.support.model_server import Says
from tests.support.runs import with_new_checksums
from tests.support.user import chat
from tests.tau2.upstream import rows

TYPED = "airline-whissle-whissle.json.gz"  # the one recording whose actions say whether they read or write


def coverage(summary):
    keys = ("episodes", "ungraded_episodes", "unrecorded_episodes")
    return {tuple(summary[row][key] for key in keys) for row in ROWS}


def test_a_played_run_has_them_through_export_and_says_what_they_leave_out(rig):
    """Task 1's reference reads a user and a reservation, and writes nothing. Task 11's makes one write."""

    def agent(asked):
        if "sophia_silva" in server.asked("user")[-1].messages[0]["content"]:
            return Says(calls=[("get_user_details", "{broken")])
        return None if asked.turn else Says(calls=[("get_user_details", {"user_id": "raj_sanchez_7340"})])

    server = rig.serve(chat(agent=agent))
    summary = rig.run("--tasks", "1,8,11").json
    assert (rows(summary), coverage(summary)) == ([(1, 2), (0, 1), (1, 2)], {(2, 1, 0)})
    keys = ("read_actions", "read_actions_matched", "write_actions", "write_actions_matched", "database_match")
    assert {each["task"]: [each[key] for key in keys] for each in summary["episodes"]} == {
        "1": [2, 1, 0, 0, True],
        "8": [None] * 5,
        "11": [0, 0, 1, 0, False],
    }
    shown = "50.0%, 1 of 2 reference calls made (covers 2 of 3 episodes: 1 ended without a grade)"
    assert re.search(f"read actions +{re.escape(shown)}", rig("show", "a").out)

    rig("export", "a", "--format", "tau2", "--out", "out.json")
    back = rig("import", "out.json", "--json").json
    assert [back[row] for row in ROWS] == [summary[row] for row in ROWS]


def test_an_earlier_releases_episodes_are_unknown_until_they_are_rescored(rig):
    rig.serve(chat())
    rig.run("--tasks", "1")
    journal = rig.folder / "runs/a/journal.jsonl"
    journal.write_bytes(with_new_checksums(re.sub(rb',"actions":\[.*"database_match":\w+', b"", journal.read_bytes())))
    assert rows(rig("show", "a", "--json").json) == [None] * 3

    resumed = rig("resume", "a", "--trials", "2").out
    assert "0 of 2 reference calls made (covers 1 of 2 episodes: 1 did not record this)" in resumed
    rescored = rig("rescore", "a", "--json").json
    assert (rows(rescored), coverage(rescored)) == ([(0, 4), (0, 0), (2, 2)], {(2, 0, 0)})
    assert rescored["write_actions"]["rate"] is None and "none in the reference" in rig("show", "a").out


@pytest.mark.recordings
def test_actions_are_typed_by_the_file_or_by_a_known_domain_or_else_are_unknown(rig):
    def imported(name, domain, dropped=None):
        results = copy.deepcopy(recordings.load(TYPED))
        results["info"]["environment_info"]["domain_name"] = domain
        for simulation in results["simulations"]:
            simulation["reward_info"].pop(dropped, None)
            for check in simulation["reward_info"].get("action_checks") or ():
                check.pop(dropped, None)
        return rig("import", rig.write(f"{name}.json", json.dumps(results)), "--json").json

    upstreams = [(60, 91), (10, 49), (28, 50)]  # by tau2 v1.0.1's compute_metrics
    assert rows(imported("a", "mine")) == rows(imported("b", "airline", "tool_type")) == upstreams
    for summary in (imported("c", "mine", "tool_type"), imported("d", "airline", "action_checks")):
        assert rows(summary) == [None, None, upstreams[2]]
