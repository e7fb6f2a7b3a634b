"""Finding an episode, and sharing the way to it."""

from playwright.sync_api import expect

from tests.report.conftest import QUANTS, drawn


def test_search_and_filters(study, visit):
    page = visit(study)
    search, count = page.get_by_role("searchbox"), page.locator("output")
    for query, found in (("cancel_reservation", 8), ("ZÜRICH", 13), ("zürich 30f", 1), ('"hello 3 0"', 38)):
        search.fill(query)
        expect(count).to_have_text(f"{found} of 518 episodes")
    assert page.locator(".excerpt mark").first.inner_text() == "Hello 3 0"

    search.fill("no such (words")
    expect(count).to_contain_text("None of the 518 episodes matches")
    page.get_by_role("button", name="Clear filters").click()
    expect(count).to_have_text("518 of 518 episodes")
    expect(search).to_have_value("")

    page.get_by_label("Outcome").select_option("did not pass")
    page.get_by_role("combobox", name="Profile").select_option(QUANTS[0])
    assert sorted(page.locator(".episodes .outcome").all_inner_texts()) == ["failed"] * 12 + ["loop"] * 4
    page.get_by_role("textbox", name="Task").fill("3")
    expect(count).to_contain_text("None of")  # task 3 passed, and 36 to 39 are other tasks


def test_the_address_holds_the_filters_and_the_open_conversation(study, visit):
    page = visit(study)
    count, dialog = page.locator("output"), page.get_by_role("dialog")
    page.get_by_role("searchbox").press_sequentially("cancel_")
    page.locator(".episodes a").first.click()
    expect(dialog).to_contain_text("Task 2")
    dialog.get_by_role("link", name="3", exact=True).click()

    page.reload()
    for each in (page, visit(study, "#" + page.url.partition("#")[2])):
        expect(each.locator('.step[data-number="3"]')).to_be_focused()
        expect(each.locator("output")).to_have_text("8 of 518 episodes")
    page.go_back()
    page.go_back()
    expect(dialog).to_be_hidden()
    expect(page.get_by_role("searchbox")).to_have_value("cancel_")
    page.go_back()
    expect(count).to_have_text("518 of 518 episodes")
    page.go_forward()
    page.go_forward()
    expect(dialog).to_contain_text("Task 2")

    expect(visit(study, "#open=gone").get_by_role("dialog")).to_contain_text("No such episode")


def test_the_keyboard_reaches_the_search_and_focus_follows_an_episode(study, visit):
    page = visit(study)
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("searchbox")).to_be_focused()
    row = page.locator(".episodes a").nth(2)
    row.press("Enter")
    expect(page.locator("dialog h2")).to_be_focused()
    page.keyboard.press("Escape")
    expect(row).to_be_focused()
    page.wait_for_url(lambda url: "open=" not in url)
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()


def test_timeline_bars_and_grid_cells_open_their_episodes(study, visit):
    page = visit(study)
    row = page.locator(".grid tr", has=page.get_by_role("rowheader", name="0", exact=True))
    row.get_by_role("link", name="3 of 4 passed").click()
    assert page.locator(".episodes .outcome").all_inner_texts() == ["failed", "passed", "passed", "passed"]
    row.get_by_role("link", name="passed", exact=True).click()
    expect(page.locator("dialog .context")).to_contain_text(QUANTS[3])
    page.get_by_role("button", name="Close").click()

    page.locator(".run > summary").last.click()
    drawn(page)
    bar = page.locator(".run[open] .barlayer .trace").last.locator("path")
    bar.scroll_into_view_if_needed()
    box = bar.bounding_box()
    press = page.touchscreen.tap if page.viewport_size["width"] < 500 else page.mouse.click
    press(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(page.locator("dialog h2")).to_have_text("Task 37")
    expect(page.locator("dialog .outcome")).to_have_text("server error")
