"""Servers that are odd, dishonest or away, through `rig run`. None may change a score or lose an episode."""

import asyncio
import base64
import itertools
import json
import socketserver
import threading
import time
from dataclasses import replace
from urllib.parse import quote

import pytest

from rig.schema.chat import Request
from rig.servers.prompts import PromptCheck
from tests.support.model_server import ModelServer, Raw, Says, calling, delta, events
from tests.support.projects import RUN, calls_yes, write_suite
from tests.support.user import chat
from tests.trace.samples import task

POLL = Says(calls=[("find", {"query": "job"})])
STREAM = "text/event-stream"


def play(rig, *args, tasks=1, status=0, **fields):
    """Tasks that pass if the model calls `find`."""
    mocks = {"find": [{"call": number, "result": f"{number} of 12"} for number in range(1, 13)]}
    for number in range(tasks):
        given = {"id": f"t{number}", "mocks": mocks, "max_turns": 30, "checks": [{"calls": "find"}]} | fields
        rig.write(f"suite/t{number}.json", json.dumps(task(**given)))
    result = rig(
        "run", "--profile", "model", "--suite", "./suite", "--out", "runs/a", "--json", "--no-preflight", *args
    )
    assert result.status == status, result.err
    return result


def in_turn(*replies):
    """These replies, one for each request. After them, a model that passes."""
    waiting = list(replies)
    return lambda asked: waiting.pop(0) if waiting else "Done." if asked.turn else POLL


def calls(rig):
    return [event["call"] for event in rig.journal(event="called")]


def test_replies_in_any_real_form_are_read(rig):
    two_at_one_index = events(calling(0, "a", "find", '{"query": "x"}'), calling(0, "b", "find", {"query": "y"}))
    parts = events(delta(content=[{"type": "text", "text": "Done \ud83d"}]), delta(content="\ude00"))
    server = rig.serve(in_turn(two_at_one_index, parts))
    assert (play(rig).outcomes, len(server.requests)) == (["passed"], 2)
    made, said = (call["reply"] for call in calls(rig))
    assert ([json.loads(each["arguments"])["query"] for each in made["tool_calls"]], said["content"]) == (
        ["x", "y"],
        "Done 😀",
    )


def test_cuts_leaks_and_bursts_are_reported_as_such(rig):
    def burst():
        time.sleep(1)
        for chunk in [delta(content="<|channel>thought ")] * 17:
            time.sleep(0.002)
            yield f"data: {json.dumps(chunk)}\n\n"
        yield events({"usage": {"completion_tokens": 120}}).body

    at_the_cap = events(
        calling(0, "a", "find", {"query": "x"}), delta("tool_calls") | {"usage": {"completion_tokens": 200}}
    )
    rig.serve(in_turn(at_the_cap, Raw(200, burst(), STREAM)), settings="agent.max_tokens = 200")
    summary = play(rig).json
    assert [summary["agent"][key] for key in ("truncated", "decode_tps", "reasoning_tokens")] == [1, None, None]
    assert "leaked_markup" in summary["marks"]


def test_blame_follows_the_evidence(rig):
    replies = {
        "context_overflow": Raw(400, "The input (85050 tokens) is longer than the model's context length (32768)."),
        "bad_reply": Raw(500, '{"error": {"code": 500, "message": "Invalid diff: now finding less tool calls!"}}'),
        "server_error": Raw(403, "Your plan's maximum context length is lower"),
    }
    silently_overflowed = Says(prompt_tokens=40_000)
    server = rig.serve(in_turn(*replies.values(), silently_overflowed), settings="context = 32768")
    assert (play(rig, tasks=4, status=1).outcomes, len(server.requests)) == ([*replies, "context_overflow"], 4)


def test_an_error_in_unknown_words_is_an_overflow_if_the_prompt_cannot_fit(rig):
    rig.serve(in_turn(Raw(400, "Bad Request")), settings="context = 512")
    assert play(rig, system="A long policy. " * 400).outcomes == ["context_overflow"]


def test_a_cap_that_does_not_fit_after_the_prompt_is_lowered(rig):
    refusal = (
        "Requested token count exceeds the model's maximum context length of 4096 tokens. You requested a total of"
        " 17704 tokens: 1320 tokens from the input messages and 16384 tokens for the completion."
    )
    server = rig.serve(in_turn(Raw(400, refusal)))
    assert (play(rig).outcomes, server.requests[1].body["max_tokens"]) == (["passed"], 4096 - 1320 - 1)


def counting(count):
    """A model that polls twelve times. `count` turns the true size of each message into the prompt's count."""

    def respond(asked):
        sizes = [len(json.dumps(each)) // 4 for each in (asked.body.get("tools"), *asked.messages)]
        return Says("Done." if asked.turn >= 12 else None, POLL.calls * (asked.turn < 12), prompt_tokens=count(sizes))

    return respond


def dropping_old_messages(sizes):
    while sum(sizes) > 1500 and len(sizes) > 3:
        del sizes[2]
    return sum(sizes)


def leaving_out_the_cache():
    cached = []

    def count(sizes):
        shared = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(sizes, cached, strict=False)))
        cached[:] = sizes
        return 1 + sum(sizes[shared:])

    return count


LONG = {
    "system": "A long policy. " * 250,
    "mocks": {"find": [{"call": n, "result": f"{n} " * 600} for n in range(1, 13)]},
}


@pytest.mark.parametrize(
    ("count", "outcome"),
    [
        (lambda sizes: min(sum(sizes), 514), "server_error"),
        (lambda sizes: min(sum(sizes), 2000), "server_error"),
        (dropping_old_messages, "server_error"),
        (lambda sizes: sum(sizes) - 700 * (len(sizes) > 8), "passed"),  # a template that drops earlier text
        (leaving_out_the_cache(), "passed"),
        (lambda _: 500, "passed"),
    ],
)
def test_a_cut_prompt_is_never_scored_and_an_honest_server_is_not_accused(rig, count, outcome):
    server = rig.serve(counting(count))
    result = play(rig, status=int(outcome != "passed"), **LONG)
    assert result.outcomes == [outcome] and len(server.requests) <= 13 + 3
    assert outcome == "passed" or "cut the prompt" in result.json["episodes"][0]["detail"]


@pytest.mark.parametrize(
    "count",
    [
        lambda _: 1000,
        lambda asked: sum(len(message.get("content") or "") for message in asked.messages) // 4,
        lambda asked: 1000 if asked.body.get("tools") else 300,
        lambda asked: 500 + 100 * len(asked.messages),
    ],
)
def test_a_server_that_counts_roughly_is_not_accused_or_probed(rig, count):
    server = rig.serve(lambda asked: replace(chat(3)(asked), prompt_tokens=count(asked)))
    assert (rig.run("--tasks", "0,1").outcomes, len(server.requests)) == (["passed"] * 2, 2 * 7)


def test_a_count_of_messages_is_not_accused_even_if_it_seemed_to_follow_the_text(rig):
    rig.serve(counting(lambda sizes: 500 + 100 * len(sizes)))
    results = [{"call": n, "result": f"{n} " * (300 if n < 4 else 3000)} for n in range(1, 13)]
    assert play(rig, mocks={"find": results}).outcomes == ["passed"]


@pytest.mark.parametrize(("limit", "settings"), [(3000, ""), (3333, "context = 3333")])
def test_a_first_prompt_that_is_cut_a_little_is_not_scored(rig, limit, settings):
    rig.serve(counting(lambda sizes: min(sum(sizes), limit)), settings=settings)
    assert play(rig, status=1, system="A long policy. " * 1000).outcomes == ["server_error"]
    assert [call["fault"]["kind"] for call in calls(rig)] == ["prompt_cut"]


def test_one_count_for_different_prompts_is_probed():
    async def count(request):
        return min(request.characters // 4, 3333)

    async def verdicts():
        check, prompts = PromptCheck(), [Request("agent", [{"role": "user", "content": "a" * n}]) for n in sizes]
        return [await check.was_cut(each, await count(each), None, count) for each in prompts]

    sizes = (13_332, 15_000, 9000, 16_000)
    assert asyncio.run(verdicts()) == [False, True, False, True]


def test_a_short_message_that_is_dropped_at_the_known_context_is_noticed(rig):
    def count(sizes):
        dropped.append(sum(sizes) > 1500)
        return dropping_old_messages(sizes)

    dropped = []
    server = rig.serve(counting(count), settings="context = 1500")
    results = [{"call": n, "result": f"{n} " * (20 if n == 1 else 700)} for n in range(1, 13)]
    assert play(rig, status=1, system="A long policy. " * 160, mocks={"find": results}).outcomes == ["server_error"]
    assert sum(cut for cut, asked in zip(dropped, server.requests, strict=True) if asked.body["max_tokens"] > 1) == 1


@pytest.mark.parametrize("context", [2050, 4000])
def test_preflight_refuses_a_server_that_cuts_the_prompt(rig, context):
    rig.serve(counting(lambda sizes: min(sum(sizes), context)))
    assert f"cut the prompt to {context:,} tokens" in rig("doctor", "--profile", "model").error(1)


def test_a_call_whose_result_changed_is_no_repeat(rig):
    rig.serve(counting(sum))
    assert play(rig).outcomes == ["passed"]


def test_a_full_pool_is_not_the_models_overflow(rig):
    rig.serve(lambda _: Raw(500, "Context size has been exceeded."), settings="context = 8192")
    assert play(rig, status=1).outcomes == ["server_error"]


def test_an_outage_is_waited_out_and_counts_against_nothing(rig):
    def go_away(_):
        def for_a_while():
            server.close()
            time.sleep(1)
            rig.servers.append(ModelServer(in_turn(), port=server.port))

        threading.Thread(target=for_a_while).start()
        return Says(then="hang")

    busy = in_turn(Raw(429, "slow down", headers={"Retry-After": 2}), *[Raw(503, "busy")] * 2)
    server = rig.serve(lambda asked: go_away(asked) if asked.turn else busy(asked))
    result = play(rig, "--task-timeout", "3s")
    first, second = server.requests[:2]
    assert all(asked.body["max_tokens"] > 1 for asked in server.requests)
    assert (result.outcomes, second.began - first.began >= 2) == (["passed"], True)
    assert "asks for a pause of 2.0 s" in result.err and "it does not answer" in result.err
    started, ended = rig.journal(event="started")[0], rig.journal(event="ended")[0]
    assert result.json["episodes"][0]["seconds"] <= ended["at"] - started["at"] - 4


def test_an_outage_that_outlasts_the_wait_stops_the_run(rig):
    rig.serve(lambda _: Raw(503, "busy"))
    result = play(rig, "--stall-timeout", "0.5s", tasks=2, status=1)
    assert "has been unavailable" in result.error(1) and result.outcomes == ["server_error", "not_run"]


@pytest.mark.parametrize("options", [(), ("--stall-timeout", "0.5s")])
def test_one_request_that_always_fails_costs_only_its_episode(rig, options):
    write_suite(rig)
    rig.serve(lambda asked: Raw(504, "Gateway Time-out") if "Task two" in str(asked.messages) else calls_yes(asked))
    assert sorted(rig(*RUN, *options).outcomes) == ["passed", "passed", "server_error"]


def test_a_pause_of_a_day_is_not_waited_for(rig):
    server = rig.serve(lambda _: Raw(429, "daily limit", headers={"Retry-After": 86400}))
    assert "asks for a pause of" in play(rig, status=1).error(1) and len(server.requests) == 1


def test_a_look_at_a_server_does_not_wait_for_a_gateway(rig):
    rig.serve(lambda _: Raw(502, "Bad Gateway"))
    assert "HTTP 502" in rig("doctor", "--profile", "model").error(1)
    rig.serve(in_turn(), pages={"/v1/models": Raw(502, "Bad Gateway")})
    assert "HTTP 502" in rig("pin", "model").error(1)


def test_preflight_waits_too(rig):
    rig.serve(in_turn(Raw(429, "slow down"), Raw(503, "busy")))
    assert rig("doctor", "--profile", "model").status == 0


def test_nothing_that_a_server_sends_is_read_without_end(rig):
    def endless(piece, start=""):
        return itertools.chain([start], itertools.repeat(piece))

    words = f"data: {json.dumps(delta(content='and ' * 5000))}\n\n"
    replies = [
        Raw(200, endless("a" * 2**16, "data: "), STREAM),
        Raw(500, endless("a" * 2**16)),
        POLL,
        Raw(200, endless(f": {'a' * 2**16}\n\n"), STREAM),
        Raw(200, endless("a" * 2**16 + "\n")),
        Raw(200, endless(words), STREAM),
    ]
    pages = {"/props": lambda: Raw(200, endless(" " * 2**16))}
    rig.serve(in_turn(*replies), settings="agent.max_tokens = 100", pages=pages)
    result = play(rig)
    assert (result.outcomes, result.json["agent"]["truncated"]) == (["passed"], 1)
    assert result.err.count("sent 16 MiB without an end") == 3
    assert (rig.folder / "runs/a/journal.jsonl").stat().st_size < 300_000


def test_an_echoed_key_is_stored_in_no_spelling(rig):
    rig.env["KEY"] = key = 'sk-Zq81/Lm42+Xw73"Rt94/Pk05'
    spellings = [json.dumps(key).replace("/", "\\/"), quote(key, safe=""), base64.b64encode(key.encode()).decode()]
    across_chunks = events(delta(content=key[:9]), delta(content=key[9:]), calling(0, "a", "find", {"query": key}))
    replies = [Raw(500, " ".join(spellings)), Raw(200, "x" * 285 + key), across_chunks, Raw(401, "x" * 99_975 + key)]
    rig.serve(in_turn(*replies), settings='api_key_env = "KEY"')
    result = play(rig, status=1)
    stored = [path.read_text(errors="replace") for path in (rig.folder / "runs").rglob("*") if path.is_file()]
    everything = "".join([result.out, result.err, *stored])
    assert "[key]" in everything
    assert [part for part in ("Zq81", "Lm42", "Rt94", spellings[2][4:16]) if part in everything] == []


def test_a_short_key_is_not_stored_from_a_reply_or_from_utf_16(rig):
    rig.env["KEY"] = "hunter2"
    rig.serve(in_turn(Raw(500, "bad key hunter2".encode("utf-16")), "key hunter2"), settings='api_key_env = "KEY"')
    play(rig)
    failed, answered = calls(rig)
    assert (failed["fault"]["detail"], answered["reply"]["content"]) == ("HTTP 500: bad key [key]", "key [key]")


@pytest.mark.parametrize(
    ("pages", "path"),
    [
        ({"/props": {"role": "router", "default_generation_settings": {"n_ctx": 0}}}, "/props?model=model"),
        ({"/v1/models": {"data": [{"id": "model", "owned_by": "llama-swap"}]}}, "/upstream/model/props"),
    ],
)
def test_a_server_that_swaps_models_is_checked_and_its_loads_are_not_play(rig, pages, path):
    loaded = []

    def props():
        time.sleep(0 if loaded else 0.5)
        loaded.append(True)
        return {"default_generation_settings": {"n_ctx": 4096}, "model_path": "/q4.gguf", "build_info": "b9222-3c585b3"}

    def respond(asked):
        assert loaded
        loaded.clear()  # another client takes its turn
        return in_turn()(asked)

    rig.serve(respond, pages=pages | {path: props})
    summary = play(rig).json
    effective = json.loads((rig.folder / "runs/a/manifest.json").read_text())["pins"]["agent"]["effective"]
    assert [effective[key] for key in ("context", "model", "build")] == [4096, "q4.gguf", "b9222"]
    started, ended = rig.journal(event="started")[0], rig.journal(event="ended")[0]
    assert summary["episodes"][0]["seconds"] <= ended["at"] - started["at"] - 0.5


def test_a_socks_proxy_is_used_or_named_as_the_cause(rig):
    class Proxy(socketserver.BaseRequestHandler):
        """Answers as the test's model server, whatever host is asked for."""

        def handle(self):
            for answer in (b"\x05\x00", b"\x05\x00\x00\x01" + bytes(6)):
                self.request.recv(1024)
                self.request.sendall(answer if is_socks else b"HTTP/1.1 400 -\r\n\r\n")
            server.serve(self.request)

    server, is_socks = rig.serve(in_turn()), True
    rig.write("profiles/model.toml", 'engine = "endpoint"\nurl = "http://model.invalid/v1"\nmodel = "m"')
    rig.env = {name: value for name, value in rig.env.items() if not name.lower().endswith("_proxy")}
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        rig.env["ALL_PROXY"] = f"socks5://127.0.0.1:{proxy.server_address[1]}"
        assert play(rig).outcomes == ["passed"]
        is_socks = False
        assert "through the proxy in ALL_PROXY" in rig("doctor", "--profile", "model").error(1)
        rig.env["ALL_PROXY"] = rig.env["ALL_PROXY"].replace("socks5", "socks4")
        assert "ALL_PROXY names a proxy that is not" in rig("doctor", "--profile", "model").error(2)
        proxy.shutdown()
