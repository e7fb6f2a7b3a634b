"""Money per correct task, for hosted and local models together."""

import pytest

from rig.analysis.costs import Prices
from rig.cli.reading import Runs
from rig.profiles.loading import load_profile
from rig.profiles.varying import varied
from rig.report.comparison import comparison_lines
from rig.schema.episode import Grade
from rig.schema.errors import BadInput
from rig.schema.events import Ended, ModelCallEvent, Started
from rig.schema.hardware import GpuReading, Sample
from rig.schema.profile import Price, RunOptions
from rig.schema.run import Comparison
from rig.store.comparison import ComparisonFolder
from rig.workflows.pricing import reprice
from tests.support.projects import RUN, calls_yes, write_suite
from tests.support.runs import BOX, call, write_run

HOSTED = BOX.model_copy(update={"remote": "api.example.org:https"})


def run(path, letters, price=None, watts=None, **details):
    """Each episode takes 10 s, and 1,000 prompt tokens and 100 generated ones."""
    folder = write_run(path, letters.split(), name=path.name, **details)
    manifest = folder.manifest()
    profiles = manifest.profiles | {"agent": manifest.profiles["agent"].model_copy(update={"price": price or Price()})}
    (path / "manifest.json").write_text(manifest.model_copy(update={"profiles": profiles}).model_dump_json())
    with folder.writing() as journal:
        for at in range(0, 10 * len(letters) + 1, 10) if watts else ():
            journal.sample(Sample(at, gpus=(GpuReading("0", power_w=watts),)))
    return str(path)


def money(found):
    return [each["per_correct_task"]["money"] for each in found["profiles"]]


def test_hosted_and_local_models_are_ranked_by_money(tmp_path):
    local = run(tmp_path / "local", "PF" * 20, watts=360)
    hosted = run(tmp_path / "hosted", "PF" * 20, Price(input=3, output=15), watts=50, machine=HOSTED)
    found = Runs([local, hosted], Prices(kwh=0.3)).compare()
    assert money(found) == pytest.approx([2 * 0.001 * 0.3, 2 * 0.0045])
    assert (found["frontier_cost"], found["profiles"][1]["beaten_by"]) == ("money", ["local"])
    assert "0.000600" in (shown := "\n".join(comparison_lines(found))) and "only the agent's tokens" in shown

    found = Runs([local, hosted], Prices(million_tokens=(1, 1))).compare()
    assert money(found) == pytest.approx([2 * 0.0011, 2 * 0.0045])


def test_an_unknown_cost_is_never_the_cheapest_and_a_free_one_is(tmp_path):
    paid = run(tmp_path / "paid", "P" * 40, Price(input=1, output=1))
    unpriced = run(tmp_path / "unpriced", "P" * 40, watts=50, machine=HOSTED)
    found = Runs([paid, unpriced], Prices(kwh=0.3)).compare()
    assert (money(found)[1], found["frontier_cost"], found["profiles"][0]["on_frontier"]) == (None, "tokens", True)
    assert any("Money is unknown for unpriced" in note for note in found["notes"])

    free = run(tmp_path / "free", "P" * 40, Price(input=0, output=0))
    found = Runs([paid, free], Prices()).compare()
    assert (money(found)[1], [each["beaten_by"] for each in found["profiles"]]) == (0, [["free"], []])


@pytest.mark.parametrize(("cached", "cost"), [(800, 200 * 2 + 800 * 0.5 + 1000), (None, 1000 * 2 + 1000)])
def test_cached_tokens_have_their_own_price_where_they_are_counted(tmp_path, cached, cost):
    price, calls = Price(input=2, cached_input=0.5, output=10), lambda *_: [call(cached_tokens=cached)]
    runs = [run(tmp_path / name, "P", price, calls=calls) for name in "ab"]
    assert money(Runs(runs, Prices()).compare())[0] == pytest.approx(cost / 1e6)


def test_a_study_prices_only_the_tasks_that_all_have_scored(tmp_path):
    run(tmp_path / "base", "PPFF", watts=360)
    run(tmp_path / "hosted", "PF--", Price(input=3, output=15), machine=HOSTED)
    rules = {"until_decided": False, "margin": 0.1, "baseline": "base", "options": [RunOptions(domain="airline")]}
    ComparisonFolder(tmp_path).write(Comparison(profiles=("base", "hosted"), **rules))
    table, lines = Runs([str(tmp_path)], Prices(kwh=0.3)).result()
    assert money(table) == pytest.approx([0.001 * 0.3, 2 * 0.0045])
    assert all(
        words in "\n".join(lines(table)) for words in ("money per correct task", "0.00900", "only the 2 episodes")
    )


def test_a_study_does_not_favour_a_profile_that_repeated_the_cheap_benchmark(tmp_path):
    for name, trials in (("base", 5), ("other", 1)):
        for domain, tokens, letters in (("airline", 100, "PP\n" * trials), ("retail", 900, "PP")):
            calls = lambda *_, tokens=tokens: [call(completion_tokens=tokens)]  # noqa: E731
            run(tmp_path / domain / name, letters, Price(input=0, output=1), calls=calls, domain=domain)
    options = [RunOptions(domain=domain) for domain in ("airline", "retail")]
    rules = Comparison(profiles=("base", "other"), until_decided=False, margin=0.1, baseline="base", options=options)
    ComparisonFolder(tmp_path).write(rules)
    assert money(Runs([str(tmp_path)]).result()[0]) == pytest.approx([500e-6] * 2)


def test_episodes_that_ran_at_once_share_their_energy(tmp_path):
    """Four at once draw 360 W for 10 s. Only one of them is compared."""
    folder = write_run(tmp_path / "wide", ["----"], name="wide")
    manifest = folder.manifest()
    pins = manifest.pins.model_copy(update={"concurrency": 4})
    (folder.path / "manifest.json").write_text(manifest.model_copy(update={"pins": pins}).model_dump_json())
    with folder.writing() as journal:
        for key in ({"task": task, "trial": 0} for task in "0123"):
            journal.append(Started(at=0, **key))
            journal.append(ModelCallEvent(at=0, call=call(), charged_seconds=10, **key))
            journal.append(Ended(at=10, outcome="passed", grade=Grade(reward=1), **key))
        for at in (0, 10):
            journal.sample(Sample(at, gpus=(GpuReading("0", power_w=360),)))
    found = Runs([str(folder.path), run(tmp_path / "one", "P---", watts=360)], Prices(kwh=1)).compare()
    assert money(found) == pytest.approx([0.001 / 4, 0.001])


def test_a_reply_that_was_cut_off_is_not_taken_to_be_free(tmp_path):
    runs = [run(tmp_path / name, letters, Price(input=1, output=1)) for name, letters in (("a", "PT"), ("b", "PF"))]
    ComparisonFolder(tmp_path).write(
        Comparison(profiles=("a", "b"), until_decided=False, margin=0.1, baseline="b", options=[RunOptions(domain="x")])
    )
    for found in (Runs(runs).compare(), Runs([str(tmp_path)]).result()[0]):
        assert any(note.startswith("Money may be too low for a:") for note in found["notes"])


def test_a_remote_profile_with_only_a_price_of_energy_takes_the_token_price(tmp_path):
    runs = [run(tmp_path / name, "PP", Price(kwh=0.3), machine=HOSTED) for name in "ab"]
    found = Runs(runs, Prices(million_tokens=(1, 1))).compare()
    assert money(found) == pytest.approx([0.0011] * 2)


@pytest.mark.parametrize(
    ("values", "today", "price"),
    [
        ({}, 'url = "http://a.example:99"', Price(input=5, output=5, kwh=7)),
        ({}, 'url = "http://b.example"', Price(input=1, output=1, kwh=2)),
        ({"model": "n"}, 'url = "http://a.example"', Price(kwh=7)),
    ],
)
def test_a_changed_price_counts_for_the_same_model_and_provider(tmp_path, values, today, price):
    file, text = (
        tmp_path / "p.toml",
        'engine = "endpoint"\nmodel = "m"\n{}\nprice = {{input = {n}, output = {n}, kwh = {}}}',
    )
    file.write_text(text.format('url = "http://a.example"', 2, n=1))
    played = write_run(tmp_path / "a", ["P"]).read()
    agent = varied(load_profile(str(file)), values)
    played.manifest = played.manifest.model_copy(update={"profiles": {"agent": agent}})
    file.write_text(text.format(today, 7, n=5))
    reprice([played], Prices())
    assert played.profile.price == price


def test_a_price_that_is_added_or_changed_later_counts_and_changes_no_series(rig):
    write_suite(rig)
    rig.serve(calls_yes), rig.serve(calls_yes, "other", "price = {input = 0, output = 1}")
    first = rig(*RUN, "--profile", "other", "--limit", 1).json
    assert money(first) == [None, pytest.approx(40e-6)]
    for name, price in (("model", 100), ("other", 2)):
        profile = rig.folder / f"profiles/{name}.toml"
        profile.write_text(f"{profile.read_text().partition('price')[0]}price = {{input = 0, output = {price}}}")
    resumed = rig("resume", "a", "--limit", 2, "--json").json
    assert [each["series"] for each in resumed["profiles"]] == [each["series"] for each in first["profiles"]]
    assert money(rig("compare", "a", "--json").json) == pytest.approx([4000e-6, 80e-6])


def test_a_price_is_whole_and_stays_with_its_model(tmp_path):
    def load(text):
        (tmp_path / "child.toml").write_text(f'extends = "parent.toml"\n{text}')
        return load_profile(str(tmp_path / "child.toml"))

    (tmp_path / "parent.toml").write_text('model = "a"\nprice = {input = 1, output = 2}')
    assert load("price.output = 3").price == Price(input=1, output=3) == load('model = "a"\nprice.output = 3').price
    assert load('model = "b"').price == Price()
    assert load("price.output = 3").serving() == load("").serving()
    with pytest.raises(BadInput, match=r"price\.input"):
        load("price.input = -1")
    for text, says in (('model = "b"\nprice.input = 1', "give both"), ('price.input = "0,30"', "like 0.30")):
        with pytest.raises(BadInput, match=says):
            load(text)
