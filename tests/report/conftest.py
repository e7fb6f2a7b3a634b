"""A real Chromium, and the reports that it reads."""

import json
import math
import shutil
from contextlib import closing

import pytest
from playwright.sync_api import sync_playwright

from rig.schema.chat import Reply, ToolCall
from rig.schema.hardware import GpuReading, Sample
from rig.schema.profile import RunOptions
from rig.schema.run import Comparison
from rig.store.comparison import ComparisonFolder
from tests.support.model_server import Says
from tests.support.runs import call, write_run
from tests.support.user import User, chat

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
LAPTOP, PHONE = 1280, 390
HOSTILE = (
    '</script><script>window.hacked=1</script><img src=x onerror="window.hacked=1"> \x1b[2J\x1b]0;owned\x07 [bold'
    " red]x[/] <!--"
)
QUANTS = [f"qwen3.5-122b-a10b-instruct-{quant}" for quant in ("Q8_0", "Q5_K_M", "Q4_K_M", "Q2_K")]


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("no Chromium is on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(params=[LAPTOP, PHONE], ids=["laptop", "phone"])
def width(request):
    return request.param


@pytest.fixture
def visit(browser, width):
    """Opens a page, and afterwards fails on any request or error."""
    problems, pages = [], []

    def open_page(path, address="", **context):
        screen = {"viewport": {"width": width, "height": 800}, "has_touch": width == PHONE}
        pages.append(page := browser.new_page(offline=True, **screen, **context))
        page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
        page.on("console", lambda message: message.type != "error" or problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.goto(path.as_uri() + address)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert problems == []


def drawn(page):
    for chart in page.locator(".chart:visible").all():
        chart.scroll_into_view_if_needed()
        chart.locator(".main-svg").first.wait_for()
    return page.locator(".chart:visible").count()


def reported(rig, *runs):
    result = rig("report", *runs)
    assert result.status == 0, result.err
    return rig.folder / "report.html"


@pytest.fixture(scope="session")
def airline(tmp_path_factory):
    """On tau2 itself, the agent cancels one reservation and moves another to the wrong flight, whatever the task."""
    flights = [{"flight_number": "HAT003", "date": "2024-05-19"}, {"flight_number": "HAT290", "date": "2024-05-21"}]
    change = {"reservation_id": "GV1N64", "cabin": "basic_economy", "payment_id": "gift_card_1642017"}
    script = [
        Says(calls=[("get_reservation_details", {"reservation_id": "GV1N64"})]),
        Says(HOSTILE, [("update_reservation_flights", change | {"flights": flights})], reasoning=f"Hmm {HOSTILE}"),
        Says(calls=[(HOSTILE, {})]),
    ]
    with closing(User(tmp_path_factory.mktemp("airline"))) as rig:
        rig.serve(chat(agent=lambda asked: script[asked.turn] if asked.turn < len(script) else None))
        assert rig.run("--tasks", "11,8").outcomes == ["failed"] * 2
        yield rig


def write_rules(folder, names):
    options = [RunOptions(domain="airline")]
    rules = Comparison(profiles=names, baseline=names[0], until_decided=True, margin=0.1, options=options)
    ComparisonFolder(folder).write(rules)


def night(hours):
    """Two GPUs, sampled every two seconds. One is hot for a single sample."""
    for at in range(0, hours * 3600, 2):
        heat = 97 if at == 9002 else 60 + 8 * math.sin(at / 3000)
        readings = (GpuReading(card, 200 + 50 * math.sin(at / 500), None, 2**35, temperature_c=heat) for card in "01")
        yield Sample(at, cpu_percent=12, gpus=tuple(readings))


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """Four quants on 40 tasks. The baseline played for eight hours, and the smallest quant is broken and unfinished."""
    folder, good = tmp_path_factory.mktemp("study"), "P" * 36 + "FFFL"
    played = [[good] * 4, [good] * 4, ["F" + good[1:], *[good] * 3], ["PPF" + "F" * 34 + "E--"]]
    for place, (name, trials) in enumerate(zip(QUANTS, played, strict=True)):

        def calls(task, trial, trials=trials, place=place):
            tool = "Cancel_Reservation" if task in (2, 3) and place == 0 else "get_user_details"
            seat = "12A" if trials[trial][task] == "P" else "30F"
            made = [(tool, {"id": task}), ("pick_seat", {"seat": seat})]
            replies = [Reply(tool_calls=[ToolCall(id="1", name=n, arguments=json.dumps(a))]) for n, a in made]
            replies = [
                Reply(content=f"Hello {place} {trial}"),
                *replies,
                Reply(content="Zürich" * (task == 5) or "Bye"),
            ]
            timed = {"timed_by": "server", "decode_seconds": 9 - 2 * place}
            return [call(reply, prompt_tokens=1000 * (task + 1), **timed) for reply in replies]

        details = {"name": name, "simulator": "customer", "temperature": 0.7, "size": (120 - 25 * place) * 2**30}
        run = write_run(folder / "runs/s" / name, trials, seconds=180, calls=calls, idle=range(10), **details)
        with run.writing() as journal:
            for sample in night(8 * (place == 0)):
                journal.sample(sample)
    write_rules(folder / "runs/s", QUANTS)
    with closing(User(folder)) as rig:
        return reported(rig, "s")
