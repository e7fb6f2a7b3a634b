import json
import random
import shutil

import pytest

from rig.analysis.costs import Prices
from rig.analysis.pairing import Pairing
from rig.analysis.pooling import Side, by_model
from rig.cli.reading import Runs
from rig.cli.reporting import write_record
from rig.report.comparison import comparison_lines
from rig.schema.chat import Fault, Reply, ToolCall
from rig.schema.episode import Episode, Outcome
from rig.schema.errors import BadInput
from rig.schema.events import Ended, Regraded, Started
from rig.schema.hardware import GpuReading, Sample
from rig.schema.judging import Judge
from rig.schema.pins import Lock, ServerInfo
from rig.schema.profile import Profile
from rig.schema.run import Run
from tests.support import recordings
from tests.support.runs import BOX, OUTCOMES, call, manifest, write_run


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda folder, trials, **details: write_run(tmp_path / "runs" / folder, trials, **{"name": folder} | details)


def compared(*names, prices=None, **options):
    found = Runs(names, prices).compare(**options)
    return found, "\n".join(comparison_lines(found))


@pytest.mark.parametrize(
    ("a", "b", "verdict", "difference"),
    [
        ("P" * 30 + "F" * 20, "P" * 15 + "F" * 35, "better", 0.3),
        ("P" * 15 + "F" * 35, "P" * 30 + "L" * 20, "worse", -0.3),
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


@pytest.mark.parametrize("letter", "TESI")
def test_a_verdict_holds_whatever_its_open_episodes_do(run, letter):
    run("a", ["P" * 11 + letter * 4]), run("b", ["F" * 11 + "P" * 4]), run("c", ["F" * 15])
    found, shown = compared("a", "b")
    assert [found[key] for key in ("verdict", "pairs", "broken_pairs")] == ["undecided", 11, 4]
    assert [found[key] for key in ("difference_min", "difference", "difference_max")] == [7 / 15, 11 / 15, 11 / 15]
    assert "the verdict depends on them" in shown and "to close" in shown and not found["survives_broken_pairs"]
    assert [compared("a", "c")[0][key] for key in ("verdict", "survives_broken_pairs")] == ["better", True]


def test_no_ending_of_the_open_episodes_changes_a_verdict_or_leaves_the_interval():
    def pairing(rows):
        runs = [Run(name, manifest(name)) for name in "ab"]
        for own, row in zip(runs, rows, strict=True):
            own.episodes = {(str(n), 0): Episode(str(n), 0, Outcome(OUTCOMES[each])) for n, each in enumerate(row)}
        return Pairing(*(Side(own.path, [own]) for own in runs))

    chance, seen = random.Random(0), set()
    for _ in range(100):
        a = chance.choices("PF", k=80)
        ahead, flips = chance.choice("PF"), chance.choice([0, 0.1, 0.5])
        b = [ahead if chance.random() < flips else each for each in a]
        rows = [[chance.choice("TESI") if chance.random() < 0.02 else each for each in row] for row in (a, b)]
        before, after = pairing(rows), pairing([a, b])
        seen.add(verdict := before.verdict(0.1, 0.05))
        assert verdict in ("undecided", after.verdict(0.1, 0.05))
        bounds, truth = before.difference(before.tasks), after.difference(after.tasks).difference
        assert bounds.interval[0] <= bounds.difference_min <= truth <= bounds.difference_max <= bounds.interval[1]
    assert seen == {"better", "worse", "equivalent", "undecided"}


@pytest.mark.parametrize(
    ("calls", "verdict"),
    [
        ([call(completion_tokens=99_999)], "undecided"),
        ([call(completion_tokens=100_000)], "worse"),
        ([call(role="user", completion_tokens=100_000)], "undecided"),
        ([call(completion_tokens=100_000).model_copy(update={"fault": Fault(kind="cut", detail="")})], "undecided"),
        ([call(completion_tokens=None)] * 159, "undecided"),
        ([call(completion_tokens=None)] * 160, "worse"),
    ],
)
def test_a_timeout_is_a_failure_once_it_has_used_the_allowance(run, calls, verdict):
    run("a", ["T" * 10], calls=lambda *_: calls), run("b", ["P" * 10])
    assert compared("a", "b")[0]["verdict"] == verdict


def test_the_allowance_is_more_than_any_pass_needed(run):
    long = {"calls": lambda *_: [call(completion_tokens=150_000)]}
    run("slow", ["T" * 10], **long), run("fast", ["P" * 10], **long)
    found, _ = compared("slow", "fast")
    assert (found["verdict"], found["allowance"]["tokens"]) == ("undecided", 150_001)


def test_nights_of_one_seed_count_once_and_other_seeds_still_pair(run, rig):
    for night in "123":
        run(f"a{night}", ["P" * 5 + "F" * 25], name="a", created=night, temperature=1)
    run("b", ["F" * 30] * 3, temperature=1), run("c", ["F" * 30] * 3, temperature=1, seed=7)
    series = manifest("a").pins.series
    found = rig("compare", series, "b", "--json").json
    assert (found["verdict"], found["distinct_pairs"], found["profiles"][0]["scored"]) == ("undecided", 30, 30)
    assert "60 episodes of a had the task and seed" in " ".join(found["notes"])
    assert "60 episodes of b that a has not run" in " ".join(found["notes"])
    assert compared(series, "c")[0]["distinct_pairs"] == 30


def test_pairs_match_by_seed_and_not_by_the_order_of_the_runs(run):
    run("first", ["PP"], name="a", created="1", seed=1), run("second", ["FF"], name="a", created="2", seed=2)
    run("b", ["FF"], seed=2)
    assert [compared(manifest("a").pins.series, "b")[0][key] for key in ("wins", "ties")] == [0, 2]


@pytest.mark.parametrize("seed", [300, 1])
def test_a_series_names_its_run_of_errors_and_its_unreadable_run(run, rig, seed):
    run("errors", ["E" * 12], name="a", created="1", seed=seed)
    run("stopped", ["PITS" + "-" * 8], name="a", created="2"), run("sound", ["P" * 12], name="a", created="3")
    (run("damaged", ["P" * 12], name="a", created="4").path / "manifest.json").write_text("{")
    run("b", ["F" * 12], seed=seed)
    found = rig("compare", manifest("a").pins.series, "b", "--json").json
    assert (found["verdict"], found["pairs"], found["broken_pairs"]) == ("better", 12, 0)
    assert [each["run"] for each in found["left_out"]] == ["runs/errors", "runs/damaged"]
    assert all(f"{name} is left out" in " ".join(found["notes"]) for name in ("errors", "damaged"))


@pytest.mark.parametrize(
    ("a", "b", "seconds", "is_beaten"),
    [
        ("PF" * 15, "PF" * 15, 10.5, False),
        ("PF" * 15, "PF" * 15, 20, True),
        ("PPPF", "PFFF", 20, False),
        ("P" * 30, "PF" * 15, 10, True),
        ("P" * 30, "PF" * 15, 1, False),
        ("P" * 30, "PT" * 15, 20, False),
    ],
)
def test_beaten_by_needs_evidence(run, a, b, seconds, is_beaten):
    run("a", [a]), run("b", [b], seconds=seconds)
    found, shown = compared("a", "b")
    assert [each["beaten_by"] for each in found["profiles"]] == [[], ["a"] * is_beaten]
    assert ("beaten by a" in shown) == is_beaten


def test_a_probe_or_a_few_tasks_are_not_cited(run, rig):
    run("probe", ["PPPFF"], probe=True), run("few", ["PPPFF" + "-" * 45]), run("slow", ["PPPFF" + "T" * 45])
    run("half", ["P" * 26 + "-" * 24])
    assert [line.split()[0] for line in rig("ls").out.splitlines() if "cite this" in line] == ["runs/half"]


def test_greedy_repeats_are_one_piece_of_evidence(run):
    same = {"calls": lambda task, _: [call(Reply(content=str(task)))]}
    run("a", ["PPPPF"] * 4, **same), run("b", ["FFFFF"] * 4, **same), run("c", ["PPPPF"] * 4), run("d", ["FFFFF"] * 4)
    found, shown = compared("a", "b")
    assert (found["verdict"], found["pairs"], found["distinct_pairs"]) == ("undecided", 20, 5)
    assert "sampling" in shown and "another domain" in shown
    assert [compared("c", "d")[0][key] for key in ("verdict", "scope")] == ["better", "these tasks"]


def test_sampled_trials_all_count_however_they_are_worded(run, rig):
    chance = random.Random(0)
    a, b = (["".join(chance.choices("PF", (rate, 1 - rate), k=10)) for _ in range(20)] for rate in (0.77, 0.565))

    def wording(rows, failure):
        return lambda task, trial: [call(Reply(content="Done" if rows[trial][task] == "P" else failure(trial)))]

    run("a", a, calls=wording(a, str), temperature=0.7), run("b", b, calls=wording(b, lambda _: "No"), temperature=0.7)
    found = rig("compare", "a", "b", "--json").json
    assert (found["verdict"], found["distinct_pairs"]) == ("better", 200)
    assert "temperature" not in " ".join(found["notes"])


@pytest.mark.parametrize(("temperature", "other_varies", "distinct"), [(1, False, 5), (1, True, 20), (0, True, 5)])
def test_a_side_that_never_varies(run, temperature, other_varies, distinct):
    def same(*_):
        return [call()]

    run("a", ["PPPPF"] * 4, calls=same, temperature=temperature)
    run("b", ["FFFFF"] * 4, calls=None if other_varies else same, temperature=1)
    found, shown = compared("a", "b")
    assert (found["distinct_pairs"], "a temperature above 0" in shown) == (distinct, temperature == 0)


def test_a_verdict_that_rests_on_one_task_is_about_these_tasks(run):
    run("a", ["PPFF"] * 12), run("b", ["FPFF"] * 12)
    assert [compared("a", "b")[0][key] for key in ("verdict", "scope")] == ["better", "these tasks"]


def test_several_profiles_share_the_error_rate(run):
    run("a", ["P" * 10]), run("b", ["F" * 10]), run("c", ["F" * 10])
    assert compared("a", "b")[0]["verdict"] == "better"
    assert [pair["verdict"] for pair in compared("a", "b", "c")[0]["comparisons"]] == ["undecided"] * 3


def test_costs_per_correct_task(run):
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
    assert found["pins_that_differ"]["agent.settings.quant"] == ["q8", "q4", "q3"]
    assert "shared or throttled while it played q8" in shown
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
        run("lucky", ["PP--"], name="a", created="1", seed=1),
        run("whole", ["PFFF"], name="a", created="2", seed=2),
        run("rest", ["--PF"], name="a", created="3", seed=1),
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
    write_record(Runs(["a", "b", "c"]), tmp_path / "all.md")
    assert "No task was scored in every one" in (tmp_path / "all.md").read_text()


def test_a_run_of_errors_is_never_the_one_to_cite(run, rig):
    run("sound", ["PF-"], name="a", created="1"), run("broken", ["EEE"], name="a", created="2")
    assert rig("ls", "--json").json[0]["cite"] == "runs/sound"
    assert "3 server_error" in rig("ls").out


@pytest.mark.recordings
def test_a_file_imported_twice_counts_once(rig):
    rig.write("a.json", json.dumps(recordings.load("airline-sonnet45-aide.json.gz")))
    series = [rig("import", "a.json", "--out", out, "--json").json["series"] for out in ("runs/a", "runs/again")]
    shutil.copytree(rig.folder / "runs/a", rig.folder / "b")
    shutil.copytree(rig.folder / "runs/a", rig.folder / "c")
    pooled, single = (rig("compare", name, "b", "--json").json for name in (series[0], "c"))
    assert pooled["pairs"] == single["pairs"] == pooled["profiles"][0]["scored"] > 0


def test_a_rescoring_that_was_tried_is_not_advised_again(run):
    run("a", ["PP"])
    broken = Ended(at=99, task="1", trial=0, outcome=Outcome.GRADER_ERROR, is_whole=True)
    regraded = Regraded(at=99, grader=manifest().pins.benchmark, judged=False, tasks=(), verdicts=(broken,))
    folder, remedies = run("b", ["PP"]), []
    for events in ([Started(at=98, task="1", trial=0), broken], [regraded]):
        with folder.writing() as journal:
            for event in events:
                journal.append(event)
        remedies += [each["command"] or each["advice"] for each in compared("a", "b")[0]["open"]]
    assert remedies[0] == "rig rescore runs/b" and "another --tau2" in remedies[1]


def test_attached_judges_that_only_look_alike_are_not_taken_for_one(run):
    lock = Lock(profile="judge", weights=None, settings={"model": "m"}, effective=ServerInfo())
    for name, port in (("a", 1), ("b", 2), ("c", 2)):
        judge = Judge(
            profile=Profile(name="judge", engine="endpoint", model="m", url=f"http://127.0.0.1:{port}/v1"), lock=lock
        )
        with run(name, ["PF"], name="model").writing() as journal:
            journal.append(
                Regraded(at=99, grader=manifest().pins.benchmark, judged=True, judge=judge, tasks=(), verdicts=())
            )
    assert [len(group) for group in by_model(Runs(list("abc")).runs)] == [1, 2]
    assert ["judges look alike" in compared(*names)[1] for names in ("ab", "bc")] == [True, False]
    run("d", ["PF"])
    with pytest.raises(BadInput, match="--judge P"):
        compared("a", "d")
