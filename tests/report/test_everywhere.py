"""What holds on every part of the page: its width, contrast, charts and print."""

import re

import pytest
from playwright.sync_api import expect

from tests.report.conftest import PHONE, QUANTS, drawn

SIDE_BY_SIDE = f"#open={QUANTS[0]}/airline/2/0&beside={QUANTS[3]}/airline/2/0"
EVERYTHING = "document.querySelectorAll('details').forEach(each => each.open = true)"
CUT_OFF = """() => [...document.querySelectorAll('main *, dialog *')].filter(each => {
    if (!each.checkVisibility() || (each.closest('svg') && each.tagName !== 'text')) return false;
    const chart = each.closest('.chart');
    const [box, within] = [each, chart ?? document.body].map(one => one.getBoundingClientRect());
    const scrolls = !chart && each.clientWidth && each.scrollWidth > each.clientWidth + 1 && !each.matches('.scale');
    return scrolls || (box.width && (box.left < within.left - 1 || box.right > within.right + 1));
}).map(each => each.outerHTML.slice(0, 200))"""
WATCH_PRINTING = """() => addEventListener('beforeprint', () => {
    window.printed = [...document.querySelectorAll('.chart')].map(chart => [
        chart.checkVisibility(),
        chart.querySelector('.main-svg')?.width.baseVal.value,
        chart.querySelector('.xtitle')?.style.fill,
    ]);
})"""
# WCAG's ratio, for every element that holds text.
CONTRASTS = """() => {
    const parts = colour => colour.match(/[\\d.]+/g).map(Number);
    const linear = value => (value /= 255) <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4;
    const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
    const behind = each => {
        const colour = parts(getComputedStyle(each).backgroundColor);
        return colour[3] === 0 ? behind(each.parentElement) : colour;
    };
    const hasText = each => [...each.childNodes].some(node => node.nodeType === 3 && node.data.trim());
    const texts = [...document.querySelectorAll('main *, dialog *')].filter(hasText);
    return texts.filter(each => each.checkVisibility()).map(each => {
        const ink = light(parts(getComputedStyle(each)[each.closest('svg') ? 'fill' : 'color']));
        const paper = light(behind(each));
        return [Math.max(ink, paper) / Math.min(ink, paper), each.outerHTML.slice(0, 200)];
    });
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_nothing_is_cut_off_and_all_text_has_contrast(study, airline, visit, scheme):
    for path, address in ((study, SIDE_BY_SIDE), (airline.folder / "runs/a/report.html", "#open=model/airline/11/0")):
        page = visit(path, color_scheme=scheme)
        page.locator(".run > summary, #runs h2").last.click()
        drawn(page)
        page.goto(path.as_uri() + address + "&q=reservation")
        expect(page.get_by_role("dialog")).to_be_visible()
        page.evaluate(EVERYTHING)
        assert page.evaluate(CUT_OFF) == []
        contrasts = page.evaluate(CONTRASTS)
        assert len(contrasts) > 100 and [each for each in contrasts if each[0] < 4.5] == []


def test_a_table_keeps_its_labels(study, visit, width):
    page = visit(study)
    cell = page.locator("header td").nth(1)
    assert cell.evaluate("e => getComputedStyle(e, '::before').content") == (
        '"difference"' if width == PHONE else "none"
    )
    assert page.get_by_role("columnheader", name="difference").is_visible() == (width != PHONE)


def test_the_power_and_temperature_of_an_eight_hour_run(study, visit):
    page = visit(study)
    sampled, unsampled = page.locator(".run").first, page.locator(".run").last
    for run in (sampled, unsampled):
        run.locator("summary").click()
    drawn(page)
    timeline = sampled.locator(".chart").first
    assert all(words in timeline.text_content() for words in ("GPU power, W", "hottest GPU, °C", "hours since"))
    lines = {line["name"]: line for line in timeline.evaluate("e => e.data.filter(each => each.yaxis)")}
    power, heat = lines["GPU power, W"], lines["hottest GPU, °C"]
    assert [power["x"][-1], min(power["y"]), max(power["y"])] == pytest.approx([8, 300, 500], rel=0.01)
    assert max(heat["y"]) == 97 and len(heat["y"]) < 1100
    assert timeline.locator(".scatterlayer .js-line").first.bounding_box()["width"] > 200

    assert (
        "No GPU's power or temperature was read" in unsampled.inner_text() and "GPU power" not in unsampled.inner_text()
    )


def test_printing_keeps_the_charts_that_were_never_scrolled_to(study, visit):
    page = visit(study, color_scheme="dark")
    charts = page.locator(".chart").count()
    page.evaluate(WATCH_PRINTING)
    assert len(re.findall(rb"/Type /Page\b", page.pdf())) > 4
    assert charts == 14 and page.evaluate("window.printed") == [[True, 640, "rgb(86, 94, 103)"]] * charts
    expect(page.locator(".run[open]")).to_have_count(0)
