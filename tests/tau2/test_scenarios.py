"""What the simulated customer is told is kept with each task that a run plans."""

import json
import re

import pytest

from rig.store.folder import RunFolder
from rig.suites.tau2.grading import read_scenario
from tests.support import recordings
from tests.support.runs import with_new_checksums
from tests.support.user import EASY, chat


def stored(rig):
    return RunFolder(rig.folder / "runs/a").read()


def forget_scenarios(rig):
    """The journal, as a release that kept none wrote it."""
    path = rig.folder / "runs/a/journal.jsonl"
    path.write_bytes(with_new_checksums(re.sub(rb'"scenario":"(?:[^"\\]|\\.)*",', b"", path.read_bytes())))
    assert not any(task.scenario for task in stored(rig).tasks.values())


def test_a_played_task_has_its_scenario_and_an_earlier_run_gains_it(rig):
    server = rig.serve(chat())
    series = rig.run("--tasks", EASY[0]).json["series"]
    scenario, prompt = stored(rig).tasks[EASY[0]].scenario, server.asked("user")[0].messages[0]["content"]
    told = prompt.partition("<scenario>")[2].partition("</scenario>")[0]
    assert scenario.split() == told.partition("Domain: airline")[2].split()
    assert not any(task.scenario for task in stored(rig).manifest.catalogue)

    forget_scenarios(rig)
    assert (rig("rescore", "a", "--json").json["series"], stored(rig).tasks[EASY[0]].scenario) == (series, scenario)
    forget_scenarios(rig)
    resumed = rig("resume", "a", "--trials", "2", "--json")
    assert (resumed.json["series"], resumed.outcomes) == (series, ["passed", "passed"])


@pytest.mark.recordings
def test_an_imported_task_has_its_scenario_which_is_no_part_of_the_series(rig):
    results = recordings.load("telecom-gpt41-sierra.json.gz")
    untold = [{key: value for key, value in task.items() if key != "user_scenario"} for task in results["tasks"]]
    rig.write("a.json", json.dumps(results | {"simulations": results["simulations"][:1]}))
    rig.write("b.json", json.dumps(results | {"simulations": results["simulations"][:1], "tasks": untold}))
    assert rig("import", "a.json", "--json").json["series"] == rig("import", "b.json", "--json").json["series"]
    run = stored(rig)
    for task in results["tasks"]:
        told, scenario = task["user_scenario"], run.tasks[task["id"]].scenario
        assert f"Reason for call: {told['instructions']['reason_for_call']}" in scenario
        assert scenario.startswith("Persona: ") == bool(told["persona"])
    assert not any(task.scenario for task in run.manifest.catalogue)


@pytest.mark.parametrize(
    ("given", "read"),
    [
        (
            {"persona": "Curt.\n", "instructions": "Ask for a refund."},
            "Persona: Curt.\n\nInstructions: Ask for a refund.",
        ),
        ({"persona": None, "instructions": {"domain": "airline", "known_info": " ", "steps": [1]}}, None),
        (7, None),
    ],
)
def test_a_scenario_of_another_shape_is_read_or_unknown(given, read):
    assert read_scenario(given) == read


@pytest.mark.recordings
def test_rescoring_under_other_tasks_keeps_what_the_customer_was_told(rig):
    results = recordings.load("airline-gpt41-sierra.json.gz")
    simulation = results["simulations"][0]
    (task,) = (each for each in results["tasks"] if each["id"] == simulation["task_id"])
    tasks = [task | {"user_scenario": {"instructions": "An older wording."}}]
    rig("import", rig.write("a.json", json.dumps(results | {"simulations": [simulation], "tasks": tasks})))
    forget_scenarios(rig)
    assert rig("rescore", "a", "--json").json["pins"]["grader"]
    assert stored(rig).tasks[task["id"]].scenario == "Instructions: An older wording."
