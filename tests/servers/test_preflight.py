import json
from contextlib import nullcontext

import pytest

from rig.profiles.loading import load_profile
from rig.schema.pins import ServerInfo
from rig.schema.profile import Profile
from rig.servers.engines import engine_for
from rig.servers.engines.ggml import from_load_log
from rig.servers.launched import LaunchedServer
from rig.servers.preflight import Refused, check_disk, check_settings
from tests.support.model_server import Raw, Says
from tests.support.preflight import AIRLINE, TELECOM, TRACE, says_only, verdicts

CALL = '<tool_call>{"name": "book_reservation", "arguments": {}}</tool_call>'


@pytest.mark.parametrize(
    ("reply", "says"),
    [
        (Says(CALL), "leaves a tool call in its text"),
        (Says("Let me think.</think>Hello"), "leaves thinking in its answer"),
        (Says(reasoning=f"I will call it. {CALL}"), "a tool call vanished inside it"),
    ],
)
def test_a_parser_fault_is_refused(rig, reply, says):
    rig.serve(lambda _: reply)
    assert says in rig("doctor", "--profile", "model").error(1)


def test_a_weak_model_may_run_and_a_good_one_takes_three_long_calls(rig):
    rig.serve(lambda _: "I like flights.")
    assert "it is a weak model" in rig("doctor", "--profile", "model").out
    good = rig.serve(lambda _: Says(calls=[("book_reservation", {}, "own-id")], prompt_tokens=5000, cached_tokens=4990))
    assert rig("doctor", "--profile", "model", "--json").json["warnings"] == []
    several, first, simulator, last = good.requests
    assert len(json.dumps(several.body)) < 2000 and len(several.messages[2]["tool_calls"]) == 2
    assert [message["role"] for message in first.messages][:5] == ["system", "assistant", "user", "assistant", "tool"]
    assert (simulator.role, last.messages[:-2], last.messages[-1]["tool_call_id"]) == ("user", first.messages, "own-id")


def caller(asked, **says):
    """A good model, on a server that renders no prompt and counts what it makes of the messages and tools."""
    seen = [message.get("content") for message in asked.messages], asked.body.get("tools")
    calls = [("get_user_details", {}, "own-id")] if "tools" in asked.body else []
    return Says(**{"content": "Yes.", "calls": calls, "prompt_tokens": len(str(seen)), "cached_tokens": 20} | says)


def thinker(asked):
    return caller(asked, reasoning="Hmm.")


def ollama(asked):
    return caller(asked) if asked.body.get("reasoning_effort") == "none" else thinker(asked)


def has_levels(asked):
    return caller(asked, reasoning=f"Hmm, {asked.body.get('reasoning_effort')}.")


def reads_reasoning(asked):
    return caller(asked, prompt_tokens=len(str(asked.messages)))


def never_thinks(asked):
    return caller(asked, prompt_tokens=len(str(asked.body.get("chat_template_kwargs"))))


def rejects(condition, error="Bad request"):
    return lambda asked: Raw(400, error) if condition(asked) else caller(asked)


def ends_in_result(asked):
    return asked.messages[-1]["role"] == "tool"


def has_several_calls(asked):
    return any(len(message.get("tool_calls", ())) > 1 for message in asked.messages)


def lacks_reasoning(asked):
    return any(message.get("tool_calls") and "reasoning" not in message for message in asked.messages)


def verdict(rig, respond, case, openings=AIRLINE, pages=None):
    rig.serve(respond, pages=pages)
    (found,) = verdicts(load_profile(str(rig.folder / "profiles/model.toml")), rig.folder, [case], openings)
    return found.partition("The prompt cache")[0]


@pytest.mark.parametrize("role", ["agent", "user", "judge"])
@pytest.mark.parametrize(
    ("respond", "sampling", "expected"),
    [
        (thinker, {"thinking": True}, None),
        (caller, {"thinking": False}, None),
        (ollama, {"thinking": False, "reasoning_effort": "none"}, None),
        (ollama, {"thinking": False}, "{}.thinking = false has no effect"),
        (caller, {"thinking": True}, "{}.thinking = true has no effect"),
        (never_thinks, {"thinking": True}, "{}.thinking = true changes the prompt, but"),
        (thinker, {"reasoning_effort": "none"}, '{}.reasoning_effort = "none" has no effect'),
        (thinker, {"reasoning_effort": "high"}, '{}.reasoning_effort = "high" has no effect'),
        (has_levels, {"reasoning_effort": "low"}, '{}.reasoning_effort = "low" is unverified'),
        (thinker, {"send_reasoning": True}, "{}.send_reasoning = true has no effect"),
        (rejects(lambda asked: "chat_template_kwargs" in asked.body), {"thinking": True}, "rejects `{}.thinking`"),
    ],
)
def test_where_no_prompt_is_rendered_the_replies_judge_each_setting(rig, role, respond, sampling, expected):
    found = verdict(rig, respond, {role: sampling})
    assert says_only(found, expected and expected.format(role)), found


@pytest.mark.parametrize(
    ("respond", "sent", "expected"),
    [
        (reads_reasoning, True, None),
        (lambda asked: caller(asked, prompt_tokens=500), True, "send_reasoning = true is unverified"),
        (rejects(lambda asked: "reasoning" in str(asked.messages)), True, "Set agent.send_reasoning = false"),
        (rejects(lacks_reasoning, "reasoning_content is missing"), False, "Set agent.send_reasoning = true"),
    ],
)
def test_reasoning_is_sent_back_as_an_episode_will_send_it(rig, respond, sent, expected):
    found = verdict(rig, respond, {"agent": {"send_reasoning": sent}})
    assert says_only(found, expected), found


@pytest.mark.parametrize(
    ("respond", "openings", "expected"),
    [
        (rejects(ends_in_result), AIRLINE, "the agent rejects a conversation that ends in a tool result"),
        (rejects(ends_in_result, "Failed to parse input at pos 0"), AIRLINE, "no reply that follows a tool result"),
        (rejects(lambda asked: asked.role == "user" and ends_in_result(asked)), TELECOM, "the simulator rejects"),
        (rejects(lambda asked: "own-id" in str(asked.messages)), AIRLINE, "rejects the server's own call id, own-id"),
        (rejects(lambda asked: "own-id" in str(asked.messages)), TRACE, None),
        (rejects(lambda asked: asked.messages[1]["role"] == "assistant"), AIRLINE, "an assistant who speaks first"),
        (lambda asked: Says(reasoning="Done.") if ends_in_result(asked) else caller(asked), TRACE, None),
        (rejects(has_several_calls), TRACE, "allows one tool call"),
    ],
)
def test_each_shape_of_request_is_tried(rig, respond, openings, expected):
    found = verdict(rig, respond, {}, openings)
    assert says_only(found, expected), found


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (Says("I cannot use get_user_details, sorry."), "it is a weak model"),
        (Says("First, let me say", finish="length"), "still writing"),
        (Says(reasoning="Hmm", finish="length"), "still thinking"),
        (Says('{"name": "get_user_details", "parameters": {}}'), "its text looks like one"),
        (Says('[get_user_details(user_id="a")]'), "its text looks like one"),
        (Says(), "came back empty"),
        (Says(calls=[("get_user_details", '{"a": ')]), "could not parse"),
        (Raw(500, "Failed to parse input at pos 9"), "could not parse"),
    ],
)
def test_the_model_is_blamed_only_when_the_parser_and_the_cap_are_ruled_out(rig, reply, expected):
    found = verdict(rig, lambda _: reply, {}, TRACE)
    assert expected in found and ("weak model" in found) is ("weak" in expected)


@pytest.mark.parametrize(("ignored", "expected"), [(("reasoning", "reasoning_content"), "has no effect"), ((), None)])
def test_vllm_is_refused_only_if_its_real_counts_agree_with_its_tokenizer(rig, ignored, expected):
    """This /tokenize stands for a template that the chat route does not use."""
    pages = {"/v1/models": {"data": [{"id": "model", "owned_by": "vllm"}]}, "/tokenize": {"tokens": [1, 2]}}

    def respond(asked):
        seen = [value for message in asked.messages for key, value in message.items() if key not in ignored]
        return caller(asked, prompt_tokens=len(str([seen, asked.body.get("tools")])))

    found = verdict(rig, respond, {"agent": {"send_reasoning": True}}, TRACE, pages)
    assert says_only(found, expected), found


def test_an_endpoint_that_drops_tools_silently_is_found_by_its_token_counts(rig):
    rig.serve(lambda asked: Says("Hello", prompt_tokens=len(json.dumps(asked.messages)) // 4))
    assert "drops the tools" in rig("doctor", "--profile", "model").error(1)


def test_a_disk_that_is_too_full_is_refused(tmp_path):
    check_disk(tmp_path, 1)
    with pytest.raises(Refused, match="Make room"):
        check_disk(tmp_path, 10**12)


LOG = """
load_tensors: offloaded {}/49 layers to GPU
load_tensors:        ROCm0 model buffer size = 70000.00 MiB
load_tensors:    ROCm_Host model buffer size =   700.00 MiB
llama_context: flash_attn    = enabled
llama_kv_cache: size =  768.00 MiB ( 32768 cells,  12 layers,  1/1 seqs), K ({}):  384.00 MiB, V (f16):  384.00 MiB
"""


@pytest.mark.parametrize(
    ("log", "slots", "says"),
    [
        (LOG.format(49, "f16"), 1, None),
        (LOG.format(40, "f16"), 1, "runs 40 layers on a GPU"),
        (LOG.format(49, "f16").replace("ROCm0", "CPU_Mapped"), 1, "runs 0 layers on a GPU"),
        (LOG.format(49, "q8_0"), 1, "kv_type = f16, but the server runs q8_0/f16"),
        (LOG.format(49, "f16"), 4, "slots = 1, but the server runs 4"),
    ],
)
def test_what_a_gpu_server_logs_is_held_against_the_profile(log, slots, says):
    server = LaunchedServer(engine_for(Profile(name="p", context=32768)), [], None)
    server.effective = ServerInfo(**from_load_log(log), slots=slots)
    if says:
        with pytest.raises(Refused, match=says):
            check_settings(server, needs_tools=True)
    else:
        check_settings(server, needs_tools=True)
        assert server.effective.backend == "ROCm"


@pytest.mark.parametrize(
    ("asked", "found", "is_refused"),
    [
        ("all", {"backend": "Meta"}, False),
        ("all", {"gpu_layers": 49, "layers": 49}, False),
        (99, {"backend": "CUDA", "gpu_layers": 49}, False),
        (0, {"backend": "BLAS"}, False),
        (0, {}, False),
        (0, {"backend": "CUDA"}, True),
        (0, {"backend": "Meta", "gpu_layers": 49}, True),
        ("all", {"backend": "CPU"}, True),
        (20, {"backend": "RPC", "gpu_layers": 10, "layers": 49}, True),
    ],
)
def test_the_offload_is_refused_only_on_evidence(asked, found, is_refused):
    server = LaunchedServer(engine_for(Profile(name="p", context=32768, gpu_layers=asked)), [], None)
    server.effective = ServerInfo(**found)
    with pytest.raises(Refused, match="layers on a GPU") if is_refused else nullcontext():
        check_settings(server, needs_tools=True)
