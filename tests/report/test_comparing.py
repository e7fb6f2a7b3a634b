"""Several profiles and benchmarks on one page."""

import json
import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markupsafe import Markup
from playwright.sync_api import expect

from rig.report.names import short_names
from rig.schema.profile import RunOptions
from rig.schema.run import Comparison
from rig.store.comparison import ComparisonFolder
from tests.drift.conftest import turns  # noqa: F401
from tests.drift.fake_llama import FakeLlama
from tests.report.conftest import LAPTOP, PHONE, QUANTS, drawn, reported, write_rules
from tests.report.test_everywhere import CUT_OFF
from tests.support.model_server import Says
from tests.support.runs import manifest, write_run


def test_a_studys_first_screen_says_which_quant_to_choose(study, visit, width):
    page = visit(study)
    header = page.locator("header")
    expect(header.locator("h1")).to_have_text(f"Choose {QUANTS[2]}")
    assert header.locator("td[data-label=verdict]").all_inner_texts() == ["baseline", *["no worse"] * 2, "worse", ""]
    assert re.fullmatch(r"doing nothing\s+25% to 26%\s*", header.locator("tr").last.inner_text())
    assert {"Baseline", "Pair", "Point", "95% interval", "No worse", "Doing nothing", "Decode"} <= set(
        header.locator(".terms dt").all_inner_texts()
    )
    if width == LAPTOP:
        expect(header.locator(".chart").last).to_be_in_viewport(ratio=1)
    assert drawn(page) == 2
    by_size, by_speed = (chart.locator(".x2tick").all_text_contents() for chart in header.locator(".chart").all())
    assert by_size == by_speed[::-1] == ["…Q2_K", "…Q4_K_M", "…Q5_K_M", "…Q8_0"]


def first_screen(rig, *runs):
    """Its words, without a browser."""
    header = re.search("<header.*</header>", reported(rig, *runs).read_text(), re.DOTALL)[0]
    return Markup(header.replace("<", " <")).striptags()


@pytest.mark.parametrize("sizes", [(1, 2), (None, None)])
def test_no_quant_is_chosen_for_matching_a_baseline_that_only_does_nothing(rig, sizes):
    for size, name in zip(sizes, ("q4", "q8"), strict=True):
        write_run(rig.folder / "s" / name, ["PF" * 40], name=name, idle=range(0, 80, 2), size=size)
    write_rules(rig.folder / "s", ["q8", "q4"])
    words = first_screen(rig, "s")
    assert "to be no worse than q8" in words and "no reason to choose" in words and "Choose" not in words
    assert words.endswith("rig analyze s")


def test_a_profile_that_never_started_is_named_beside_the_one_that_did(rig):
    write_run(rig.folder / "s/q8", ["PF"], name="q8")
    rules = Comparison(profiles=["q8", "q4"], until_decided=False, margin=0.1, options=[RunOptions(domain="airline")])
    ComparisonFolder(rig.folder / "s").write(rules)
    words = first_screen(rig, "s")
    assert "'q4' has no results" in words and words.endswith("rig resume s")


def test_twelve_quants_keep_their_names_apart(rig, visit):
    names = [f"a-long-model-name-UD-Q{bits}_K_{size}" for bits in range(2, 8) for size in ("S", "XL")]
    for place, name in enumerate(names):
        write_run(rig.folder / "s" / name, ["PPF" if place else "PFF"], name=name, size=(60 + place) * 2**30)
    write_rules(rig.folder / "s", names)
    page = visit(reported(rig, "s"))
    assert drawn(page) == 2 and page.evaluate(CUT_OFF) == []
    for chart in page.locator(".chart:visible").all():
        boxes = chart.locator(".x2tick text").evaluate_all("all => all.map(each => each.getBoundingClientRect())")
        assert len(boxes) == 12 and all(one["right"] <= other["left"] for one, other in pairwise(boxes))


def test_runs_of_a_pooled_series_keep_their_profile_and_do_not_flip_against_each_other(rig):
    for folder, name, outcomes, seed in (("a", "q8", "PF", 1), ("b", "q8", "FP", 2), ("c", "q4", "F-", 1)):
        write_run(rig.folder / "runs" / folder, [outcomes], name=name, seed=seed, temperature=1)
    series = manifest("q8").pins.series
    episodes = map(json.loads, re.findall('class="episode">(.*)</script>', reported(rig, series, "c").read_text()))
    flips = [each["flip"] for each in episodes if each["flip"]]
    assert flips == [{"open": "q8@runs/a/airline/0/0", "beside": "q4/airline/0/0"}]


def test_runs_that_were_graded_apart_are_given_one_source_to_rescore_with(rig):
    for name in "ab":
        write_run(rig.folder / name, ["PF"], name=name, data=name)
    stored = rig.folder / "b/manifest.json"
    stored.write_text(stored.read_text().replace('"pin"', '"another"'))
    assert first_screen(rig, "a", "b").endswith("rig rescore a --tau2 pin; rig rescore b --tau2 pin")


def test_a_flipped_task_opens_side_by_side_where_it_parts(study, visit, width):
    page = visit(study)
    page.get_by_label("Show all 40 tasks").check()
    row = page.locator(".grid tr", has=page.get_by_role("rowheader", name="2", exact=True))
    row.get_by_role("link", name="side by side").click()
    expect(page.locator(".parting")).to_be_in_viewport()
    ours, theirs = page.locator(".parting + .pair > .step").all()
    assert "tool call 1" in page.inner_text(".parting")
    assert "Cancel_Reservation" in ours.inner_text() and "…Q8_0" in ours.inner_text()
    assert "get_user_details" in theirs.inner_text() and "…Q2_K" in theirs.inner_text()
    assert (ours.bounding_box()["y"] == theirs.bounding_box()["y"]) == (width == LAPTOP)

    page.go_back()
    page.get_by_role("link", name="35 of 40 tasks flipped").click()
    page.locator(".episodes a").first.click()
    expect(page.locator(".parting")).to_contain_text("tool call 2")
    assert re.findall(r'"seat": "(\w+)"', page.inner_text(".parting + .pair")) == ["12A", "30F"]


def test_failed_and_not_run_look_different(study, visit):
    page = visit(study)
    page.get_by_label("Show all 40 tasks").check()
    looks = {
        words: page.locator(".cell")
        .get_by_text(words, exact=True)
        .first.evaluate("e => getComputedStyle(e).background")
        for words in ("passed", "failed", "server error", "not run")
    }
    assert len(set(looks.values())) == 4


def test_runs_of_several_benchmarks_compare_within_each(rig, visit):
    played = {("q8", "airline"): "PPPF", ("<b>q4", "airline"): "PFFFF", ("q8", "retail"): "PF"}
    for place, ((name, domain), outcomes) in enumerate(played.items()):
        write_run(rig.folder / str(place), [outcomes], name=name, domain=domain, data=domain, idle=[0])
    page = visit(reported(rig, 0, 1, 2))
    rows = [row.locator("th, td").all_inner_texts() for row in page.locator("header tbody tr").all()]
    assert rows[:2] == [["q8", "75% of 4", "50% of 2"], ["<b>q4", "20% of 5", "not run"]]
    assert rows[2] == ["doing nothing", "20% to 25%", "50%"]  # on the same tasks as the scores above
    assert "q8 against <b>q4 is undecided" in page.inner_text("main") and "graded alike" not in page.inner_text("main")
    assert "not charted against size" in page.inner_text("header")


@pytest.mark.parametrize("width", [PHONE])
def test_drift_and_bench_of_the_same_models_are_included(rig, turns, visit):  # noqa: F811
    for name, change in (("base", 0), ("near", 0.1)):
        FakeLlama(rig, name, change)
    for name in ("model", "other"):
        rig.serve(lambda _: Says("Yes.", delay=0.002), name)
    assert rig("drift", "--baseline", "base", "--profile", "near", *turns, "--out", "runs/d").status == 0
    for name in ("model", "other"):
        assert rig("bench", "--profile", name, *turns, "--rounds", 2, "--turns", 2, "--out", f"runs/{name}").status == 0
    assert rig("run", "--profile", "model", "--suite", "selection", "--limit", 1, "--no-preflight", "--out", "a").out

    words = visit(reported(rig, "a")).inner_text("main")
    assert "rig bench · runs/model" in words and "runs/other" not in words and "rig drift" not in words
    assert "noise floor" in visit(reported(rig, "a", "d")).inner_text("main")


@given(st.sets(st.from_regex(r"(long-model-name-)?([ab]{1,9}[-_/]){0,3}[ab]{1,2}(-instruct-gguf)?", fullmatch=True)))
def test_short_names_stay_apart_and_are_part_of_the_name(names):
    short = short_names(sorted(names))
    assert len(set(short.values())) == len(names)
    assert all(words.strip("…") and words.strip("…") in name for name, words in short.items())
