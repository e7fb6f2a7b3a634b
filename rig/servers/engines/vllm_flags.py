"""What the flags of `vllm serve` mean to rig."""

import re
from pathlib import Path

from rig.servers.flags import (
    ALREADY_SET,
    NO_EFFECT,
    OWN_LOG,
    OWN_PORT,
    OWN_SEED,
    Flag,
    Meaning,
    drops,
    sets,
    template_arguments,
)

# "auto" is the model's own 16-bit type.
KV_TYPES = {"f16": "auto", "bf16": "bfloat16"}
_SAMPLING = {key: key for key in ("temperature", "top_p", "top_k", "min_p")} | {"max_new_tokens": "max_tokens"}
# By the model's name: its tool parser, and its reasoning parser if it thinks.
_PARSERS = {
    r"qwen3-coder": ("qwen3_coder", None),
    r"qwen3\.[5-9]": ("qwen3_coder", "qwen3"),
    r"qwen3(?!.*instruct)": ("hermes", "qwen3"),
    r"gpt-oss": ("openai", None),
    r"gemma-?4": ("gemma4", "gemma4"),
    r"glm-?(4\.7|5)": ("glm47", "glm45"),
    r"glm": ("glm45", "glm45"),
    r"minimax": ("minimax_m2", "minimax_m2"),
    r"kimi": ("kimi_k2", None),
    r"llama-?3": ("llama3_json", None),
    r"stral": ("mistral", None),
    r"": ("hermes", None),
}


def usual_parsers(model: str) -> dict[str, str]:
    tools, reasoning = next(both for pattern, both in _PARSERS.items() if re.search(pattern, model.lower()))
    return {"tool_parser": tools} | ({"reasoning_parser": reasoning} if reasoning else {})


def meaning(flag: Flag) -> Meaning | None:
    """None for a flag that rig leaves to the server."""
    value = flag.value
    match flag.name:
        case "--model":
            return sets("weights" if value.startswith(("/", ".", "~")) or Path(value).is_dir() else "model", value)
        case "--revision":
            return sets("revision", value)
        case "--max-model-len":
            return sets("context", _tokens(value))
        case "--max-num-seqs":
            return sets("slots", value)
        case "--kv-cache-dtype":
            return sets("kv_type", {theirs: ours for ours, theirs in KV_TYPES.items()}.get(value, value))
        case "-tp" | "--tensor-parallel-size":
            return sets("tensor_parallel", value)
        case "--enable-prefix-caching" | "--no-enable-prefix-caching":
            return sets("prompt_cache", "--no-" not in flag.name)
        case "-sc" | "--speculative-config" if flag.json():
            return sets("speculation", value, is_harmless=True)
        case "--chat-template":
            return sets("template", value)
        case "--default-chat-template-kwargs":
            return template_arguments(flag)
        case "--tool-call-parser":
            return sets("tool_parser", value)
        case "--reasoning-parser":
            return sets("reasoning_parser", value)
        case "--override-generation-config" if flag.json():
            return _generation_defaults(flag)
        case "--config":
            return drops("a file of flags would override the profile unseen. Write its flags out")
        case "--no-enable-auto-tool-choice" | "--exclude-tools-when-tool-choice-none":
            return drops("the benchmarks need tool calls", is_harmless="exclude" in flag.name)
        case "--enable-auto-tool-choice" | "--enable-prompt-tokens-details" | "--enable-per-request-metrics":
            return ALREADY_SET
        case "--host" | "--port" | "--uds" | "--root-path" | "--api-key" | "--headless":
            return OWN_PORT
        case name if name.startswith("--ssl-"):
            return OWN_PORT
        case "--served-model-name":
            return drops("rig names the model itself")
        case "--hf-token":
            return drops("rig downloads the weights itself, with the token in HF_TOKEN")
        case "--seed":
            return OWN_SEED
        case (
            "--uvicorn-log-level" | "--disable-uvicorn-access-log" | "--disable-log-requests" | "--enable-log-requests"
        ):
            return Meaning(dropped=OWN_LOG.dropped, is_harmless=True)
        case "--download-dir" | "--allowed-origins" | "--allowed-local-media-path":
            return NO_EFFECT
    return None


def _tokens(text: str) -> str | int:
    """To vLLM, 32k is 32,000 and 32K is 32,768. 0 stands for its own choice."""
    if match := re.fullmatch(r"(\d+(?:\.\d+)?)([kKmM])", text):
        return int(float(match[1]) * {"k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}[match[2]])
    return 0 if text in ("auto", "-1") else text


def _generation_defaults(flag: Flag) -> Meaning:
    given = flag.json()
    keys = {f"agent.{key}": given[name] for name, key in _SAMPLING.items() if name in given and given[name] != -1}
    return Meaning(keys, args=flag.words if given.keys() - _SAMPLING.keys() else (), is_harmless=True)
