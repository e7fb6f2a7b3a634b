"""What the flags of `vllm serve` mean to rig."""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from rig.schema.record import Json
from rig.servers.flags import (
    ALREADY_SET,
    NO_EFFECT,
    OWN_LOG,
    OWN_PORT,
    OWN_SEED,
    Flag,
    Meaning,
    drops,
    parse_flags,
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


def parse(words: Iterable[str]) -> list[Flag]:
    """The flags that mean something to rig, spelled out. vLLM takes the start of a name, and JSON a part at a time."""
    flags, parts = list[Flag](), dict[str, Json]()
    for flag in parse_flags(words):
        longer = [name for name in (*_KEYS, *_FIXED, *_READERS) if name.startswith(flag.name)]
        name = longer[0] if len(longer) == 1 and flag.name.startswith("--") else flag.name
        _, *path = flag.words[0].partition("=")[0].split(".")
        if path and name in _READERS:
            _put(parts.setdefault(name, {}), path, flag.value)
        else:
            flags.append(flag if name == flag.name else Flag((name, *flag.values)))
    return [*flags, *(Flag((name, json.dumps(value))) for name, value in parts.items())]


def _put(table: Json, path: list[str], text: str) -> None:
    for key in path[:-1]:
        if not isinstance(table.get(key), dict):
            table[key] = {}
        table = table[key]
    table[path[-1]] = text
    with suppress(ValueError):
        table[path[-1]] = json.loads(text)


def meaning(flag: Flag) -> Meaning | None:
    """None for a flag that rig leaves to the server."""
    if flag.name in _KEYS:
        return sets(_KEYS[flag.name], flag.value)
    if flag.name in _READERS:
        return _READERS[flag.name](flag)
    return OWN_PORT if flag.name.startswith("--ssl-") else _FIXED.get(flag.name)


def _model(flag: Flag) -> Meaning:
    is_path = flag.value.startswith(("/", ".", "~")) or Path(flag.value).is_dir()
    return sets("weights" if is_path else "model", flag.value)


def _kv_type(flag: Flag) -> Meaning:
    return sets("kv_type", {theirs: ours for ours, theirs in KV_TYPES.items()}.get(flag.value, flag.value))


def _tokens(text: str) -> str | int:
    """To vLLM, 32k is 32,000 and 32K is 32,768. 0 stands for its own choice."""
    if match := re.fullmatch(r"(\d+(?:\.\d+)?)([kKmM])", text):
        return int(float(match[1]) * {"k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}[match[2]])
    return 0 if text in ("auto", "-1") else text


def _generation_defaults(flag: Flag) -> Meaning:
    given = flag.json()
    keys = {f"agent.{key}": given[name] for name, key in _SAMPLING.items() if name in given and given[name] != -1}
    return Meaning(keys, args=flag.words if not given or given.keys() - _SAMPLING.keys() else (), is_harmless=True)


_KEYS = {
    "--revision": "revision",
    "--max-num-seqs": "slots",
    "-tp": "tensor_parallel",
    "--tensor-parallel-size": "tensor_parallel",
    "--chat-template": "template",
    "--tool-call-parser": "tool_parser",
    "--reasoning-parser": "reasoning_parser",
}
_READERS: dict[str, Callable[[Flag], Meaning]] = {
    "--model": _model,
    "--max-model-len": lambda flag: sets("context", _tokens(flag.value)),
    "--kv-cache-dtype": _kv_type,
    **dict.fromkeys(("-sc", "--speculative-config"), lambda flag: sets("speculation", flag.value)),
    "--default-chat-template-kwargs": template_arguments,
    "--override-generation-config": _generation_defaults,
}
_FIXED = {
    "--enable-prefix-caching": sets("prompt_cache", True),
    "--no-enable-prefix-caching": sets("prompt_cache", False),
    "--config": drops("a file of flags would override the profile without being recorded. Write its flags out"),
    "--no-enable-auto-tool-choice": drops("the benchmarks need tool calls"),
    "--exclude-tools-when-tool-choice-none": drops("the benchmarks need tool calls", is_harmless=True),
    "--served-model-name": drops("rig names the model itself"),
    "--hf-token": drops("rig downloads the weights itself, with the token in HF_TOKEN"),
    "--seed": OWN_SEED,
    **dict.fromkeys(
        ("--enable-auto-tool-choice", "--enable-prompt-tokens-details", "--enable-per-request-metrics"), ALREADY_SET
    ),
    **dict.fromkeys(("--host", "--port", "--uds", "--root-path", "--api-key", "--headless"), OWN_PORT),
    **dict.fromkeys(
        ("--uvicorn-log-level", "--disable-uvicorn-access-log", "--disable-log-requests", "--enable-log-requests"),
        Meaning(dropped=OWN_LOG.dropped, is_harmless=True),
    ),
    **dict.fromkeys(("--download-dir", "--allowed-origins", "--allowed-local-media-path"), NO_EFFECT),
}
