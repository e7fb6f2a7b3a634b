"""What llama-server and llama-cpp-python share: GGUF weights, ggml's KV types, and the same load log."""

import re
from collections.abc import Iterator
from typing import ClassVar

from rig.schema.bench import Change
from rig.schema.pins import ServerInfo
from rig.schema.profile import Profile
from rig.servers.engines.launched import LaunchedEngine
from rig.servers.engines.llama_cpp_devices import attention_warning, check_cards, vulkan_driver
from rig.servers.footprint import Footprint
from rig.servers.weights import Weights, find_gguf

GPU_BACKENDS = r"CUDA|ROCm|Vulkan|SYCL|Metal|MTL"
_IN_SYSTEM_MEMORY = re.compile(r"CPU|AMX|BLAS|.*_Host", re.IGNORECASE)


class GgmlEngine(LaunchedEngine):
    shared_keys: ClassVar[tuple[str, ...]] = (
        *("binary", "model", "revision", "quant", "file", "convert", "weights", "context", "kv_type"),
        *("flash_attention", "gpu_layers", "devices", "mmap", "prompt_cache", "args", "env"),
    )

    def __init__(self, profile: Profile) -> None:
        super().__init__(profile)
        if "q" in profile.kv_types[1] and not profile.flash_attention:
            self.refuse("a quantized KV cache needs flash attention. Set flash_attention = true")

    def find_weights(self) -> Weights:
        return find_gguf(self.profile)

    def warnings(self, load_log: str, weights: Weights) -> list[str]:
        return list(filter(None, [attention_warning(load_log, Footprint.of(self.profile, weights).on_gpu is None)]))

    def changes(self, weights: Weights) -> Iterator[Change]:
        if "q" not in self.profile.kv_types[1]:
            is_on = not self.profile.flash_attention
            yield Change(kind="flash", label=f"flash-{'on' if is_on else 'off'}", keys={"flash_attention": is_on})

    def _load_facts(self, log: str) -> dict[str, object]:
        check_cards(log, self.gpus)
        return from_load_log(log) | {"driver": vulkan_driver(log)}

    def expected(self) -> ServerInfo:
        update = {"kv_type": self.profile.kv_type, "flash_attention": self.profile.flash_attention}
        return super().expected().model_copy(update=update)


def from_load_log(log: str) -> dict[str, object]:
    """Fields of ServerInfo. A draft model's lines come second, so the first of each is the model's own."""
    facts: dict[str, object] = {}
    if context := re.search(r"n_ctx_(?:per_)?seq\s*= (\d+)", log):
        facts["context"] = int(context[1])
    if cache := re.search(r"K \((\w+)\):.*V \((\w+)\):", log):
        facts["kv_type"] = cache[1] if cache[1] == cache[2] else f"{cache[1]}/{cache[2]}"
    if flash := re.search(r"flash_attn\s*= (enabled|disabled|1|0)", log):
        facts["flash_attention"] = flash[1] in ("enabled", "1")
    if buffers := re.findall(r"(\S+) model buffer size", log):
        on_gpu = {match[1] for name in buffers if (match := re.match(rf"({GPU_BACKENDS})(?!_Host)", name))}
        offloaded = re.search(r"offloaded (\d+)/(\d+) layers", log)
        if all(map(_IN_SYSTEM_MEMORY.match, buffers)):  # a build can report layers as offloaded with no card for them
            facts |= {"backend": "CPU", "gpu_layers": 0}
        else:  # a buffer of another kind, like Meta() for split tensors, leaves the backend unverified
            facts["backend"] = "+".join(sorted(on_gpu)) or None
            facts |= {"gpu_layers": int(offloaded[1]), "layers": int(offloaded[2])} if offloaded else {}
    return facts
