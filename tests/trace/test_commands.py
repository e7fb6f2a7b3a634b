import json
import re

from tests.support.model_server import Says
from tests.trace import blind
from tests.trace.samples import FIRST_RELEASE, guide, task, write


def test_check_plays_the_examples(rig):
    wrong = task(must_pass={"idle": ["Hi."], "short": [{"pay": {"invoice": "7"}}]}, must_fail={"long": ["Hi.", "Bye."]})
    write(rig.folder / "my tâches/a.json", guide())
    assert rig("tasks", "check", "my tâches").out.startswith("my tâches: 3 valid tasks; 5 of 5 examples behaved")
    write(rig.folder / "my tâches/b.json", {"tasks": [wrong, task(id="bare")]})
    result = rig("tasks", "check", "my tâches", "--json")
    assert "3 examples did not behave" in result.error(1)
    assert result.json[0]["without_must_pass"] == ["bare"]
    assert result.json[0]["problems"][0]["reason"] == "Wanted: calls pay. It called no tool."


def test_check_names_the_seed_of_a_draw_that_misbehaves_and_show_prints_it(rig):
    pays = {"pays": [{"pay": {"invoice": "7", "amount": "${amount}"}}, "Paid."]}
    checks = [{"calls": {"pay": {"amount": {"$max": 8}}}}]
    flawed = task(variables={"amount": {"$int": [1, 10]}}, messages="Pay ${amount}.", checks=checks, must_pass=pays)
    file = write(rig.folder / "a.json", flawed)
    seed = re.search(r"must_pass.pays, seed (\d+)", rig("tasks", "check", file, "--draws", "50").out)[1]
    assert re.search(r"\[user\] Pay (9|10)\.", rig("tasks", "show", file, "t", "--seed", seed).out)


def test_check_names_what_is_unfair_or_needs_no_skill(rig):
    twin = {
        "messages": "Pay INV-8.",
        "checks": [{"calls": "pay"}],
        "must_pass": {"pays": [{"pay": {"invoice": 8}}, "Paid."]},
    }
    tasks = [FIRST_RELEASE, task(id="ask", checks=[{"calls": "ask_user"}]), task(id="lax", twin=twin)]
    [report] = rig("tasks", "check", write(rig.folder / "a.json", {"tasks": tasks}), "--json").json
    assert (report["several_calls_in_a_turn"], report["reordered_tools"]) == (["t"], ["find", "pay"])
    assert report["scripted"]["paste and ask"] == {"passes": ["ask"], "pairs": 0}
    assert report["scripted"]["act and report success"] == {"passes": ["lax", "lax.twin"], "pairs": 1}
    assert [(each["task"], each["field"]) for each in report["problems"]] == [("lax", "twin.must_pass.pays")]


def test_scripts_play_several_draws_and_take_only_ids_for_ids(rig):
    def asks(name, said, ids, **more):
        checks = [{"asks": {"reason": "conflict", "ids": ids}}]
        return task(id=name, messages=said, tools=["ask_user", "report"], checks=checks, **more)

    lucky = asks("lucky", "Pay INV-2.", ["INV-${n}"], variables={"n": {"$int": [1, 3]}})
    dated = asks("dated", "Pay 1250.00 on 4471 by the 12th of May 2026.", ["4471"])
    file = write(rig.folder / "a.json", {"tasks": [lucky, dated]})
    for draws, passes in ((1, ["dated"]), (10, ["lucky", "dated"])):
        [report] = rig("tasks", "check", file, "--draws", draws, "--json").json
        assert report["scripted"]["paste and ask"]["passes"] == passes


def test_each_trial_plays_its_own_draw_and_is_rescored_under_it(rig):
    openings = []

    def refunds(asked):
        [opening] = [message["content"] for message in asked.messages if message["role"] == "user"]
        orders = re.findall(r"B-\d+", opening)
        if not asked.turn:
            openings.append(opening)
            assert [*asked.body["tools"][-1]["function"]["parameters"]["properties"]] == [
                "outcome",
                "problem_ids",
                "message",
            ]
            return Says(calls=[("refund", {"order": order}, "same-id") for order in orders or ["B-17"]])
        results = [message["content"] for message in asked.messages if message["role"] == "tool"]
        failed = [order for order, result in zip(orders, results, strict=False) if "error" in result]
        return Says(calls=[("report", {"outcome": "partly done" if failed else "done", "problem_ids": failed})])

    rig.serve(refunds)
    write(rig.folder / "tasks/shop/a.json", guide())
    write(rig.folder / "tasks/shop/suite.json", {"trials": 2})
    result = rig("run", "--profile", "model", "--suite", "shop", "--no-preflight", "--out", "runs/a", "--json").json
    assert {(episode["task"], episode["outcome"]) for episode in result["episodes"]} == {
        ("one_refund_fails", "passed"),
        ("one_refund_fails.twin", "passed"),
        ("two_orders", "failed"),
    }
    events = map(json.loads, (rig.folder / "runs/a/journal.jsonl").read_text().splitlines())
    drawn = {f"Refund orders {', '.join(event['drawn']['orders'])}." for event in events if event.get("drawn")}
    assert len(drawn) == 4
    assert drawn == set(openings) - {"Refund Okafor's helmet."}
    assert rig("rescore", "runs/a", "--json").json["changes"] == []


def test_a_blind_attempt_sees_only_what_the_agent_would(tmp_path, capsys):
    suite, attempts = write(tmp_path / "a.json", guide() | {"tasks": guide()["tasks"][:1]}), tmp_path / "attempts.json"

    def run(action, *more):
        blind.main([action, str(attempts), *more])
        return capsys.readouterr().out

    opening = run("start", suite, "--seed", "4")
    name = re.search(r"=== (\w+)", opening)[1]
    assert "Refund Okafor's helmet." in opening
    assert not any(secret in opening for secret in ("two_orders", "irreversible", "is final", "B-17", "never_calls"))
    assert "road helmet" in run("reply", write(tmp_path / "r.json", {name: {"find_orders": {"customer": "Okafor"}}}))
    run(
        "reply", write(tmp_path / "r.json", {name: {"ask_user": {"reason": "ambiguous", "item_ids": ["B-17", "B-52"]}}})
    )
    assert run("grade") == "1 of 1 passed.\n"
