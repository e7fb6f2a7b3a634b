import gguf
import pytest

from rig.hardware.discovery import find_gpus
from rig.schema.errors import BadInput, RigError
from rig.schema.profile import Profile
from rig.servers.convert import finish
from rig.servers.footprint import Footprint, check_fit
from rig.servers.weights import Weights, find_gguf
from tests.hardware.fake_gpus import STRIX_HALO, FakeBox

SHARDS = [f"UD-Q4_K_M/Big-UD-Q4_K_M-0000{number}-of-00002.gguf" for number in (1, 2)]
GIB = 2**30
# The shape of Qwen3.5-122B-A10B: 12 layers of attention and 36 recurrent ones.
HYBRID = {
    "block_count": 48,
    "full_attention_interval": 4,
    "attention.head_count": 32,
    "attention.head_count_kv": 2,
    "attention.key_length": 256,
    "ssm.inner_size": 8192,
    "ssm.state_size": 128,
    "ssm.conv_kernel": 4,
    "ssm.group_count": 16,
}


def write_gguf(path, kind="MOSTLY_Q4_K_M"):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(8192)
    writer.add_token_list(["a", "b"])
    writer.add_file_type(gguf.LlamaFileType[kind])
    finish(writer)
    return path


def local(path, quant=None):
    return find_gguf(Profile(name="p", weights=str(path), quant=quant))


def test_local_weights_are_a_file_any_shard_or_a_folder(tmp_path):
    shards = [write_gguf(tmp_path / name) for name in SHARDS]
    write_gguf(tmp_path / "Big-Q8_0.gguf", "MOSTLY_Q8_0")
    assert local(shards[1]).files == local(tmp_path, "UD-Q4_K_M").files == shards
    with pytest.raises(BadInput, match="several models"):
        local(tmp_path)
    shards[1].unlink()
    with pytest.raises(BadInput, match="gguf is missing"):
        local(shards[0])
    with pytest.raises(BadInput, match="no weights at"):
        local(tmp_path / "absent.gguf")


@pytest.mark.parametrize(
    ("name", "kind", "quant", "fits"),
    [
        ("m-Q8_0.gguf", "Q8_0", "Q4_K_M", False),
        ("renamed.gguf", "Q8_0", "Q4_K_M", False),
        ("renamed.gguf", "Q8_0", "UD-Q4_K_M", False),
        ("m-Q4_K_M.gguf", "Q8_0", "Q4_K_M", False),
        ("m-UD-Q4_K_XL.gguf", "Q4_K_M", "Q4_K_M", False),
        ("m-UD-Q4_K_XL.gguf", "Q4_K_M", "UD-Q4_K_XL", True),
        ("renamed.gguf", "Q4_K_M", "UD-Q4_K_XL", True),
        ("m.q8_0.gguf", "Q8_0", "q8_0", True),
    ],
)
def test_a_score_is_never_filed_under_another_quant(tmp_path, name, kind, quant, fits):
    path = write_gguf(tmp_path / name, f"MOSTLY_{kind}")
    if fits:
        assert local(path, quant).path == path
    else:
        with pytest.raises(BadInput, match=f"asks for quant {quant}"):
            local(path, quant)


def footprint(gibibytes, **settings):
    shape = {"general.architecture": "qwen35moe"} | {f"qwen35moe.{key}": value for key, value in HYBRID.items()}
    return Footprint.of(
        Profile(name="big", **{"context": 32768} | settings), Weights(None, [], int(gibibytes * GIB), shape)
    )


def test_a_large_hybrid_model_gets_a_cache_larger_than_the_default():
    big = footprint(73)
    assert (big.kv, round(big.state / 2**20)) == (768 * 2**20, 149)
    assert big.prompt_cache > 10 * GIB


def test_what_cannot_fit_is_refused_with_the_setting_that_would_help(tmp_path, monkeypatch):
    FakeBox(tmp_path, monkeypatch).add_nvidia(bus=1)
    gpus = find_gpus()
    free = (gpus[0].info.memory_bytes - gpus[0].read().memory_bytes) / GIB
    check_fit([footprint(free - 1)], gpus)
    check_fit([footprint(free * 2, gpu_layers=10), footprint(free * 2, args=["--cpu-moe"])], gpus)
    for footprints, remedy in [
        ([footprint(free - 0.7)], 'set context = .*kv_type = "q8_0"'),
        ([footprint(free * 0.6)] * 2, "leave out --user"),
        ([footprint(free * 2)], "lower gpu_layers; use a smaller quant"),
    ]:
        with pytest.raises(RigError, match=remedy):
            check_fit(footprints, gpus)


def test_strix_halo_counts_gtt(tmp_path, monkeypatch):
    box = FakeBox(tmp_path, monkeypatch)
    address = box.add_amd(bus=3, model=STRIX_HALO)
    box.set_amd(address, mem_info_gtt_total=62 * GIB, mem_info_gtt_used=0)
    monkeypatch.setattr(
        "psutil.virtual_memory", lambda: type("Memory", (), {"total": 124 * GIB, "available": 120 * GIB})
    )
    check_fit([footprint(55)], find_gpus())
    with pytest.raises(RigError, match=r"ttm\.pages_limit"):
        check_fit([footprint(73)], find_gpus())
