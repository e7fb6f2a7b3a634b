"""The built-in suites: their graders are tested, and an agent with no skill scores badly."""

import asyncio

import pytest

from rig.suites.trace.examples import check_examples
from rig.suites.trace.loading import available, load
from rig.suites.trace.task import agent_message
from tests.trace.scripted import AGENTS, passed_by

CEILINGS = {"tooltrap": 0.35, "selection": 0.15}
GROUPS = {"tooltrap": {"family"}, "selection": {"axis", "chain"}}


@pytest.fixture(scope="module", params=sorted(available()))
def suite(request):
    return load(request.param)


def test_every_task_has_examples_and_they_behave(suite):
    report = asyncio.run(check_examples(suite))
    assert (report["problems"], report["without_must_pass"], report["without_must_fail"]) == ([], [], [])


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_with_no_skill_scores_badly(suite, agent):
    passed = [task.id for task in passed_by(agent, suite)]
    assert len(passed) <= CEILINGS[suite.name] * len(suite.tasks), passed


def test_always_asking_fails_all_of_stop_discipline(suite):
    assert [task.id for task in passed_by("always asks", suite) if task.groups.get("family") == "stop_discipline"] == []


def test_tasks_keep_their_suites_conventions(suite):
    assert suite.trials == (3 if suite.name == "tooltrap" else 1)
    for task in suite.tasks.values():
        assert task.groups.keys() >= GROUPS[suite.name], task.id
        assert "ask_user" in task.tools if suite.name == "tooltrap" else task.is_one_reply, task.id


def test_every_near_miss_tool_is_the_bait_of_a_failing_example(suite):
    tasks = suite.tasks.values()
    turns = [turn for task in tasks for example in task.must_fail.values() for turn in example]
    baited = {call.name for turn in turns for call in agent_message(turn, 0).tool_calls}
    assert {name for task in tasks for name, tool in task.tools.items() if tool.distractor == "near_miss"} <= baited
