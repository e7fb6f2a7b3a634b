"""The built-in suites: their graders are tested, and an agent with no skill scores badly."""

import asyncio
import json
import re

import pytest

from rig.runner.order import trial_seed
from rig.runner.replay import first_requests
from rig.suites.trace.checking import check_examples
from rig.suites.trace.loading import available, load
from rig.suites.trace.suite import TraceSuite
from rig.suites.trace.task import agent_message
from rig.suites.trace.values import as_written

GROUPS = {"tooltrap": {"family", "tier"}, "selection": {"axis", "tier"}}


@pytest.fixture(scope="module", params=sorted(available()))
def suite(request):
    return load(request.param)


@pytest.fixture(scope="module")
def report(suite):
    return asyncio.run(check_examples(suite, range(2)))


def test_every_task_has_examples_and_they_behave(report):
    assert (report["problems"], report["without_must_pass"], report["without_must_fail"]) == ([], [], [])


def test_an_agent_with_no_skill_scores_badly(report):
    for got in report["scripted"].values():
        assert (
            got["pairs"] <= 0.05 * report["twins"] if report["twins"] else len(got["passes"]) <= 0.05 * report["tasks"]
        )


def test_no_check_reads_prose(suite):
    for task in suite.tasks.values():
        written = json.dumps([as_written(check) for check in task.sample.checks])
        assert not re.search(r'"(mentions|final_matches|report|ask_user)":', written), task.id


def test_the_openings_of_ten_trials_are_distinct(suite):
    short = [task for task in suite.tasks.values() if not task.groups.get("skill", "").startswith("buried")]
    played = TraceSuite(suite)
    seeds = [trial_seed(300, trial) for trial in range(10)]
    openings = {
        asyncio.run(first_requests(played, task.id, seed))["agent"].fingerprint for task in short for seed in seeds
    }
    assert len(openings) >= 0.95 * 10 * len(short)


def test_histories_have_one_call_a_turn_and_the_hard_tier_is_whole(suite, report):
    hard = [task for task in suite.tasks.values() if task.groups["tier"] == "hard" and not task.twin_of]
    assert (report["several_calls_in_a_turn"], len(hard), len({task.groups["skill"] for task in hard})) == ([], 30, 7)
    assert report["twins"] == (report["tasks"] / 2 if suite.name == "tooltrap" else 0)


def test_tasks_keep_their_suites_conventions(suite):
    assert suite.trials == (3 if suite.name == "tooltrap" else 1)
    for task in suite.tasks.values():
        assert task.groups.keys() >= GROUPS[suite.name], task.id
        assert task.sample.has_report if suite.name == "tooltrap" else task.sample.is_one_reply, task.id


def test_every_near_miss_tool_is_the_bait_of_a_failing_example(suite):
    tasks = [task.sample for task in suite.tasks.values()]
    turns = [turn for task in tasks for example in task.must_fail.values() for turn in example]
    baited = {call.name for turn in turns for call in agent_message(turn, 0).tool_calls}
    assert {name for task in tasks for name, tool in task.tools.items() if tool.distractor == "near_miss"} <= baited
