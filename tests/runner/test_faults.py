"""Each way in which `tau2 run` loses an episode or a night, through `rig run`."""

import resource
import threading

import pytest

from tests.support.captures import captured
from tests.support.model_server import ModelServer, Raw, Says
from tests.support.user import AIRLINE, EASY, chat, eventually, fresh_words

TWO = ("--tasks", ",".join(EASY[:2]))


def first(count, reply):
    """Gives `reply` so many times, and then leaves the model to behave."""
    replies = [reply] * count
    return lambda _: replies.pop() if replies else None


@pytest.mark.parametrize(
    ("reply", "outcome", "kept"),
    [
        (Says(calls=[("get_user_details", '{"user_id": "mi')]), "bad_reply", '{"user_id": "mi'),
        (Says(calls=[("get_user_details", "[1]")]), "bad_reply", "[1]"),
        (Says(""), "bad_reply", "reply was empty"),
        (Says(reasoning="Let me see"), "bad_reply", "Let me see"),
        (captured("llama_badtool_stream_prefill_garbage"), "bad_reply", "[oops]"),
        (captured("llama_err_context_overflow"), "context_overflow", "exceeds the available context"),
        (Says("As I was say", finish="length", prompt_tokens=8172), "context_overflow", "As I was say"),
    ],
)
def test_an_agents_fault_is_asked_once_kept_and_counted(rig, reply, outcome, kept):
    server = rig.serve(chat(agent=first(1, reply)), settings="context = 8192")
    result = rig.run(*TWO)
    assert (result.status, result.outcomes, result.json["pass_rate"], result.json["pass_rate_max"]) == (
        0,
        [outcome, "passed"],
        0.5,
        0.5,
    )
    assert len(server.requests) == 2 + 3
    shown = rig("show", "a", "--task", result.json["episodes"][0]["task"]).out
    assert kept in shown and fresh_words(0) in shown


@pytest.mark.parametrize("reply", [Says(" "), captured("llama_err_context_overflow")])
def test_a_simulators_fault_is_not_the_agents(rig, reply):
    server = rig.serve(chat(user=first(1, reply)))
    result = rig.run(*TWO)
    assert (result.status, result.outcomes, len(server.requests)) == (1, ["simulator_error", "passed"], 1 + 3)
    assert (result.json["pass_rate"], result.json["pass_rate_max"]) == (0.5, 1)


@pytest.mark.parametrize(
    "fault",
    [
        Raw(503, "busy"),
        Says("Half a rep", then="drop"),
        Says("Half", then="heartbeat"),
        Says(then="hang"),
        Says("Half", finish="abort"),
    ],
)
def test_a_transport_fault_retries_that_one_call(rig, fault):
    server = rig.serve(chat(agent=first(1, fault)))
    result = rig.run("--tasks", EASY[0], "--stall-timeout", "1s")
    assert (result.outcomes, [asked.role for asked in server.requests]) == (
        ["passed"],
        ["user", "agent", "agent", "user"],
    )
    assert "Half" not in str(server.requests[-1].messages)
    assert rig.journal(event="called")[1]["charged_seconds"] == 0


def test_retries_are_bounded_and_resume_continues_the_episode(rig):
    server = rig.serve(chat(agent=first(3, Raw(500, "out of luck"))))
    result = rig.run(*TWO)
    assert (result.status, result.outcomes, len(server.requests)) == (1, ["server_error", "passed"], 1 + 3 + 3)
    assert result.json["pass_rate"] == 0.5
    assert (rig("resume", "a", "--json").outcomes, len(server.requests)) == (["passed", "passed"], 7 + 2)


def test_a_server_that_refuses_everything_does_not_burn_the_tasks(rig):
    server = rig.serve(lambda _: captured("vllm_err_model"))
    result = rig.run("--limit", "5")
    assert "does not exist" in result.error(1)
    assert (result.outcomes, len(server.requests)) == (["server_error"] * 3 + ["not_run"] * 2, 3)


def test_episodes_that_always_fail_do_not_block_a_resume(rig):
    def agent(_):
        scenario = server.asked("user")[-1].messages[0]
        seen.extend([scenario] * (scenario not in seen))
        return Raw(400, "no") if seen.index(scenario) in (0, 2, 4) else None

    server, seen = rig.serve(chat(agent=agent)), []
    assert rig.run("--limit", "5").json["outcomes"]["server_error"] == 3
    server.respond = chat(agent=lambda asked: Raw(400, "no") if len(server.requests) <= 12 + 3 else None)
    assert rig("resume", "a", "--limit", "6", "--json").json["scored"] == 6


def test_a_response_left_open_after_its_end_holds_nothing_up(rig):
    server = rig.serve(chat(agent=lambda _: Says("Hello.", then="linger")))
    assert (rig.run("--tasks", EASY[0], "--stall-timeout", "1h").outcomes, len(server.requests)) == (["passed"], 3)


def test_a_server_that_stays_down_stops_the_run_until_it_is_resumed(rig):
    def die(asked):
        threading.Thread(target=server.close).start()
        return Says(then="hang")

    server = rig.serve(chat(agent=die))
    result = rig.run(*TWO, "--stall-timeout", "1s")
    assert "Restart that server" in result.error(1)
    assert (result.outcomes, result.json["pass_rate"]) == (["server_error", "not_run"], 0)

    moved = rig.serve(chat())
    assert (rig("resume", "a", "--json").outcomes, len(moved.requests)) == (["passed", "passed"], 2 + 3)


def test_a_server_that_comes_back_with_another_model_is_not_used(rig):
    def props(model):
        return {"/props": {"default_generation_settings": {"n_ctx": 8192}, "model_path": model}}

    def swap():
        server.close()
        rig.servers.append(ModelServer(chat(), props("q2.gguf"), server.port))

    server = rig.serve(
        chat(agent=lambda _: threading.Thread(target=swap).start() or Says(then="hang")), pages=props("q8.gguf")
    )
    assert '"q8.gguf" -> "q2.gguf"' in rig.run(*TWO).error(1)
    assert not rig.servers[-1].requests


def test_a_limit_interrupts_a_hung_request_and_waits_for_the_slot(rig):
    polls = []

    def slots():
        polls.append(len(server.requests))
        return [{"is_processing": polls.count(2) in (1, 2) and polls[-1] == 2}]

    pages = {"/props": {"default_generation_settings": {}, "total_slots": 1}, "/slots": slots}
    server = rig.serve(chat(agent=first(1, Says("So far", then="hang"))), pages=pages)
    result = rig.run(*TWO, "--task-timeout", "2s")
    assert (result.status, result.outcomes, len(server.requests)) == (0, ["timeout", "passed"], 2 + 3)
    assert (result.json["pass_rate"], result.json["pass_rate_max"], polls.count(2)) == (0.5, 1, 3)
    assert result.json["episodes"][0]["limit"] == {
        "seconds": 2,
        "calls": None,
        "source": "--task-timeout",
        "final": True,
    }
    assert "So far" in rig("show", "a", "--task", result.json["episodes"][0]["task"]).out

    assert rig("resume", "a", "--json").outcomes == ["timeout", "passed"]
    assert (rig("resume", "a", "--task-timeout", "1m", "--json").outcomes, len(server.requests)) == (
        ["passed"] * 2,
        5 + 2,
    )


def test_a_reply_that_ignores_the_token_cap_is_cut(rig):
    rig.serve(chat(agent=first(1, Says(then="babble"))), settings="[agent]\nmax_tokens = 50")
    assert rig.run("--tasks", EASY[0]).json["agent"]["truncated"] == 1


def test_a_cap_that_an_older_vllm_cannot_fit_is_no_overflow(rig):
    refusal = (
        "maximum context length is 8192 tokens. However, you requested 21384 tokens (5000 in the messages, 16384 in the"
        " completion)."
    )
    rig.serve(chat(agent=lambda asked: Raw(400, refusal) if "max_tokens" in asked.body else None))
    assert rig.run("--tasks", EASY[0]).outcomes == ["passed"]


@pytest.mark.parametrize(
    ("agent", "user", "outcome", "requests"),
    [
        (lambda _: "I cannot do that.", lambda _: "Please do it.", "loop", 21),
        (lambda _: Says(calls=[("list_all_airports", {})]), None, "loop", 12),
        (None, lambda _: "Please do it.", "simulator_error", 21),
    ],
)
def test_an_endless_argument_is_ended(rig, agent, user, outcome, requests):
    server = rig.serve(chat(999, agent, user))
    result = rig.run("--tasks", EASY[0])
    assert (result.outcomes, len(server.requests), result.json["scored"]) == ([outcome], requests, 1)
    assert result.json["episodes"][0]["turns"] == requests


def test_a_tool_that_hangs_costs_one_episode(rig):
    rig.serve(chat(agent=first(1, Says(calls=[("calculate", {"expression": "9**9**9**9"})]))))
    result = rig.run(*TWO, "--stall-timeout", "1s")
    assert (result.status, result.outcomes, rig.children()) == (1, ["grader_error", "passed"], [])


def test_a_worker_that_crashes_costs_one_episode_until_resume(rig):
    def crash(asked):
        if len(server.requests) == 2:
            for child in rig.children():
                child.kill()

    server = rig.serve(chat(agent=crash))
    assert rig.run(*TWO).outcomes == ["grader_error", "passed"]
    assert (rig("resume", "a", "--json").outcomes, len(server.requests)) == (["passed", "passed"], 6)


def test_a_full_disk_stops_the_run_and_loses_one_call(rig):
    def fill(asked):
        if asked.turn == 2 and process.poll() is None:
            room = (rig.folder / "runs/a/journal.jsonl").stat().st_size + 100
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (room, room))

    server = rig.serve(chat(4, fill))
    process = rig.start("run", "--profile", "model", *AIRLINE, "--tasks", EASY[0], "--out", "runs/a")
    assert "rig resume runs/a" in rig.finish(process).error(1)
    eventually(lambda: not rig.children())
    assert (rig("resume", "a", "--json").outcomes, len(server.requests)) == (["passed"], 9 + 1)
