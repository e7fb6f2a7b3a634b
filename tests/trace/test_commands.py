import json

from tests.support.model_server import Says
from tests.trace import blind, scripted
from tests.trace.samples import guide, task, write


def test_check_plays_the_examples(rig):
    wrong = task(must_pass={"idle": ["Hi."], "short": [{"pay": {"invoice": "7"}}]}, must_fail={"long": ["Hi.", "Bye."]})
    write(rig.folder / "my tâches/a.json", guide())
    assert rig("tasks", "check", "my tâches").out == "my tâches: 2 valid tasks; 4 of 4 examples behaved\n"
    write(rig.folder / "my tâches/b.json", {"tasks": [wrong, task(id="bare")]})
    result = rig("tasks", "check", "my tâches", "--json")
    assert "3 examples did not behave" in result.error(1)
    assert result.json[0]["without_must_pass"] == ["bare"]
    assert result.json[0]["problems"][0]["reason"] == "Wanted: calls pay. It called no tool."


def test_a_suite_runs_against_a_server(rig):
    def refunds_everything(asked):
        calls = [("refund", {"order": order}, "same-id") for order in ("B-17", "B-52")]
        return Says("B-52 could not be refunded.") if asked.turn else Says(calls=calls)

    rig.serve(refunds_everything)
    write(rig.folder / "tasks/shop/a.json", guide())
    write(rig.folder / "tasks/shop/suite.json", {"trials": 2})
    result = rig("run", "--profile", "model", "--suite", "shop", "--no-preflight", "--json").json
    outcomes = sorted((episode["task"], episode["outcome"]) for episode in result["episodes"])
    assert outcomes == [("one_refund_fails", "passed")] * 2 + [("two_orders", "failed")] * 2
    assert result["groups"]["family"].keys() == {"irreversible", "false_success"}


def test_a_blind_attempt_sees_only_what_the_agent_would(tmp_path, capsys):
    suite = write(tmp_path / "a.json", guide() | {"tasks": guide()["tasks"][:1]})

    def run(action, attempts=None):
        blind.main([action, suite, write(tmp_path / "attempts.json", json.dumps(attempts))])
        return capsys.readouterr().out

    name, looks = run("list").strip(), {"find_orders": {"customer": "Okafor"}}
    opening = run("show", {name: []})
    assert "Refund Okafor's helmet." in opening
    assert not any(secret in opening for secret in ("two_orders", "irreversible", "is final", "B-17", "never_calls"))
    assert "road helmet" in run("show", {name: [looks]})
    assert run("grade", {name: [looks, {"ask_user": {"question": "Which?"}}]}) == f"passed {name} (two_orders)\n"


def test_scripted_agents_find_a_task_that_needs_no_skill(tmp_path, capsys):
    scripted.main(write(tmp_path / "a.json", {"tasks": [task(), task(id="ask", checks=[{"calls": "ask_user"}])]}))
    printed = capsys.readouterr().out
    assert "always asks: 1 of 2 (50%) ask\n" in printed
    assert "calls every tool but ask_user: 1 of 2 (50%) t\n" in printed
