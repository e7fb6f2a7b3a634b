"""The built-in suites: their graders are tested, and an agent with no skill scores badly."""

import asyncio

import pytest

from rig.suites.trace.checking import check_examples
from rig.suites.trace.loading import available, load
from rig.suites.trace.task import agent_message

GROUPS = {"tooltrap": {"family", "tier"}, "selection": {"axis", "chain"}}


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
        if report["twins"]:
            assert got["pairs"] <= 0.05 * report["twins"], got
        else:
            assert len(got["passes"]) <= 0.15 * report["tasks"], got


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
