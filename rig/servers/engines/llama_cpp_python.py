"""llama-cpp-python's server."""

import re
from collections.abc import Sequence

from pydantic_core import from_json, to_json

from rig.schema.chat import ROLES, Reply, Request, ToolCall
from rig.schema.hardware import GpuInfo
from rig.schema.pins import ServerInfo
from rig.schema.profile import Profile
from rig.schema.record import Json
from rig.servers.api import Api, template_hash
from rig.servers.engines.ggml import GgmlEngine
from rig.servers.engines.python import PythonEngine
from rig.servers.flags import OWN_LOG, OWN_PORT, Flag, Meaning, drops, sets
from rig.servers.weights import Weights

_HERMES_CALL = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_KV_TYPES = ("f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1")
_KEYS = {
    "--model": "weights",
    "--hf-model-repo-id": "model",
    "--n-ctx": "context",
    "--type-k": "kv_type",
    "--type-v": "kv_type",
    "--flash-attn": "flash_attention",
    "--n-gpu-layers": "gpu_layers",
    "--use-mmap": "mmap",
    "--cache": "prompt_cache",
}
_DROPPED = {
    "--host": OWN_PORT,
    "--port": OWN_PORT,
    "--verbose": OWN_LOG,
    "--config-file": drops("a file of flags would override the profile without being recorded"),
    "--chat-format": drops("rig's parsers need the model's own template"),
}


class LlamaCppPython(GgmlEngine, PythonEngine):
    name = "llama-cpp-python"
    module = "llama_cpp"
    variable = "RIG_LLAMA_CPP_PYTHON"
    honours = (*GgmlEngine.shared_keys, "tool_parser", "reasoning_parser")
    own_prefixes = ("GGML_", "PYTHONPATH")
    health_path = "/v1/models"  # it answers only between calls, so it also tells that the slot is free
    streams_single_tokens = True

    def __init__(self, profile: Profile) -> None:
        super().__init__(profile)
        if unknown := set(profile.kv_types) - set(_KV_TYPES):
            self.refuse(f"{self.name} has no kv_type '{unknown.pop()}'. Choose from: {', '.join(_KV_TYPES)}")
        self.require_among("tool_parser", ["hermes"])
        self.require_among("reasoning_parser", ["think"])
        for role in ROLES:
            for key in ("thinking", "reasoning_effort"):
                if getattr(profile.sampling(role), key) is not None:
                    self.refuse(f"the engine '{self.name}' cannot honour `{role}.{key}`. Remove it")

    @staticmethod
    def meaning(flag: Flag) -> Meaning | None:
        return sets(_KEYS[flag.name], flag.value) if flag.name in _KEYS else _DROPPED.get(flag.name)

    async def find_program(self, gpus: Sequence[GpuInfo], timeout: float) -> None:
        python = (await self._installation(timeout)).program
        await self._read_help([[python, "-m", "llama_cpp.server"]], "--help", timeout)

    def command(self, weights: Weights, port: int) -> list[str]:
        from gguf import GGMLQuantizationType

        profile = self.profile
        self._template = weights.shape.get("tokenizer.chat_template")
        type_k, type_v = (GGMLQuantizationType[each.upper()].value for each in profile.kv_types)
        flags = {
            "--model": weights.path,
            "--host": "127.0.0.1",
            "--port": port,
            "--n_ctx": profile.context,
            "--type_k": type_k,
            "--type_v": type_v,
            "--flash_attn": profile.flash_attention,
            "--n_gpu_layers": -1 if profile.gpu_layers == "all" else profile.gpu_layers,
            "--use_mmap": profile.mmap,
            "--cache": profile.prompt_cache,
            "--logits_all": False,  # the default keeps a row of logits for every prompt token
            "--interrupt_requests": False,
            "--disable_ping_events": True,
        }
        return [*self.program, *self._words({flag: str(value) for flag, value in flags.items()}, {}), *profile.args]

    async def inspect(self, api: Api, log: str) -> ServerInfo:
        facts = {
            "engine": self.name,
            "version": self.version,
            "slots": 1,
            "template": template_hash(self._template),
            "template_has_tools": "tools" in (self._template or ""),
            "prompt_cache": "Using ram cache" in log or "Using disk cache" in log,
        }
        return ServerInfo.model_validate(facts | self._load_facts(log))

    def environment(self) -> dict[str, str]:
        return {"PYTHONUNBUFFERED": "1"}

    def adapt(self, body: Json) -> Json:
        """Without `--logits_all`, a request for log-probabilities fails."""
        return {key: value for key, value in body.items() if key not in ("logprobs", "top_logprobs")} | {
            "messages": [{**message, "content": message.get("content") or ""} for message in body["messages"]]
        }

    def interpret(self, reply: Reply, request: Request) -> Reply:
        """This server streams raw text, so the profile's parsers run here."""
        text, reasoning, calls = reply.content or "", None, []
        if self.profile.reasoning_parser and ("</think>" in text or text.lstrip().startswith("<think>")):
            thought, _, text = text.partition("</think>")
            reasoning = thought.lstrip().removeprefix("<think>")
        if self.profile.tool_parser and request.tools:
            bodies, text = _HERMES_CALL.findall(text), _HERMES_CALL.sub("", text)
            calls = [_hermes_call(body, f"call_{len(request.messages)}_{index}") for index, body in enumerate(bodies)]
        if reasoning is None and not calls:
            return reply
        return reply.model_copy(
            update={"content": text.strip() or None, "reasoning": reasoning, "tool_calls": tuple(calls)}
        )


def _hermes_call(body: str, call_id: str) -> ToolCall:
    try:
        call = from_json(body, allow_inf_nan=False)
        return ToolCall(id=call_id, name=call["name"], arguments=to_json(call.get("arguments", {})).decode())
    except (ValueError, TypeError, KeyError):
        return ToolCall(id=call_id, name="", arguments=body)
