"""`rig run` with a baseline, several benchmarks and several nights."""

import json
import re
from random import Random

import pytest

from rig.runner.scheduler import Scheduler
from rig.schema.episode import Episode, Outcome
from tests.runner.test_comparison import write_suite
from tests.runner.test_scheduler import Run
from tests.support.model_server import Says
from tests.support.user import OFFLINE, chat, eventually

SAMPLED = "agent.temperature = 0.7\n"
JOBS = "--suite", "jobs.json", "--no-preflight"
STUDY = "run", "--baseline", "base", *JOBS


def quant(rate=1.0, hangs_after=None):
    """Passes that share of the jobs, and only chats in tau2."""
    served = []

    def respond(asked):
        served.append(asked)
        if hangs_after is not None and len(served) > hangs_after:
            return Says(then="hang")
        if not (job := asked.messages[-1]["content"]).startswith("Job"):
            return chat()(asked)
        words = f"{job} {asked.body['seed'] * asked.body['temperature']}"
        return Says(words, calls=[("act", {})] if Random(words).random() < rate else [])

    return respond


def serve(rig, jobs=40, settings=SAMPLED, **rates):
    write_suite(rig, jobs)
    return [rig.serve(quant(rate), name, settings) for name, rate in rates.items()]


def profiles(*names):
    return [word for name in names for word in ("--profile", name)]


def verdicts(result):
    return {each["profile"]: each["verdict"] for each in result.json["against_baseline"]}


def counts(*servers):
    return [len(server.requests) for server in servers]


def test_each_profile_gets_a_verdict_and_an_added_one_plays_alone(rig):
    base, same, broken, late = serve(rig, base=1, same=1, broken=0, late=0.3)
    command = *STUDY, "--until-decided", "--json", *profiles("same", "broken")
    first = rig(*command, "--notify", "cat >> told # s3cret")
    assert (verdicts(first), first.json["state"]) == ({"same": "no_worse", "broken": "worse"}, "complete")
    assert first.json["against_baseline"][1]["difference"] == -1
    before = counts(base, same, broken)
    assert before[2] < before[1] < 160
    told = rig.folder / "told"
    eventually(lambda: told.exists() and all(each in told.read_text() for each in ("is worse than base", "complete")))
    assert not any(b"s3cret" in path.read_bytes() for path in rig.folder.glob("runs/**/*") if path.is_file())

    added = rig(*command, "--profile", "late")
    assert (added.json["run"], "Continuing" in added.err) == (first.json["run"], True)
    assert verdicts(added) == verdicts(first) | {"late": "worse"} == verdicts(rig("show", "--json"))
    assert counts(base, same, broken) == before and late.requests


@pytest.mark.parametrize("until_decided", [(), ("--until-decided",)])
def test_a_profile_that_is_worse_on_cheap_tasks_is_spared_tau2(rig, until_decided):
    base, same, broken, _ = serve(rig, 30, base=1, same=1, broken=0, sim=1)
    tau2 = "--domain", "airline", *OFFLINE, "--user", "sim", "--max-steps", "3", "--trials", "1", "--limit", "20"
    result = rig(*STUDY, *tau2, *profiles("same", "broken"), *until_decided, "--json")
    assert (verdicts(result), result.json["state"]) == ({"same": "undecided", "broken": "worse"}, "complete")
    for server, plays_tau2 in (base, True), (same, True), (broken, False):
        is_job = [asked.messages[-1]["content"].startswith("Job") for asked in server.requests]
        assert (is_job == sorted(is_job, reverse=True), not all(is_job)) == (True, plays_tau2)
    assert len(result.json["runs"]) == 6 and len(list(rig.folder.glob("runs/**/rig.log"))) == 1
    assert "spared tau2" in rig("show").out
    for name in "all.html", "all.md":
        assert rig("report", result.json["run"], "--out", name).status == 0
        assert "spared tau2" in (rig.folder / name).read_text()


def test_the_same_command_continues_and_then_starts_anew(rig):
    write_suite(rig, 8)
    stalling = rig.serve(quant(hangs_after=3))
    command = "run", "--profile", "model", *JOBS, "--json"
    live = rig.start(*command)
    eventually(lambda: len(stalling.requests) == 4)
    assert rig("show", "--json").json["state"] == "running" and "running, last active" in rig("ls").out
    live.kill(), live.wait()
    stopped = rig("show", "--json").json
    assert (stopped["state"], stopped["passed"], stopped["seconds_left"] > 0) == ("stopped", 3, True)

    stalling.respond = quant()
    continued = rig(*command)
    assert [continued.json[key] for key in ("run", "state", "passed")] == [stopped["run"], "complete", 8]
    assert "--fresh" in continued.err and len(stalling.requests) == 9
    assert rig(*command, "--out", stopped["run"]).json["passed"] == 8 and len(stalling.requests) == 9
    assert rig(*command).json["run"] != stopped["run"] and len(stalling.requests) == 17


@pytest.mark.parametrize("change", ["--fresh", "--seed=1", "--limit=5", "the tasks", "nothing, with resume"])
def test_only_the_same_command_continues(rig, change):
    write_suite(rig, 8)
    server = rig.serve(quant(hangs_after=2))
    command = "run", "--profile", "model", *JOBS, "--json"
    live = rig.start(*command)
    eventually(lambda: len(server.requests) == 3)
    live.terminate()
    first, server.respond = rig.finish(live).json["run"], quant()
    if change == "the tasks":
        write_suite(rig, 9)
    again = rig("resume", "--json") if "resume" in change else rig(*command, *[change] * change.startswith("-"))
    assert (again.json["state"], again.json["run"] == first) == ("complete", "resume" in change)


def test_an_earlier_run_is_a_baseline_that_is_not_paid_for_again(rig):
    base, same = serve(rig, base=1, same=1)
    rig("run", "--profile", "base", *JOBS, "--trials", "2", "--limit", "30", "--seed", "5", "--out", "runs/base")
    command = "run", "--baseline", "runs/base", "--profile", "same", "--no-preflight", "--json"
    result = rig(*command, "--trials", "4")
    assert (verdicts(result), result.json["against_baseline"][0]["pairs"]) == ({"same": "no_worse"}, 60)
    assert counts(base, same) == [60, 60]
    assert "has not played airline" in rig(*command, "--domain", "airline").error(2)


def test_greedy_trials_are_neither_planned_nor_played_nor_promised(rig):
    servers = serve(rig, 10, "", base=1, same=1)
    arguments = *STUDY[1:], "--profile", "same", "--until-decided", "--trials", "20"
    planned = rig("plan", *arguments, "--json").json
    assert (planned["episodes"], planned["outlook"]["pairs"]) == (20, {"trace": 10})
    before = counts(*servers)
    result = rig("run", *arguments, "--json")
    assert "can clear no profile" in result.err and "temperature above 0" in result.err
    assert "The plan has none left" in result.json["against_baseline"][0]["needs"]
    assert (verdicts(result), counts(*servers)) == ({"same": "undecided"}, [each + 10 for each in before])


def test_a_baseline_that_passes_nothing_is_called_out(rig):
    serve(rig, 4, base=0, same=0)
    assert "even a profile that passes nothing" in rig(*STUDY, "--profile", "same").out


def test_vary_makes_every_combination_and_they_resume(rig):
    (server,) = serve(rig, 2, "", model=1)
    varied = "--vary", "agent.temperature=0.2,0.9", "--vary", "agent.top_k=5,9"
    result = rig("run", "--profile", "model", *varied, *JOBS, "--json")
    assert len({each["series"] for each in result.json["runs"]}) == 4
    assert rig("resume", "--trials", "2").status == 0
    sent = sorted((asked.body["temperature"], asked.body["top_k"]) for asked in server.requests)
    assert sent == sorted([(0.2, 5), (0.2, 9), (0.9, 5), (0.9, 9)] * 4)


def test_benchmarks_advance_together(rig):
    (server,) = serve(rig, 4, model=1)
    rig.write("more.json", (rig.folder / "jobs.json").read_text().replace("Job", "Job again"))
    result = rig("run", "--profile", "model", *JOBS, "--suite", "more.json", "--json")
    assert [each["passed"] for each in result.json["runs"]] == [4, 4]
    assert ["again" in asked.messages[-1]["content"] for asked in server.requests] == [False, True] * 4


def test_a_run_that_was_extended_alone_extends_the_others(rig):
    servers = serve(rig, 6, a=1, b=1)
    rig("run", *profiles("a", "b"), *JOBS, "--limit", "2", "--out", "runs/c")
    rig("resume", "runs/c/b", "--limit", "4", "--trials", "2")
    assert rig("resume", "c", "--json").json["pairs"] == 8 and counts(*servers) == [8, 8]


def test_the_output_fits_a_phone(rig):
    serve(rig, 4, base=1, same=0.5)
    study = rig(*STUDY, "--profile", "same", "--notify", "sleep 20; exit 1", "--json")
    rig.env["COLUMNS"] = "40"
    for command in ["show"], ["show", study.json["runs"][0]["run"]], ["ls"]:
        assert 20 < max(map(len, rig(*command).out.splitlines())) <= 40
    assert study.status == 0 and any("sleep" in each.name() for each in rig.children())
    for each in rig.children():
        each.kill()


def test_a_run_that_cannot_start_notifies(rig):
    rig("run", "--profile", "nothing", *JOBS, "--notify", "cat > draft && mv draft told").error(2)
    assert "nothing" in eventually(lambda: next(rig.folder.glob("told"), None)).read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--limit 1 --limit 2", "--limit is given 2 times"),
        ("--tasks t1 --tasks t2", "commas"),
        ("--baseline a --baseline b", "--baseline is given 2 times"),
        ("--suite ./jobs.json", "Two of the benchmarks"),
        ("--baseline a", "needs a profile to test"),
        ("--baseline nothing", "no profile or run"),
        ("--vary contxt=1,2", "context"),
        ("--vary agent.temperature", "--vary: write"),
        ("--vary agent.temperature=hot", "temperature"),
        ("--split small", "--split"),
    ],
)
def test_bad_studies_are_refused(rig, arguments, cause):
    serve(rig, a=1, b=1)
    assert re.search(cause, rig("run", "--profile", "a", *JOBS, *arguments.split()).error(2))
    assert not (rig.folder / "runs").exists()


def test_another_split_is_played_exported_and_rescored(rig):
    rig.serve(chat())
    telecom = "run", "--profile", "model", "--domain", "telecom", *OFFLINE, "--no-preflight", "--limit", "2", "--json"
    assert "small" in rig(*telecom, "--split", "tiny").error(2)
    played = rig(*telecom, "--split", "small", "--out", "runs/small")
    assert len(json.loads((rig.folder / "runs/small/manifest.json").read_text())["catalogue"]) == 20
    assert played.json["series"] != rig(*telecom).json["series"] and "split small" in rig("show", "small").out
    rig("export", "small", "--format", "tau2", "--out", "small.json")
    rig("import", "small.json", "--out", "runs/imported")
    assert rig("rescore", "imported", *OFFLINE, "--json").outcomes == played.outcomes == ["failed"] * 2


def test_only_the_tasks_of_an_earlier_baseline_are_played_even_as_it_grows(rig):
    _, same = serve(rig, 12, base=1, same=1)
    rig("run", "--profile", "base", *JOBS, "--tasks", "t1,t2,t3", "--out", "runs/base")
    command = "run", "--baseline", "runs/base", "--profile", "same", "--no-preflight", "--json", "--out", "runs/s"
    assert "has not played task 't5'" in rig(*command, "--tasks", "t1,t5").error(2)
    first = rig(*command, "--limit", "2")
    assert (first.json["against_baseline"][0]["pairs"], "baseline's own run" in first.err) == (2, True)
    rig("resume", "base", "--tasks", "t4,t5")
    assert rig(*command).json["against_baseline"][0]["pairs"] == len(same.requests) == 5

    write_suite(rig, 13)
    assert "not graded alike" in rig(*command[:-1], "runs/edited").error(2)
    assert not (rig.folder / "runs/edited").exists()
    (rig.folder / "runs/base").rename(rig.folder / "elsewhere")
    assert "runs/s/same" in rig("ls").out


def test_a_study_grows_under_its_command_and_its_plan_is_what_is_left(rig):
    base, a, late, down = serve(rig, 6, base=1, a=1, late=1, down=1)
    down.close()
    study = *STUDY[1:], "--profile", "a", "--json"
    home = rig("run", *study, "--profile", "down").json["run"]
    assert rig("plan", *study, "--out", home).json["episodes"] == 0
    more = *study, "--profile", "late", "--trials", "2"
    planned, before = rig("plan", *more).json, len(late.requests)
    assert (planned["episodes"], planned["outlook"]["pairs"]) == (24, {"trace": 12})
    assert rig("run", *more).json["run"] == home and counts(base, a, late) == [12, 12, before + 12]

    assert "another --margin" in rig("run", *more, "--margin", "14", "--out", home).error(2)
    assert "also has the profile 'late'" in rig("run", *study, "--trials", "2").err
    assert "money per correct task" in rig("compare", home, "--token-price", "1").out


def test_another_command_does_not_wait_its_way_into_a_run(rig):
    write_suite(rig, 4)
    server = rig.serve(quant(hangs_after=1))
    command = "run", "--profile", "model", *JOBS, "--out", "runs/a"
    live = rig.start(*command)
    eventually(lambda: len(server.requests) == 2)
    server.respond = quant()
    waiting = rig.start(*command, "--seed", "1", "--wait")
    said = waiting.stderr.readline()
    live.terminate()
    assert (rig.finish(waiting).status, "another --seed" in said, len(server.requests)) == (2, True, 2)


def test_files_keep_their_own_verdicts_and_one_of_them_can_simulate(rig, tiny, tiny_model):
    tiny()
    for name in "q8.gguf", "q4.gguf":
        (rig.folder / name).write_bytes(tiny_model.read_bytes())
    files = "--baseline", "q8.gguf", "--profile", "q4.gguf", "--like", "model", "--user", "q8.gguf"
    command = "run", *files, "--no-preflight", "--max-steps", "2", "--out", "runs/s", "--json"
    first = rig(*command)
    assert first.json["state"] == "complete", first.err
    assert len({json.dumps(run["pins"]["user"]) for run in first.json["runs"]}) == 1
    (rig.folder / "q4.gguf").write_bytes(tiny_model.read_bytes() + bytes(32))
    assert "'q4' no longer matches" in rig(*command).error(2)


def test_weights_are_those_of_the_baseline_too_when_it_is_varied(rig, tiny, tiny_model):
    tiny('weights = "gone.gguf"')
    write_suite(rig, 1)
    varied = "--baseline", "model", "--weights", tiny_model, "--vary", "agent.max_tokens=4"
    assert rig("run", *varied, *JOBS, "--json").json["against_baseline"][0]["pairs"] == 1


def test_a_lone_run_spends_little_of_its_time_on_looking_for_a_verdict():
    run, looks = Run("a", tasks=500), []
    scheduler = Scheduler(
        [run],
        lambda: len(run.episodes) + len(looks),
        undecided=lambda left: looks.append(1) or left[: run.passed < 500],
    )
    scheduler.add("worker")
    scheduler.loaded(scheduler.next("worker"), 0, {})
    while job := scheduler.next("worker"):
        run.episodes[job.episode.key] = Episode(*job.episode.key, Outcome.PASSED)
        scheduler.done(job)
    assert len(looks) < 20 and 500 <= run.passed <= 550
