"""The report in a real Chromium, and hostile text in every view."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from rig.cli.reading import Runs
from rig.schema.chat import Reply
from rig.schema.hardware import GpuReading, Sample
from tests.support.model_server import Says
from tests.support.runs import call, write_run
from tests.support.user import HARD, chat

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
HOSTILE = (
    '</script><script>window.hacked=1</script><img src=x onerror="window.hacked=1"> \x1b[2J\x1b]0;owned\x07 [bold'
    " red]x[/] <!--"
)


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("no Chromium is on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser):
    """Opens a page, and afterwards fails on any request or error."""
    problems, pages = [], []

    def open_page(path, width=1280):
        pages.append(page := browser.new_page(viewport={"width": width, "height": 800}, offline=True))
        page.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
        page.on("console", lambda message: message.type != "error" or problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.goto(path.as_uri())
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


def test_a_run_writes_its_own_report_in_which_a_reply_stays_text(rig, visit):
    write = ("cancel_reservation", {"reservation_id": "EHGLP3"})
    rig.serve(
        chat(
            agent=lambda asked: (
                None if asked.turn else Says(HOSTILE, [write, (HOSTILE, {})], reasoning=f"Hmm {HOSTILE}")
            )
        )
    )
    rig.run("--tasks", HARD[0])
    page = visit(rig.folder / "runs/a/report.html")

    first_screen = page.locator("header")
    assert first_screen.bounding_box()["height"] < 800
    assert all(
        words in first_screen.inner_text()
        for words in ("0 of 1 passed", "95% interval", "tok/s", "rig resume runs/a --limit 50")
    )
    assert drawn(page) == 2 and "simulator" in page.locator(".legend").first.inner_text()
    page.locator(".episodes > details > summary").click()
    assert "extra write by the agent: cancel_reservation" in page.locator(".decisive").inner_text()
    assert "database ended up unlike" in page.locator(".problem").first.inner_text()
    assert HOSTILE in page.locator(".decisive").text_content() and not page.get_by_text("Hmm").is_visible()
    assert page.evaluate("[window.hacked, document.images.length]") == [None, 0]

    shown = rig("show", "a", "--task", HARD[0]).out
    assert "\x1b" not in shown and "\\x1b[2J" in shown and "[bold red]x[/]" in shown


@pytest.fixture
def several(tmp_path):
    def calls(task, _):
        return [call(Reply(content=HOSTILE), prompt_tokens=1000 * (task + 1), timed_by="server")]

    names = ["q8", "q4", "<b>q3|*x*"]
    for place, (name, trials) in enumerate(zip(names, (["PPPF", "PPFF"], ["PPFT", "PEFF"], ["PFF-"]), strict=True)):
        with write_run(
            tmp_path / str(place), trials, name=name, calls=calls, seconds=60 // (place + 1)
        ).writing() as journal:
            for at in range(0, 480, 2):
                journal.sample(Sample(at, gpus=(GpuReading("0", power_w=at, temperature_c=60, memory_bytes=2**34),)))
    return Runs([str(tmp_path / str(place)) for place in range(3)])


@pytest.mark.parametrize("width", [1280, 390])
def test_several_runs(several, tmp_path, visit, width):
    several.write_report(tmp_path / "all.html")
    page = visit(tmp_path / "all.html", width)
    page.locator("summary h2").first.click()
    assert drawn(page) == 3
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert all(
        words in page.inner_text("main") for words in ("<b>q3|*x*", "Pins that differ", "frontier", "GPU W", "GPU °C")
    )
    assert "beaten by" not in page.inner_text("main")  # four tasks show nothing of the kind
    page.locator('.grid button[data-run="q4"][data-task="1"]').click()
    assert page.locator(".episodes .outcome").all_inner_texts() == ["passed", "server_error"]


def test_the_markdown_record_says_what_it_does_not_establish(several, tmp_path):
    several.write_report(tmp_path / "all.md")
    record = (tmp_path / "all.md").read_text()
    assert "&lt;b>q3\\|\\*x\\*" in record and "<b>" not in record
    assert all(
        words in record
        for words in ("A precise score", "its own customer", "2 open episodes", "many tools", "| 3 | timeout |")
    )
