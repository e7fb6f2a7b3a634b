"""vLLM's OpenAI-compatible server."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from rig.hardware.gpu import Gpu
from rig.schema.bench import Change
from rig.schema.errors import RigError
from rig.schema.hardware import GpuInfo
from rig.schema.pins import ServerInfo
from rig.schema.profile import Profile
from rig.schema.record import Json
from rig.servers.api import Api, template_hash
from rig.servers.engines import vllm_flags
from rig.servers.engines.python import PythonEngine
from rig.servers.engines.vllm_forcing import VllmForcer
from rig.servers.flags import Flag
from rig.servers.weights import Weights, find_checkpoint


class Vllm(PythonEngine):
    name = module = "vllm"
    variable = "RIG_VLLM_PYTHON"
    honours = (
        "binary", "model", "revision", "weights", "context", "slots", "kv_type", "gpu_layers", "devices",
        "tensor_parallel", "prompt_cache", "speculation", "template", "tool_parser", "reasoning_parser", "args", "env",
    )  # fmt: skip
    own_prefixes = ("VLLM_", "TRITON_", "PYTORCH_", "TORCH_", "FLASHINFER_", "PYTHONPATH")
    renderer, template_path, may_bypass_renderer = ("/tokenize", "tokens"), "/tokenizer_info", True
    forcer = VllmForcer
    parse = staticmethod(vllm_flags.parse)
    meaning = staticmethod(vllm_flags.meaning)

    def __init__(self, profile: Profile) -> None:
        super().__init__(profile)
        self._kv_type = vllm_flags.KV_TYPES.get(profile.kv_type, profile.kv_type)
        if re.match(r"i?q\d|.*/", profile.kv_type):
            self.refuse(f"""vLLM has no kv_type '{profile.kv_type}'. It takes one type for K and V, like "fp8\"""")
        if profile.gpu_layers not in ("all", 0):
            self.refuse('vLLM cannot offload some layers. Set gpu_layers = "all", or 0 for its CPU build')
        if not profile.tool_parser:
            self.refuse('vLLM returns no tool calls without a parser. Set one, like tool_parser = "hermes"')

    @classmethod
    def complete(cls, keys: Json, flags: Sequence[Flag], note: Callable[[str], None]) -> None:
        model = str(keys.get("model") or keys.get("weights"))
        for key, parser in vllm_flags.usual_parsers(model).items():
            if key not in keys:
                keys[key] = parser
                note(f'The command names no {key}, so rig guessed "{parser}" from the model. Preflight checks it.')

    async def find_program(self, gpus: Sequence[GpuInfo], timeout: float) -> None:
        found = await self._installation(timeout)
        # Some community builds have only the module, which vLLM 0.37 removes.
        modules = [["-m", "vllm.entrypoints.cli.main", "serve"], ["-m", "vllm.entrypoints.openai.api_server"]]
        ways = modules if found.is_python else [["serve"]]
        await self._read_help([[found.program, *way] for way in ways], "--help=all", timeout)

    async def install(self, gpus: Sequence[Gpu], timeout: float) -> None:
        await super().install(gpus, timeout)
        if self.profile.wants_gpu and not gpus:
            raise RigError(
                f"Profile '{self.profile.name}' runs on a GPU, and none was found. `rig doctor` shows what is."
            )

    def offers(self, flag: Flag) -> bool:
        """Its parser takes any start of a long flag, and a value joined to a short one, like -O3."""
        return not flag.name.startswith("--") or any(known.startswith(flag.name) for known in self.help.flags)

    def find_weights(self) -> Weights:
        return find_checkpoint(self.profile)

    def command(self, weights: Weights, port: int) -> list[str]:
        profile = self.profile
        speculation = profile.speculation
        if speculation and not speculation.lstrip().startswith("{"):
            speculation = json.dumps({"method": speculation, "num_speculative_tokens": 1})
        needed = {
            "--served-model-name": profile.model or profile.name,
            "--host": "127.0.0.1",
            "--port": port,
            "--max-model-len": profile.context,
            "--max-num-seqs": profile.slots,
            "--kv-cache-dtype": self._listed("--kv-cache-dtype", self._kv_type),
            "--tensor-parallel-size": profile.tensor_parallel,
            "--speculative-config": speculation,
            "--chat-template": profile.template,
            "--tool-call-parser": profile.tool_parser,
            "--reasoning-parser": profile.reasoning_parser,
            "--enable-prefix-caching" if profile.prompt_cache else "--no-enable-prefix-caching": True,
            "--enable-auto-tool-choice": True,
        }
        optional = {
            "--enable-prompt-tokens-details": True,
            "--enable-per-request-metrics": True,
            "--enable-tokenizer-info-endpoint": True,
            "--disable-uvicorn-access-log": True,
        }
        model = [str(weights.path)] if self.program[-1] == "serve" else ["--model", str(weights.path)]
        return [*self.program, *model, *self._words(needed, optional), *profile.args]

    def changes(self, weights: Weights) -> Iterator[Change]:
        config = weights.shape | weights.shape.get("text_config", {})
        has_head = config.get("num_nextn_predict_layers") or config.get("mtp_num_hidden_layers")
        yield from self._more_slots()
        for method, tokens in (("mtp", 2), ("ngram", 4)):
            is_possible = "--speculative-config" in self.help and (has_head or method != "mtp")
            if is_possible and method not in (self.profile.speculation or ""):
                speculation = json.dumps({"method": method, "num_speculative_tokens": tokens})
                yield Change(kind="speculation", label=method, keys={"speculation": speculation})
        yield from self._other_values(("--max-num-batched-tokens",), (8192, 2048), None)

    def environment(self) -> dict[str, str]:
        # Its workers meet on loopback, it reports to nobody, and it finds the compilers installed beside it.
        path = f"{Path(self.program[0]).parent}:{os.environ.get('PATH', os.defpath)}"
        return {
            "VLLM_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
            "VLLM_NO_USAGE_STATS": "1",
            "HF_HUB_OFFLINE": "1",
            "PATH": path,
        }

    def expected(self) -> ServerInfo:
        return super().expected().model_copy(update={"kv_type": self._kv_type})

    async def loaded_path(self, api: Api) -> str | None:
        return next((card.get("root") for card in await api.models()), None)

    async def inspect(self, api: Api, log: str) -> ServerInfo:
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
