"""The forms in which servers send a reply, an error or a key, through the client."""

import base64
import html
import itertools
import json
import time
from email.utils import formatdate
from urllib.parse import quote

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.schema.chat import Reply, ToolCall
from rig.servers.backoff import retry_after
from rig.servers.errors import ErrorReply, classify, smaller_caps
from rig.servers.redaction import Redactor
from rig.servers.stream import Stream
from tests.servers.test_stream import call
from tests.support.model_server import Raw, calling, delta, events

STOP = delta(finish="stop")
HELLO = json.dumps(delta(content="Hello", finish="stop"))
USAGE = {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2}}


@pytest.mark.parametrize(
    ("pieces", "calls"),
    [
        ([(0, "a", "f", "{}"), (0, "b", "f", "{}")], ["f({})", "f({})"]),
        ([(0, "a", "f", ""), (0, "b", "g", '{"x":'), (0, None, None, "1}")], ["f({})", 'g({"x": 1})']),
        ([(0, None, "f", '{"x":1}'), (0, None, "f", '{"x":2}')], ['f({"x": 1})', 'f({"x": 2})']),
        ([(None, "a", "f", '{"x":'), (None, "b", "g", "{}"), (None, "a", None, "1}")], ['f({"x": 1})', "g({})"]),
        ([(0, "a", "f", '{"x":'), (1, "b", "g", "{}"), (0, "", "", "1}")], ['f({"x": 1})', "g({})"]),
        ([(0, "a", "f", '{"x":'), (0, "b", None, "1}")], ['f({"x": 1})']),
        ([(0, "a", "f", '{"x":'), (0, "a", "f", '{"y":1}}'), (0, "a", "f", "")], ['f({"x": {"y": 1}})']),
        ([(0, "a", "f", "{}"), (0, "b", None, None), (0, None, "f", None), (0, None, None, "{}")], ["f({})"] * 2),
        ([(0, "a", "f", ""), (0, "b", "", ""), (0, None, "g", "")], ["f({})", "g({})"]),
        ([(0, "a", "f", "{}"), (0, None, None, '{"x"'), (0, None, None, ":1}")], ['f({"x": 1})']),
        ([(0, "a", "f", '{"x"'), (0, None, None, ":1}"), (0, "a", "f", '{"x": 1}')], ['f({"x": 1})']),
        ([(0, "a", "f", '{"x":1}'), (0, "a", "f", '{"x":2}')], ['f({"x": 1})', 'f({"x": 2})']),
        ([(0, 7, "ge", None), (0, None, "t", {"x": 1})], ['get({"x": 1})']),
    ],
)
def test_pieces_of_calls_are_put_together(pieces, calls):
    made, _ = call(events(*(calling(*piece) for piece in pieces), STOP))
    assert [each.canonical() for each in made.reply.tool_calls] == calls


@pytest.mark.parametrize(
    "body",
    [
        f"\ufeffdata:{HELLO}\r\n\r\n",
        f": ping\n\nevent: message\nid: 1\ndata: {HELLO}",
        f"data: {json.dumps(delta(content='Hel'))}\ndata: {json.dumps(delta(content='lo'))}\ndata: [DONE]\n",
        "".join(f"data: {line}\n" for line in json.dumps(json.loads(HELLO), indent=1).splitlines()) + "\n",
        f"{json.dumps(delta(content='Hello'))}\n{json.dumps(USAGE)}\n",
        "\n\n" + json.dumps({"choices": [{"message": {"content": "Hello"}}]}, indent=1),
        f'data: {HELLO}\n\ndata: {{"usage": {{"prompt_tokens": -1}}, "timings": {{"prompt_ms": NaN}}}}\n\ndata: {{"us',
    ],
)
def test_any_framing_is_read_whatever_the_content_type(body):
    made, _ = call(Raw(200, body, "text/plain"))
    assert (made.reply.content, made.fault) == ("Hello", None)


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (f"data: {json.dumps(delta(content='Hel'))}\n\n", "transport"),
        ("data: [DONE]\n\n", "transport"),
        ('error: {"code": 400, "message": "the request exceeds the available context size"}\n\n', "overflow"),
        ('event: error\ndata: {"message": "Reached context length of 4096 tokens"}\n\n', "overflow"),
        ('data: {"object": "error", "message": "The queue is full", "code": 400}\n\n', "refused"),
        (f'data: {json.dumps(delta(content="Hel"))}\n\n{{"error": "XML syntax error on line 7"}}\n', "unparsable"),
    ],
)
def test_a_broken_stream_is_no_reply(body, kind):
    assert call(Raw(200, body, "text/event-stream"))[0].fault.kind == kind


@pytest.mark.parametrize(("finish", "arguments"), [("eos_token", "{}"), ("length", "")])
def test_a_call_without_arguments_is_whole_unless_it_was_cut(finish, arguments):
    assert call(events(calling(0, "a", "f", None), delta(finish)))[0].reply.tool_calls[0].arguments == arguments


def test_thinking_among_the_parts_of_a_reply_is_kept_apart():
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm"}]}
    reply = call(events(delta(content=[thought, {"type": "text", "text": "Hi \ud83d"}]), STOP))[0].reply
    assert (reply.reasoning, reply.content) == ("Hmm", "Hi \ufffd")


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (400, "Input length (9000 tokens) exceeds the maximum allowed length (8186 tokens).", "overflow"),
        (400, "The decoder prompt (length 9000) is longer than the maximum model length of 8192.", "overflow"),
        (400, "max_tokens must be at least 1, got -7584.", "overflow"),
        (400, "the input length exceeds the context length", "overflow"),
        (400, "Trying to keep the first 15857 tokens when context the overflows.", "overflow"),
        (400, "Cannot truncate prompt with n_keep (15028) >= n_ctx (7424)", "overflow"),
        (500, "input (9000 tokens) is larger than the max context size (8192 tokens). skipping", "overflow"),
        (500, "Unexpected empty grammar stack after accepting piece: <unused32>", "unparsable"),
        (500, "expected element type \\u003cfunction\\u003e but have \\u003cparameter\\u003e", "unparsable"),
        (500, "invalid character ']' after object key:value pair", "unparsable"),
        (400, "Unexpected token 12606 while expecting start token 200006", "unparsable"),
        (500, "Failed to parse tool call: Unexpected end of content.", "unparsable"),
        (400, "invalid character ']' after object key:value pair", "refused"),
        (400, "Context length exceeded", "overflow"),
        (500, "Unknown role: assistant<|channel|>commentary", "unparsable"),
        (400, "Unknown role: tool", "refused"),
        (521, "Web server is down", "unavailable"),
        (530, "error code: 1033", "unavailable"),
        (500, "litellm.InternalServerError: OpenAIException - Connection error.", "unavailable"),
        (500, "litellm.APIConnectionError: OllamaException - error parsing tool call", "unparsable"),
        (401, "This key exceeds its context quota", "refused"),
        (429, '{"code": "insufficient_quota"}', "refused"),
        (429, "The request exceeds your limit of context tokens a minute", "unavailable"),
        (503, "Loading the template", "unavailable"),
        (500, "timeout exceeded: context deadline exceeded", "transport"),
    ],
)
def test_errors_are_classified_by_status_and_then_by_wording(status, body, kind):
    assert classify(ErrorReply(status, body), outgrown=False, had_output=False) == kind


@pytest.mark.parametrize(
    ("body", "caps"),
    [
        ("'max_tokens' is too large: 4000. Its context length is 4096 and you have 1297 input tokens", [2798, None]),
        ("context length is 4096, but you requested 4000 output tokens and have at least 97 input tokens", [None]),
        ("max_completion_tokens=4000 cannot be greater than max_model_len=2048", [None]),
        ("context length of 4096 tokens: 5000 tokens from the input messages and 4000 tokens for the completion", []),
        ("no such model", []),
    ],
)
def test_a_cap_is_lowered_only_where_that_can_help(body, caps):
    assert smaller_caps(ErrorReply(400, body), 4000, only_the_cap_overflows=False) == caps


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [(413, "Too large", "refused"), (400, "context_length_exceeded", "overflow"), (500, "Later", "unavailable")],
)
def test_retry_after_makes_no_outage_of_a_bad_request(status, body, kind):
    assert classify(ErrorReply(status, body, retry_after=2), outgrown=False, had_output=False) == kind


def test_retry_after_is_seconds_or_a_date():
    def asked(value):
        return retry_after(httpx.Response(429, headers={"Retry-After": value}))

    assert [asked(value) for value in ("20", "-1", "soon", "inf", "")] == [20, 0, None, None, None]
    assert 3000 < asked(formatdate(time.time() + 3600, usegmt=True)) <= 3600


@pytest.mark.parametrize(
    ("silence", "chunks", "gap", "rate"),
    [(1, 17, 0.002, None), (5, 120, 0.002, None), (5, 120, 0.02, 50), (0.1, 120, 0.002, 500), (60, 40, 0.15, 20)],
)
def test_a_decode_rate_needs_chunks_that_came_as_they_were_decoded(silence, chunks, gap, rate, monkeypatch):
    monkeypatch.setattr("time.monotonic", itertools.chain([0], itertools.count(silence, gap)).__next__)
    stream = Stream()
    for chunk in [delta(content="a")] * chunks + [{"usage": {"completion_tokens": 120}}]:
        stream.feed(json.dumps(chunk))
    meter = stream.meter()
    assert (meter.decode_tokens and round(meter.decode_tokens / meter.decode_seconds)) == rate


@pytest.mark.parametrize(
    "text",
    [
        *("<|channel>thought", "<|tool_call>call:f{}", "<minimax:tool_call>", "</mm:think>", "<seed:think>"),
        *("<\uff5cDSML\uff5cinvoke", "<|open|>think<|sep|>", "<|START_THINKING|>", "f<arg_key>x", "<TOOLCALL>["),
        *("analysisSo.assistantfinalHi", "f[ARGS]{}", "◁think▷", "Hi<|im_end|>"),
        *("<longcat_think>", "<longcat_tool_call>", "<start_function_call>", "functools[{", "<think:opensource>"),
    ],
)
def test_any_familys_markup_is_a_leak(text):
    assert Reply(content=text).leaks_markup


def test_markup_in_a_tool_name_is_a_leak_and_prose_is_none():
    def named(name):
        return Reply(tool_calls=[ToolCall(id="1", name=name, arguments="{}")]).leaks_markup

    assert [named(name) for name in ("get<|channel|>commentary", "functions.get:0", "crm.get-user")] == [1, 1, 0]
    assert not Reply(content="I think <b>a | b</b> is the function=tool call. [Thought] <name>").leaks_markup


SPELLINGS = [
    lambda text: json.dumps(text).replace("/", "\\/"),
    lambda text: "".join(f"\\u{ord(each):04X}" for each in text),
    lambda text: quote(text, safe=""),
    html.escape,
    lambda text: text.encode("utf-16-le").decode(),
    repr,
]


@given(
    st.text('abcXYZ019/+="\\<&', min_size=16, max_size=40),
    st.none() | st.integers(0, 2),
    st.lists(st.sampled_from(SPELLINGS), max_size=2),
)
def test_a_key_is_removed_in_any_spelling(key, base64_shift, spellings):
    text = key if base64_shift is None else base64.b64encode((" " * base64_shift + key).encode()).decode()
    for spell in spellings:
        text = spell(text)
    redacted = Redactor(key)(f"before {text} after")
    assert redacted.startswith("before ") and redacted.endswith(" after") and "[key]" in redacted
    assert len(redacted) < len("before  after") + len(text) / 2 + 8


def test_a_crash_of_vllms_engine_is_no_fault_of_the_request():
    body = '{"error": {"message": "EngineCore encountered an issue. See stack trace (above) for the root cause."}}'
    assert classify(ErrorReply(400, body), outgrown=False, had_output=False) == "transport"
