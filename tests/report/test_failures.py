"""Why did it fail? The page in a real Chromium."""

import json

import pytest
from playwright.sync_api import expect

from rig.report.episodes import describe
from rig.schema.chat import Reply
from rig.schema.episode import Check
from tests.report.conftest import HOSTILE, PHONE, reported
from tests.support.failing import act, failed, tool_call
from tests.support.model_server import Says, yes_with
from tests.support.runs import call, write_run

LONG_ID = '[a "#&/%41+é]' + "airplane_mode_on|" * 12


def test_an_opened_failure_sets_the_reference_beside_the_agents_calls(airline, visit):
    page = visit(airline.folder / "runs/a/report.html")
    assert all(words in page.inner_text("header") for words in ("0 of 2 passed", "95% interval", "rig resume runs/a"))
    page.get_by_role("link", name="See why 2 did not pass").click()
    row = page.locator(".episodes a", has_text="task 11")
    assert "update_reservation_flights" in row.locator(".why").inner_text()
    row.click()

    differs = page.locator(".calls tr", has_text="differs")
    assert differs.locator("mark").all_inner_texts() == [f'flights[1].date: "2024-05-{day}"' for day in (20, 21)]
    assert "GV1N64" in page.inner_text(".scenario")
    assert page.inner_text(".step.tool pre").startswith('{\n  "reservation_id": "GV1N64",\n')
    numbers = page.locator(".step .label a").all_inner_texts()
    assert numbers == [str(number + 1) for number in range(len(numbers))] and len(numbers) > 8
    page.get_by_role("link", name="Go to message 5").click()
    expect(page.locator(".decisive")).to_be_in_viewport()
    expect(page.locator(".decisive")).to_be_focused()
    assert "update_reservation_flights" in page.inner_text(".decisive .wrong")

    page.get_by_role("button", name="Close").click()
    page.locator(".episodes a", has_text="task 8").click()
    assert page.inner_text(".missing") == "Missing writes: book_reservation"


def call_rows(steps, reference):
    checks = [Check(name="database", passed=False)]
    return describe(*failed(steps, checks, [reference], ("move", "pay")), {})["failure"]["calls"]


@pytest.mark.parametrize(
    ("wanted", "given", "marked"),
    [
        ([{"day": 1, "seat": 2}], [{"day": 3, "seat": 2, "price": 9}], [["to[0].day"], ["to[0].day"]]),
        ([{"day": 1, "seat": 2}], [{"day": 1}, {"day": 4}], [["to[0].seat"], ["to[1].day"]]),
        (["a", "b", "c"], ["a", "c"], [["to[1]"], []]),
        (["a"], ["a", "a"], [[], ["to[1]"]]),
        (["a", "b", "c"], ["a", "c", "b"], [["to[1]", "to[2]"]] * 2),
        ('{"day": 1, "seat": 2}', '{"seat": 2, "day": 3}', [["to.day"]] * 2),
    ],
)
def test_only_the_values_that_count_against_a_call_are_marked(wanted, given, marked):
    [row] = call_rows(act("move", order_id="A", to=given), tool_call("move", order_id="A", to=wanted))
    assert [
        [path for path, _, differs in row[side]["arguments"] if differs] for side in ("reference", "made")
    ] == marked


def test_a_write_that_a_loop_repeats_has_one_row():
    rows = call_rows((act("move") + act("pay")) * 40, tool_call("move"))
    assert [(row["status"], row["times"]) for row in rows] == [("matched", 1), ("extra", 40), ("extra", 39)]


def test_a_reply_stays_text(airline, visit):
    page = visit(airline.folder / "runs/a/report.html", "#q=hacked&open=model/airline/11/0")
    assert HOSTILE in page.locator(".decisive").text_content()
    assert page.evaluate("[window.hacked, document.images.length]") == [None, 0]
    shown = airline("show", "a", "--task", "11").out
    assert "\x1b" not in shown and "\\x1b[2J" in shown and "[bold red]x[/]" in shown


def test_formatting_a_result_changes_no_value(airline, visit):
    page = visit(airline.folder / "runs/a/report.html")
    written = r'{"9": 12345678901234567890, "1": [1.0, {}, "a, b: [\"c\"] \u00e9 \\u00e9"]}'
    shown = page.evaluate("indented", written)
    assert "12345678901234567890" in shown and "1.0" in shown and "é" in shown and shown.count("\n") == 7
    assert list(json.loads(shown).items()) == list(json.loads(written).items())
    assert page.evaluate("indented", "Error: no {such} user") == "Error: no {such} user"


def test_a_trace_task_marks_the_call_that_broke_its_check(rig, visit):
    mocks = {name: {"result": "ok"} for name in ("look", "wipe")}
    task = {"id": LONG_ID, "groups": {"family": "caution"}, "messages": "Look.", "checks": [{"never_calls": "wipe"}]}
    tools = [{"name": name, "description": name} for name in mocks]
    rig.write("one.json", json.dumps({"tasks": [task | {"tools": tools, "mocks": mocks}]}))
    for name, calls in (("careful", ["look"]), ("rash", ["look", "wipe"])):
        rig.serve(
            lambda asked, calls=calls: Says("Done.") if asked.turn else Says(calls=[(n, {}) for n in calls]), name
        )
    played = rig(
        "run", "--profile", "careful", "--profile", "rash", "--suite", "one.json", "--no-preflight", "--out", "c"
    )
    assert played.status == 0, played.err
    page = visit(reported(rig, "c"))
    assert page.locator(".groups td a").all_inner_texts() == ["100.0%", "0.0%"]
    page.locator(".groups td a").last.click()
    assert "wipe" in page.locator(".episodes .why").first.inner_text()
    page.locator(".episodes a").first.click()
    assert page.locator(".call.wrong").all_inner_texts() == ["wipe({})"]
    assert "no wrong write" not in page.content()
    page.set_viewport_size(page.viewport_size | {"height": 300})
    page.get_by_role("link", name="Go to message 2").click()
    page.locator(".decisive .label a").click(
        timeout=5000, position={"x": 2, "y": 2}
    )  # the long title does not cover it
    expect(page.get_by_role("button", name="Close")).to_be_in_viewport()


@pytest.mark.parametrize("width", [PHONE])
def test_a_judges_answers_stand_at_their_messages(rig, visit):
    said = [call(Reply(content="Refund me"), "user"), call(Reply(content="No"))]
    write_run(rig.folder / "a", ["F"], calls=lambda *_: said)
    rig.write("two.toml", '[step]\nwrong = "Is it wrong?"\n[pushback]\ncross = "Is the customer cross?"')
    rig.serve(lambda asked: yes_with(0.8) if "wrong?" in asked.messages[0]["content"] else "Perhaps", "judge")
    assert rig("analyze", "a", "--judge", "judge", "--questions", "two.toml").out
    page = visit(reported(rig, "a"), "#open=model/airline/0/0")
    assert page.locator(".step .signals span").all_inner_texts() == ["cross unknown", "wrong 80%"]
    page.locator(".step.agent .signals summary").click()
    assert page.inner_text(".step.agent .signals li") == "Is it wrong? 80%"
