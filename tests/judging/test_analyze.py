"""`rig analyze --judge`, as a user runs it."""

import asyncio
import random
import signal
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest
from gguf import GGUFReader

from rig.analysis.traces import analyze
from rig.profiles.loading import load_profile
from rig.schema.chat import Reply, Request
from rig.schema.episode import Task
from rig.schema.judging import Answered, Signal
from rig.schema.profile import Profile
from rig.workflows.judging import progress, signals_reader
from rig.workflows.judging.passes import Pass, Work
from rig.workflows.judging.serving import JudgeSpec, judge_server
from tests.support.model_server import Raw, Says, events, token, yes_with
from tests.support.projects import calls_yes, write_suite
from tests.support.runs import call, write_run
from tests.support.scripted_model import write_scripted_model
from tests.support.user import ROOT, eventually

TWO = '[step]\nwrong = "Is it wrong?"\n[pushback]\ncross = "Is the customer cross?"'
ANALYZE = ("analyze", "a", "--judge", "judge", "--questions", "two.toml")


@pytest.fixture(autouse=True)
def questions(rig, monkeypatch):
    monkeypatch.setenv("RIG_CLAIMS", str(rig.folder))
    rig.write("two.toml", TWO)


def write(rig, name="a", outcomes="PF", marked_turn=0):
    """Two turns, and so four questions, an episode. In one turn, the agent says which way it will go."""

    def calls(task, _):
        for turn in range(2):
            mark = {"P": "good", "F": "poor"}.get(outcomes[task], "") if turn == marked_turn else "fine"
            yield call(Reply(content=f"Request {name} {task:02} {turn}"), "user")
            yield call(Reply(content=f"Reply {mark}"))

    return write_run(rig.folder / "runs" / name, [outcomes], calls=lambda *key: list(calls(*key)), name=name)


def prompt(asked):
    return asked.messages[0]["content"]


def planted(asked):
    return yes_with(0.6 * random.Random(prompt(asked)).random() + 0.35 * ("poor" in prompt(asked)) + 0.01)


def probabilities(result):
    return [each["probability"] for episode in result.json["episodes"] for each in episode["judged"]["signals"]]


def test_a_planted_signal_raises_auroc_and_a_random_one_does_not(rig):
    for name in "ab":
        write(rig, name, "".join(random.Random(name).choices("PF", k=30)))
    rig.serve(planted, "planted", "slots = 2")
    rig.serve(lambda asked: yes_with(random.Random(prompt(asked)).random()), "noise", "slots = 2")
    journal, command = rig.journal(), ("analyze", "a", "b", "--questions", "two.toml", "--judge")
    found = rig(*command, "planted", "--json").json["judge"]["prediction"]
    assert found["adds"] and found["has_task_pass_rate"] and found["gain"]["interval"][0] > 0.1
    assert "the judge's answers add nothing clear" in rig(*command, "noise").out
    assert rig.journal() == journal


def test_later_turns_do_not_reach_the_prediction(rig):
    write(rig, outcomes="PF" * 10, marked_turn=1)
    rig.serve(lambda asked: "Yes" if "poor" in prompt(asked) else "No", "judge")
    found = [rig(*ANALYZE, "--turns", turns, "--json").json["judge"]["prediction"] for turns in (1, 2)]
    assert [(each["with"]["auroc"] == 1, each["adds"]) for each in found] == [(False, False), (True, True)]
    assert [each["whole_episodes"] for each in found] == [0, 20]


def test_a_judge_that_only_tells_the_agents_apart_adds_nothing(rig):
    for name, weights in (("a", (5, 1)), ("b", (1, 5))):
        write(rig, name, "".join(random.Random(name).choices("PF", weights, k=30)), marked_turn=None)
    write(rig, "c", "PF" * 15, marked_turn=None)
    rig.serve(lambda asked: yes_with(0.9 if "Request b" in prompt(asked) else 0.1), "judge", "slots = 2")
    out = rig(*ANALYZE, "b", "c").out
    assert "add nothing clear" in out and "trace facts, the run, the task's pass rate" in out


def test_a_trap_and_its_twin_are_one_task_to_the_prediction(rig):
    folder = write(rig, outcomes="PPFF" * 5)
    run = folder.read()
    run.tasks |= {str(task): Task(id=str(task), twin_of=str(task - 1)) for task in range(1, 20, 2)}
    other = replace(run, path="other")
    assert analyze([run, other], folder.conversations, 3)["prediction"]["facts"]["tasks"] == 10


def test_what_a_run_plays_during_a_pass_waits_for_the_next(rig):
    folder, judge = write(rig), rig.serve(lambda _: "No", "judge")
    spec, said = JudgeSpec(load_profile(str(rig.folder / "profiles/judge.toml"))), ["One", "One", "One", "Two"]
    work = Work(folder, lambda: [[Request("judge", [{"role": "user", "content": said.pop(0)}])]])
    for _ in ("it asks", "it finds all answered, and then the run grows"):
        asyncio.run(Pass(spec).run([work]))
    assert len(judge.requests) == 1


def test_the_forecast_counts_every_slot_and_not_what_was_answered_before(monkeypatch, caplog):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(progress, "time", clock)
    caplog.set_level("INFO", progress.__name__)
    now = 1
    shown = progress.Progress(Profile(name="judge", slots=8), 88, None)
    now = 100
    shown.conversation_began()
    now = 104
    for _ in range(8):
        shown.answered(Answered(key=""), is_usable=True)
        shown.conversation_ended()
    assert caplog.messages == ["Forecast: about 40 s for the other 80 questions."]


def test_pushback_is_counted_before_the_decisive_point_and_shown_at_its_message(rig):
    folder = write(rig, outcomes="PPFFE")
    assert signals_reader(folder.read())(next(folder.conversations(folder.read()))) == {}
    folder.report.write_text("stale")
    rig.serve(lambda asked: yes_with(0.9 if "a 02 1\n</" in prompt(asked) else 0.2), "judge")
    result = rig(*ANALYZE, "--json")
    rates = result.json["judge"]["pushback"]
    assert [rates[kind][key] for kind in rates for key in ("rate", "message_rate")] == [0, 0, 0.5, 0.25]
    assert "16 questions to ask" in result.err and "Forecast: about" in result.err
    episodes = list(folder.conversations(run := folder.read()))
    shown = signals_reader(run)(episodes[2])
    assert (sorted(shown), shown[2]) == (
        [0, 1, 2, 3],
        [Signal("judge", "pushback", "cross", "Is the customer cross?", 0.9)],
    )
    assert folder.report.read_text() != "stale"


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT, "deadline"])
def test_a_stopped_pass_resumes_without_repeating_an_answered_call(rig, stop):
    folder = write(rig, outcomes="PFPF")
    judge = rig.serve(lambda asked: Says(then="hang") if len(judge.requests) == 7 else planted(asked), "judge")
    process = rig.start(*ANALYZE, *(["--for", "4s"] if stop == "deadline" else []))
    if stop != "deadline":
        eventually(lambda: len(judge.requests) == 7)
        process.send_signal(stop)
    stopped, before = rig.finish(process), list(map(prompt, judge.requests))
    if before:  # on a busy box, the deadline can come first
        assert stopped.status == {signal.SIGKILL: -9, signal.SIGINT: 130, "deadline": 0}[stop]
        assert stop == signal.SIGKILL or "the same command judges the rest" in stopped.out
    with folder.judgments.open("a") as file:
        file.write('{"event":"answ')
    judge.respond = planted
    assert rig(*ANALYZE, "--json").json["judge"]["judged_episodes"] == 4
    asked = Counter(map(prompt, judge.requests))
    assert len(asked) == 16 and all(asked[each] == 1 for each in before[:-1])


def test_answers_are_shared_by_runs_and_never_by_models(rig):
    for name in "ab":
        write_run(rig.folder / "runs" / name, ["PF"], calls=lambda *_: [call(Reply(content="Hello"))], name=name)
    served = {"size": 1}
    pages = {"/v1/models": lambda: {"data": [{"id": "model.gguf", "meta": served}]}}
    judge = rig.serve(
        lambda _: Says("Yes" if served["size"] == 1 else "No", delay=0.05), "judge", "slots = 4", pages=pages
    )
    assert (probabilities(rig(*ANALYZE, "b", "--json")), len(judge.requests)) == ([1] * 4, 1)
    served["size"] = 2
    assert (probabilities(rig(*ANALYZE, "--json")), len(judge.requests)) == ([0] * 2, 2)
    judge.close()
    assert probabilities(rig("analyze", "b", *ANALYZE[2:], "--json")) == [1] * 2
    with (rig.folder / "profiles/judge.toml").open("a") as file:
        file.write("\njudge.temperature = 1")
    assert "Nothing answers" in rig(*ANALYZE).error(1)


def refuses_logprobs(asked):
    return Raw(400, '{"error": "logprobs is not supported"}') if "logprobs" in asked.body else "Yes."


def thinks(asked):
    thought = token("No", {"No": 1}, "reasoning", finish="length" if asked.body["max_tokens"] < 100 else None)
    return (
        events(thought)
        if asked.body["max_tokens"] < 100
        else events(thought, token("Yes", {"Yes": 0.6, "No": 0.2}, finish="stop"))
    )


@pytest.mark.parametrize(
    ("respond", "expected", "calls"),
    [
        (refuses_logprobs, 1, 2 + 4),
        (thinks, 0.75, 1 + 4),
        (lambda _: "It depends.", None, 4),
        (lambda _: Raw(400, '{"error": "maximum context length is 5"}'), None, 4),
    ],
)
def test_kinds_of_judge(rig, respond, expected, calls):
    write(rig, outcomes="F")
    judge = rig.serve(respond, "judge")
    result = rig(*ANALYZE, "--json")
    assert (result.status, probabilities(result), len(judge.requests)) == (0, [expected] * 4, calls)
    assert (result.json["judge"]["pushback"]["failed"]["rate"] is None) == (expected is None)


def test_a_failed_call_and_a_damaged_line_are_asked_again(rig):
    folder = write(rig, outcomes="PFP")
    judge = rig.serve(lambda asked: Raw(403, "filtered") if "a 01" in prompt(asked) else "No", "judge")
    result = rig(*ANALYZE)
    assert "failed a call on 1 conversation: HTTP 403" in result.error(1) and "on 2 of 3 episodes" in result.out
    assert all(each.body["top_logprobs"] == 20 for each in judge.requests)
    folder.judgments.write_bytes(folder.judgments.read_bytes().replace(b'"probability":0.0', b'"probability":1.0', 1))
    judge.respond, judge.requests = lambda _: "No", []
    assert (probabilities(rig(*ANALYZE, "--json")), len(judge.requests)) == ([0] * 12, 5)


def test_a_study_of_two_suites_is_judged_by_benchmark(rig):
    for folder in ("one", "two"):
        write_suite(rig, folder=folder, tasks=[folder])
    rig.serve(calls_yes)
    rig("run", "--profile", "model", "--suite", "one", "--suite", "two", "--no-preflight", "--out", "runs/a")
    rig.serve(lambda _: "No", "judge")
    found = rig(*ANALYZE, "--json").json["benchmarks"]
    assert {name: each["judge"]["answers"] for name, each in found.items()} == {"one": 2, "two": 2}
    assert found["one"]["judge"]["pushback"] is None  # the user's lines are scripted
    assert "no assertions to judge" in rig("rescore", "a", "--judge", "judge").error(2)


def test_a_runs_own_judge_is_another_one_once_its_template_has_changed(rig, tiny):
    template = rig.write("own.jinja", (ROOT / "profiles/smoke.jinja").read_text())
    spec = JudgeSpec(load_profile(str(tiny(f'template = "{template}"'))), checked=False)

    async def found(*earlier):
        async with judge_server(spec, rig.folder / "server.log") as server:
            return (await server.among(earlier) or await server.load(earlier))[0]

    own = asyncio.run(found()).model_copy(update={"setup": None})  # as a manifest has it
    assert asyncio.run(found(own)).id == own.id
    template.write_text("Be lenient." + template.read_text())
    assert asyncio.run(found(own)).id != own.id


def test_a_gguf_file_that_thinks_judges_on_a_real_server_which_is_loaded_only_when_needed(rig):
    template = (ROOT / "tests/real/templates/qwen35.jinja").read_text()
    script = ["YES", " or not", "...", " hm", "</think>", "\n\n", "No"]
    model = GGUFReader(write_scripted_model(rig.folder / "judge.gguf", script, template=template), "r+")
    yes, no = map(model.fields["tokenizer.ggml.tokens"].contents().index, ("yes", "No"))
    embedding, output = (each.data for each in model.tensors[:2])
    embedding[yes] = embedding[no]  # so that the reply ends after either

    def set_log_odds(value):
        output[yes] = output[no] * (80 + value) / 80  # the script's logits are 80
        model.data.flush()

    write(rig, outcomes="F")
    rig.write("profiles/cpu.toml", 'context = 1024\ngpu_layers = 0\nargs = ["--threads", 1]')
    command = ("analyze", "a", "--judge", "judge.gguf", "--like", "cpu", "--questions", "two.toml", "--json")
    set_log_odds(-1)
    first = rig(*command)
    assert probabilities(first) == pytest.approx([0.27] * 4, abs=0.01)
    again = rig(*command)
    assert (again.json, "Loading" in first.err, "Loading" in again.err) == (first.json, True, False)
    set_log_odds(1)
    assert probabilities(rig(*command)) == pytest.approx([0.73] * 4, abs=0.01)
    assert not rig.children()
