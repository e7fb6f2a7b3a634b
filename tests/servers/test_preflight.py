import json

import pytest

from rig.protocol.pins import Effective
from rig.protocol.profile import Profile
from rig.servers.engines import engine_for
from rig.servers.engines.ggml import from_load_log
from rig.servers.launched import LaunchedServer
from rig.servers.preflight import Refused, check_disk, check_settings
from tests.support.model_server import Says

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


def test_a_weak_model_may_run_and_a_good_one_takes_three_calls(rig):
    weak = rig.serve(lambda _: "I like flights.")
    assert "it is a weak model" in rig("doctor", "--profile", "model").out
    good = rig.serve(lambda _: Says(calls=[("book_reservation", {})], prompt_tokens=5000, cached_tokens=4990))
    assert rig("doctor", "--profile", "model", "--json").json["warnings"] == []
    assert (len(weak.requests), [asked.role for asked in good.requests]) == (5, ["agent", "user", "agent"])
    assert [message["role"] for message in good.requests[0].messages][:5] == [
        "system",
        "assistant",
        "user",
        "assistant",
        "tool",
    ]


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
    server.effective = Effective(**from_load_log(log), slots=slots)
    if says:
        with pytest.raises(Refused, match=says):
            check_settings(server, needs_tools=True)
    else:
        check_settings(server, needs_tools=True)
        assert server.effective.backend == "ROCm"
