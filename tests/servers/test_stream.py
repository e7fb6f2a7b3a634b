"""Real servers' replies, as captured, through the client."""

import asyncio
import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.schema.chat import Reply, Request
from rig.schema.profile import Profile, Sampling
from rig.schema.totals import UsageTotals
from rig.servers.attempt import Attempt, StallTimeouts
from rig.servers.engines import engine_for
from rig.servers.server import AttachedServer
from rig.servers.stream import Stream
from tests.support.captures import CAPTURES, captured
from tests.support.model_server import ModelServer, Raw

REQUEST = Request("agent", [{"role": "user", "content": "Hello"}], [{"type": "function", "function": {"name": "get"}}])
PYTHON_ENGINE = Profile(
    name="p", engine="llama-cpp-python", context=8192, tool_parser="hermes", reasoning_parser="think"
)


def call(reply, pages=None, engine=None):
    async def exchange():
        server = AttachedServer(engine_for(Profile(name="p", engine="endpoint", url=fake.url, model="smol")), None)
        await server.start(None)
        server.engine = engine or server.engine
        try:
            return await Attempt(server, REQUEST, Sampling(), 0).send(StallTimeouts(30, 30)), server.effective
        finally:
            await server.stop()

    fake = ModelServer(lambda _: reply, pages)
    try:
        return asyncio.run(exchange())
    finally:
        fake.close()


def test_llama_server_tool_call():
    made, _ = call(captured("llama_toolcall_stream"))
    assert [(each.name, each.parsed()) for each in made.reply.tool_calls] == [("get_user", {"user_id": "1"})]
    meter, speeds = made.meter, UsageTotals.of(made).speeds
    assert (meter.prompt_tokens, meter.cached_tokens, meter.completion_tokens, meter.reasoning_tokens) == (
        192,
        171,
        34,
        0,
    )
    assert (speeds.prefill_tps, speeds.decode_tps) == pytest.approx((21 / 0.365823, 33 / 0.867824))


@pytest.mark.parametrize(
    ("capture", "pages", "tokens", "counted_by"),
    [
        ("llama_chat_reasoning_stream_timings_per_token", {}, 26, "stream"),
        ("vllm_chat_stream_per_request_metrics", {}, 4, "server"),
        ("vllm_chat_stream_usage", {}, 4, "server"),
        ("vllm_chat_per_request_metrics_airline", {}, 32, "server"),
        ("llama_chat_reasoning_nonstream", {"/tokenize": {"tokens": [7] * 12}}, 12, "tokenizer"),
        ("llama_chat_reasoning_nonstream", {}, None, None),
    ],
)
def test_reasoning_tokens_say_how_they_were_counted(capture, pages, tokens, counted_by):
    made, _ = call(captured(capture), pages)
    assert made.reply.reasoning
    assert (made.meter.reasoning_tokens, made.meter.reasoning_counted_by) == (tokens, counted_by)


def test_vllm_is_timed_by_its_own_metrics_and_reveals_itself():
    metrics = Raw(200, 'vllm:cache_config_info{cache_dtype="fp8",enable_prefix_caching="True"} 1.0\n')
    pages = {"/v1/models": captured("vllm_models"), "/version": captured("vllm_version"), "/metrics": metrics}
    made, effective = call(captured("vllm_chat_stream_per_request_metrics"), pages)
    speeds = UsageTotals.of(made).speeds
    assert (speeds.prefill_tps, speeds.decode_tps) == pytest.approx((427 / 0.294376, 3 / 0.054499))
    assert (effective.engine, effective.version, effective.context, effective.kv_type, effective.slots) == (
        "vllm",
        "0.32.0",
        8192,
        "fp8",
        None,
    )


def test_an_attached_llama_server_reveals_a_template_without_tools():
    _, effective = call("Hello", {"/props": captured("llama_props_own_template")})
    assert (effective.version, effective.context, effective.slots, effective.template_has_tools) == (
        "3c585b3",
        8192,
        1,
        False,
    )
    assert (effective.kv_type, effective.backend) == (None, None)


def test_llama_cpp_python_is_counted_by_its_chunks():
    made, _ = call(captured("llama_cpp_python_chat_stream"), engine=engine_for(PYTHON_ENGINE))
    assert made.reply.content.startswith("The capital of France is Paris")
    assert (made.meter.completion_tokens, made.meter.completion_counted_by, made.meter.prompt_tokens) == (
        8,
        "stream",
        None,
    )
    assert UsageTotals.of(made).speeds.prefill_tps is None


def test_llama_cpp_pythons_raw_text_is_parsed_as_the_profile_says():
    def parsed(text):
        return engine_for(PYTHON_ENGINE).interpret(Reply(content=text), REQUEST)

    reply = parsed('Look it up.</think>\n<tool_call>\n{"name": "get", "arguments": {"id": 1}}\n</tool_call>')
    assert (reply.reasoning, reply.content, reply.tool_calls[0].parsed()) == ("Look it up.", None, {"id": 1})
    assert parsed('<tool_call>{"name": "get", "argu').tool_calls[0].parsed() is None
    assert parsed("<think>Hmm").is_empty


@pytest.mark.parametrize(
    ("capture", "kind"),
    [
        ("llama_badtool_prefill_garbage", "unparsable"),
        ("llama_badtool_stream_prefill_garbage", "unparsable"),
        ("llama_err_context_overflow", "overflow"),
        ("llama_err_bad_history_args", "refused"),
        ("vllm_err_context_overflow", "overflow"),
        ("vllm_err_model", "refused"),
    ],
)
def test_errors_are_classified_by_their_body(capture, kind):
    assert call(captured(capture))[0].fault.kind == kind


@pytest.mark.parametrize("chunks", [2, 500])
def test_a_reply_sent_in_one_burst_has_no_decode_rate(chunks, monkeypatch):
    monkeypatch.setattr("time.monotonic", itertools.count(0, 1 if chunks == 2 else 1e-5).__next__)
    stream = Stream()
    for chunk in ({"choices": [{"delta": {"content": "a"}}]},) * chunks + (
        {"usage": {"prompt_tokens": 900, "completion_tokens": 500}},
    ):
        stream.feed(json.dumps(chunk))
    assert (stream.meter().decode_tokens, stream.meter().prefill_tokens) == (None, None)


KEYS = st.sampled_from(
    [
        "choices",
        "delta",
        "message",
        "content",
        "reasoning",
        "tool_calls",
        "function",
        "name",
        "arguments",
        "index",
        "id",
        "usage",
        "completion_tokens",
        "prompt_tokens",
        "timings",
        "predicted_n",
        "predicted_ms",
        "error",
        "code",
        "finish_reason",
    ]
)
VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
)
REAL_CHUNKS = [
    line[6:]
    for path in sorted(CAPTURES.glob("*.sse"))
    for line in path.read_text().splitlines()
    if line.startswith("data: {")
]


@given(
    st.lists(
        VALUES.map(json.dumps) | st.sampled_from(REAL_CHUNKS) | st.text(max_size=9) | st.binary(max_size=9), max_size=8
    )
)
def test_no_stream_breaks_the_parser_or_the_journal(chunks):
    stream = Stream()
    for chunk in chunks:
        stream.feed(chunk if isinstance(chunk, str) else chunk.decode(errors="replace"))
    for record in filter(None, (stream.reply("call_"), stream.meter(), stream.fault)):
        assert type(record).model_validate_json(record.model_dump_json()) == record
