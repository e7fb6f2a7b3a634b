"""vLLM's OpenAI-compatible server."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from rig.protocol.errors import RigError
from rig.protocol.hardware import GpuInfo
from rig.protocol.pins import Effective
from rig.protocol.profile import Profile
from rig.servers.api import Api, template_hash
from rig.servers.engines.base import PythonEngine
from rig.servers.weights import Weights, find_checkpoint

# "auto" is the model's own 16-bit type.
KV_TYPES = {"f16": "auto", "bf16": "bfloat16", "fp8": "fp8", "fp8_e4m3": "fp8_e4m3", "fp8_e5m2": "fp8_e5m2"}


class Vllm(PythonEngine):
    name = module = "vllm"
    variable = "RIG_VLLM_PYTHON"
    honours = (
        *("binary", "model", "revision", "weights", "context", "slots", "kv_type", "gpu_layers", "devices"),
        *(
            "tensor_parallel",
            "prompt_cache",
            "speculation",
            "template",
            "tool_parser",
            "reasoning_parser",
            "args",
            "env",
        ),
    )
    reserved_args = (
        *(
            "--model",
            "--host",
            "--port",
            "--served-model-name",
            "--max-model-len",
            "--max-num-seqs",
            "--kv-cache-dtype",
        ),
        *("-tp", "--tensor-parallel-size", "--chat-template", "--tool-call-parser", "--reasoning-parser", "--config"),
    )

    def __init__(self, profile: Profile) -> None:
        super().__init__(profile)
        self.require_among("kv_type", KV_TYPES)
        if profile.gpu_layers not in ("all", 0):
            self.refuse('vLLM cannot offload some layers. Set gpu_layers = "all", or 0 for its CPU build')
        if not profile.tool_parser:
            self.refuse('vLLM returns no tool calls without a parser. Set one, like tool_parser = "hermes"')

    async def install(self, gpus: Sequence[GpuInfo]) -> None:
        await super().install(gpus)
        if self.profile.wants_gpu and not gpus:
            raise RigError(
                f"Profile '{self.profile.name}' runs on a GPU, and none was found. `rig doctor` shows what is."
            )

    def find_weights(self) -> Weights:
        return find_checkpoint(self.profile)

    def command(self, weights: Weights, port: int) -> list[str]:
        profile = self.profile
        speculation = profile.speculation
        if speculation and not speculation.lstrip().startswith("{"):
            speculation = json.dumps({"method": speculation, "num_speculative_tokens": 1})
        flags = {
            "--model": weights.path,
            "--served-model-name": profile.model or profile.name,
            "--host": "127.0.0.1",
            "--port": port,
            "--max-model-len": profile.context,
            "--max-num-seqs": profile.slots,
            "--kv-cache-dtype": KV_TYPES[profile.kv_type],
            "--tensor-parallel-size": profile.tensor_parallel,
            "--speculative-config": speculation,
            "--chat-template": profile.template,
            "--tool-call-parser": profile.tool_parser,
            "--reasoning-parser": profile.reasoning_parser,
        }
        switches = [
            "--enable-prefix-caching" if profile.prompt_cache else "--no-enable-prefix-caching",
            "--enable-auto-tool-choice",
            "--enable-prompt-tokens-details",
            "--enable-per-request-metrics",
            "--enable-tokenizer-info-endpoint",
            "--disable-uvicorn-access-log",
        ]
        words = [word for flag, value in flags.items() if value is not None for word in (flag, str(value))]
        return [self.python, "-P", "-m", "vllm.entrypoints.openai.api_server", *words, *switches, *profile.args]

    def environment(self) -> dict[str, str]:
        # Its workers meet on loopback, it reports to nobody, and it finds the compilers installed beside it.
        path = f"{Path(self.python).parent}:{os.environ.get('PATH', os.defpath)}"
        return {
            "VLLM_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
            "VLLM_NO_USAGE_STATS": "1",
            "HF_HUB_OFFLINE": "1",
            "PATH": path,
        }

    def expected(self) -> Effective:
        return super().expected().model_copy(update={"kv_type": KV_TYPES[self.profile.kv_type]})

    async def inspect(self, api: Api, log: str) -> Effective:
        revealed = await api.reveal(None)
        device, slots = re.search(r"device_config=(\w+)", log), re.search(r"'max_num_seqs': (\d+)", log)
        # PyTorch calls an AMD card "cuda" too.
        backends = {"cpu": "CPU", "cuda": "ROCm" if self.gpus and self.gpus[0].vendor == "amd" else "CUDA"}
        template = self.profile.template
        facts = {
            "version": revealed.version or self.version,
            "model": None,
            "backend": device and backends.get(device[1], device[1]),
            "gpu_layers": 0 if device and device[1] == "cpu" else None,
            "slots": slots and int(slots[1]),
            "template": template_hash(Path(template).read_text(encoding="utf-8")) if template else revealed.template,
        }
        return revealed.model_copy(update=facts)
