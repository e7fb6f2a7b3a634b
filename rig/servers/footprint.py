"""How much memory a model needs, and whether the box has it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import psutil

from rig.hardware.gpu import Gpu
from rig.schema.errors import RigError
from rig.schema.profile import Profile
from rig.schema.record import Json
from rig.schema.units import size
from rig.servers.flags import parse_flags
from rig.servers.weights import Weights

# With these flags, some of the model is kept elsewhere than on the GPUs, and only the server knows how much.
_PLACES_TENSORS = re.compile(
    r"-(ot|n?cmoe|ncffn|nkvo)|--(override-tensor|(n-)?cpu-(moe|ffn)|rpc|no-kv-offload|(cpu-)?offload-.*)"
)
CHECKPOINTS = 32  # of recurrent state, which llama-server keeps for each conversation


@dataclass(frozen=True)
class Footprint:
    profile: Profile
    weights: int
    kv: int  # of one slot, when full; 0 if the model's shape is unknown
    state: int  # one copy of a hybrid model's recurrent state
    on_gpu: float | None  # the share of all this that the GPUs hold, if that can be told

    @classmethod
    def of(cls, profile: Profile, weights: Weights) -> "Footprint":
        layers, kv_values, state = (_gguf_shape if "general.architecture" in weights.shape else _config_shape)(
            weights.shape
        )
        value_bytes = sum(map(_value_bytes, profile.kv_types)) / 2
        spills = "GGML_CUDA_ENABLE_UNIFIED_MEMORY" in profile.env
        if spills or any(_PLACES_TENSORS.fullmatch(flag.name) for flag in parse_flags(profile.args)):
            on_gpu = None
        elif isinstance(profile.gpu_layers, int) and profile.gpu_layers:
            on_gpu = min(1.0, profile.gpu_layers / (layers + 1)) if layers else None
        else:
            on_gpu = float(profile.wants_gpu)
        return cls(profile, weights.size, int(kv_values * value_bytes * (profile.context or 0)), state, on_gpu)

    @property
    def total(self) -> int:
        return self.weights + (self.kv + self.state) * self.profile.slots

    @property
    def prompt_cache(self) -> int:
        """Room for an agent's and a simulator's conversation in every slot."""
        return 2 * self.profile.slots * (self.kv + CHECKPOINTS * self.state)


def _value_bytes(kv_type: str) -> float:
    """The first number in a type's name is its bits. ggml's quantized types add a scale to every 32 values."""
    bits = re.search(r"\d+", kv_type)
    return (int(bits[0]) + 0.5 * bool(re.match(r"i?q\d", kv_type))) / 8 if bits else 2


def _gguf_shape(header: Json) -> tuple[int, float, int]:
    """Layers, KV values for each token, and bytes of recurrent state."""
    prefix = f"{header['general.architecture']}."
    shape = {key.removeprefix(prefix): value for key, value in header.items() if key.startswith(prefix)}
    layers, heads = shape.get("block_count", 0), shape.get("attention.head_count")
    if not layers or not isinstance(heads, int) or not heads:
        return layers, 0, 0
    kv_heads = shape.get("attention.head_count_kv", heads)
    if not isinstance(kv_heads, list):
        every = shape.get("full_attention_interval") or 1
        kv_heads = [kv_heads * ((layer + 1) % every == 0) for layer in range(layers)]
    width = shape.get("attention.key_length", shape.get("embedding_length", 0) // heads)
    values = sum(kv_heads) * (width + shape.get("attention.value_length", width))
    if shape.get("attention.sliding_window") or shape.get("attention.kv_lora_rank"):
        values = 0  # these keep far less than the formula says, and a guess must not refuse a run
    inner, state = shape.get("ssm.inner_size", 0), shape.get("ssm.state_size", 0)
    convolution = max(shape.get("ssm.conv_kernel", 1) - 1, 0) * (inner + 2 * shape.get("ssm.group_count", 0) * state)
    return layers, values, 4 * kv_heads.count(0) * (inner * state + convolution)


def _config_shape(config: Json) -> tuple[int, float, int]:
    config = config.get("text_config", config)
    layers, heads = config.get("num_hidden_layers", 0), config.get("num_attention_heads")
    if not heads or config.get("kv_lora_rank"):
        return layers, 0, 0
    attending = config["layer_types"].count("full_attention") if config.get("layer_types") else layers
    width = config.get("head_dim") or config.get("hidden_size", 0) // heads
    return layers, 2 * attending * (config.get("num_key_value_heads") or heads) * width, 0


def free_memory(gpus: Sequence[Gpu]) -> int | None:
    """VRAM, and on a card that shares system memory what GTT can give of that."""
    free = 0
    for gpu in gpus:
        info, reading = gpu.info, gpu.read()
        if info.memory_bytes is None and not info.unified:
            return None
        free += (info.memory_bytes or 0) - (reading.memory_bytes or 0)
        if info.unified:
            available = psutil.virtual_memory().available
            free += min(available, info.gtt_bytes - (reading.gtt_bytes or 0)) if info.gtt_bytes else available
    return free


def check_fit(footprints: Sequence[Footprint], gpus: Sequence[Gpu]) -> None:
    """Refuses only what cannot fit: compute buffers come on top, and are left out."""
    on_gpu = sum(each.total * (each.on_gpu or 0) for each in footprints)
    # Mapped weights are paged in from the disk, slowly, rather than failing to load.
    in_ram = sum(each.total - each.weights * each.profile.mmap for each in footprints if each.on_gpu == 0)
    pools: list[tuple[str, float, int, Sequence[Gpu]]] = [
        ("system memory", in_ram, psutil.virtual_memory().available, [])
    ]
    pools += [("GPU memory", on_gpu, free, gpus)] if gpus and (free := free_memory(gpus)) is not None else []
    for pool, needed, available, cards in pools:
        if needed > available:
            parts = " and ".join(
                f"'{each.profile.name}' (weights {size(each.weights)}, KV cache {size(each.total - each.weights)})"
                for each in footprints
            )
            remedies = "; ".join(_remedies(footprints, needed - available, cards))
            raise RigError(
                f"{parts} would need {size(needed)} of {pool}, and {size(available)} is free. To fit: {remedies}."
            )


def _remedies(footprints: Sequence[Footprint], excess: float, gpus: Sequence[Gpu]) -> list[str]:
    largest = max(footprints, key=lambda each: each.total)
    profile, kv = largest.profile, largest.kv * largest.profile.slots
    ram = psutil.virtual_memory().total
    remedies = []
    if any(gpu.info.unified and gpu.info.gtt_bytes and gpu.info.gtt_bytes + excess < ram for gpu in gpus):
        remedies.append("raise the GTT limit with the kernel parameter ttm.pages_limit")
    if len(footprints) > 1:
        remedies.append("leave out --user and --judge, or attach to that model on another box")
    if excess < kv and profile.context:
        remedies.append(f"set context = {int(profile.context * (1 - excess / kv)) // 256 * 256} or less")
    if excess < kv * 0.45 and profile.kv_type == "f16":
        remedies.append(f'set kv_type = "{"fp8" if profile.engine == "vllm" else "q8_0"}"')
    if gpus and profile.engine != "vllm" and not any(gpu.info.unified for gpu in gpus):
        remedies.append("lower gpu_layers")
    return [*remedies, "use a smaller quant"]
