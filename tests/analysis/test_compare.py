import pytest

from rig.analysis.costs import Prices
from rig.cli.reading import Runs
from rig.protocol.chat import Reply, ToolCall
from rig.protocol.errors import BadInput
from rig.protocol.hardware import GpuReading, Sample
from rig.report.comparison import comparison_lines
from tests.support.runs import BOX, call, write_run


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda folder, trials, **details: write_run(tmp_path / "runs" / folder, trials, **{"name": folder} | details)


def compared(*names, **options):
    found = Runs(names).compare(**options)
    return found, "\n".join(comparison_lines(found))


@pytest.mark.parametrize(
    ("a", "b", "verdict", "difference"),
    [
        ("P" * 30 + "F" * 20, "P" * 15 + "F" * 35, "better", 0.3),
        ("P" * 15 + "T" * 35, "P" * 30 + "L" * 20, "worse", -0.3),
        ("PF" * 30, "PF" * 30, "equivalent", 0),
        ("PPP", "FFF", "undecided", 1),
        ("PPP", "PPP", "undecided", 0),
        ("PPF-", "-FFP", "undecided", 0.5),
    ],
)
def test_verdicts(run, a, b, verdict, difference):
    run("a", [a]), run("b", [b])
    found, _ = compared("a", "b")
    assert (found["verdict"], found["difference"]) == (verdict, pytest.approx(difference))
    assert found["scope"] == (None if verdict == "undecided" else "tasks like these")
    assert found["interval"][0] <= difference <= found["interval"][1]
    assert bool(found["needed"] and found["needed"]["hours"]) == (verdict == "undecided")


def test_broken_pairs_are_counted_apart_and_may_overturn_the_verdict(run):
    run("a", ["P" * 11 + "E" * 4 + "P"]), run("b", ["F" * 11 + "P" * 4 + "I"]), run("c", ["F" * 11 + "F" * 4 + "-"])
    found, shown = compared("a", "b")
    assert (found["verdict"], found["pairs"], found["broken_pairs"], found["survives_broken_pairs"]) == (
        "better",
        11,
        5,
        False,
    )
    assert "could change with them" in shown
    assert compared("a", "c")[0]["survives_broken_pairs"]


def test_greedy_repeats_are_one_piece_of_evidence(run):
    same = {"calls": lambda task, _: [call(Reply(content=str(task)))]}
    run("a", ["PPPPF"] * 4, **same), run("b", ["FFFFF"] * 4, **same), run("c", ["PPPPF"] * 4), run("d", ["FFFFF"] * 4)
    found, shown = compared("a", "b")
    assert (found["verdict"], found["pairs"], found["distinct_pairs"]) == ("undecided", 20, 5)
    assert "sampling" in shown and "another domain" in shown
    assert [compared("c", "d")[0][key] for key in ("verdict", "scope")] == ["better", "these tasks"]


def test_a_verdict_that_rests_on_one_task_is_about_these_tasks(run):
    run("a", ["PPFF"] * 12), run("b", ["FPFF"] * 12)
    assert [compared("a", "b")[0][key] for key in ("verdict", "scope")] == ["better", "these tasks"]


def test_several_profiles_share_the_error_rate(run):
    run("a", ["P" * 10]), run("b", ["F" * 10]), run("c", ["F" * 10])
    assert compared("a", "b")[0]["verdict"] == "better"
    assert [pair["verdict"] for pair in compared("a", "b", "c")[0]["comparisons"]] == ["undecided"] * 3


def test_costs_per_correct_task_and_the_frontier(run):
    folder = run("q8", ["PPPF"], seconds=90)
    run("q4", ["PPFF"], seconds=30, idle={0}), run("q3", ["PFFF"], seconds=60)
    with folder.writing() as journal:
        for at in range(0, 361, 10):
            journal.sample(Sample(at, gpus=(GpuReading("0", power_w=300),), shared=True))
    found, shown = compared("q8", "q4", "q3", prices=Prices(kwh=0.3, million_tokens=(1, 10)))
    assert found["profiles"][0]["per_correct_task"] == pytest.approx(
        {"minutes": 2, "energy_wh": 10, "tokens": 400 / 3, "money": (0.03 * 0.3 + 4000e-6 + 4000e-6) / 3}
    )
    assert found["profiles"][1]["per_correct_task"]["money"] is None  # its energy is unknown
    assert [each["beaten_by"] for each in found["profiles"]] == [[], [], ["q8", "q4"]]
    assert found["pins_that_differ"]["agent.settings.quant"] == ["q8", "q4", "q3"]
    assert "shared or throttled under q8" in shown
    assert "Self-play changed the simulator" in shown
    assert compared("q4", "q3")[0]["beyond_do_nothing"]["difference"] == pytest.approx(1 / 3)


def test_other_hardware_withholds_timings_and_other_data_is_refused(run):
    run("a", ["PF"], simulator="s"), run("b", ["PF"], simulator="s", machine=BOX.model_copy(update={"cpu": "another"}))
    found, shown = compared("a", "b")
    assert (found["profiles"][0]["decode_tps"], found["profiles"][0]["per_correct_task"]["minutes"]) == (None, None)
    assert "withheld" in shown and "simulator" not in shown and found["frontier_cost"] == "tokens"
    run("c", ["PF"], data="2")
    with pytest.raises(BadInput, match="data_hash"):
        compared("a", "c")
    with pytest.raises(BadInput, match="named twice"):
        compared("a", "runs/a")


def test_a_flip_shows_the_first_call_that_differs(run):
    def calling(*arguments):
        return lambda *_: [
            call(Reply(tool_calls=[ToolCall(id=each, name="book", arguments=each)])) for each in arguments
        ]

    (
        run("a", ["PP"], calls=calling('{"a": 1, "b": 2}', '{"seat": 1}')),
        run("b", ["PF"], calls=calling('{"b":2,"a":1}', '{"seat": 2}')),
    )
    [flip] = compared("a", "b")[0]["flips"]
    assert (flip["task"], flip["call"], flip["a_call"], flip["b_call"]) == (
        "1",
        2,
        'book({"seat": 1})',
        'book({"seat": 2})',
    )


def test_a_series_pools_its_nights_and_ls_cites_the_largest(run, rig):
    (
        run("lucky", ["PP--"], name="a", created="1"),
        run("whole", ["PFFF"], name="a", created="2"),
        run("rest", ["--PF"], name="a", created="3"),
    )
    run("b", ["FFFF"] * 2)
    (rig.folder / "runs/broken").mkdir()
    (rig.folder / "runs/broken/manifest.json").write_text("{")
    listed = rig("ls", "--json").json
    series = next(each for each in listed if each["profile"] == "a")
    assert (series["cite"], [each["superseded_by"] for each in series["runs"]]) == (
        "runs/whole",
        ["runs/whole", None, "runs/whole"],
    )
    found = rig("compare", series["series"], "b", "--json").json
    assert (found["pairs"], found["difference"]) == (8, 0.5)


def test_runs_with_little_in_common_say_so(run, tmp_path):
    run("a", ["FF--"]), run("b", ["PPPP"]), run("c", ["--PP"])
    found, _ = compared("a", "c")
    assert (found["pairs"], found["difference"], found["needed"]) == (0, None, None)
    assert "cover only the 2 tasks" in compared("a", "b")[1]
    Runs(["a", "b", "c"]).write_report(tmp_path / "all.md")
    assert "No task was scored in every one" in (tmp_path / "all.md").read_text()


def test_a_run_of_errors_is_never_the_one_to_cite(run, rig):
    run("sound", ["PF-"], name="a", created="1"), run("broken", ["EEE"], name="a", created="2")
    assert rig("ls", "--json").json[0]["cite"] == "runs/sound"
    assert "3 server_error" in rig("ls").out
