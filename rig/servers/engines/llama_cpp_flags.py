"""What llama-server's flags mean to rig."""

import re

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
    sets,
    template_arguments,
)

DEFAULT_SPECULATION = "ngram-mod"
_OFF = ("off", "0", "false", "disabled")
_ALL_LAYERS = 99  # what people type for all of them
_UNNAMED_WEIGHTS = drops("rig must hash the weights: name a file with `weights`, or a repository with `model`")


def meaning(flag: Flag) -> Meaning | None:
    """None for a flag that rig leaves to the server."""
    return _weights(flag) or _memory(flag) or _chat(flag) or _sampling(flag) or _service(flag)


def _weights(flag: Flag) -> Meaning | None:
    match flag.name:
        case "-m" | "--model":
            return sets("weights", flag.value)
        case "-hf" | "-hfr" | "--hf-repo":
            repository, _, quant = flag.value.partition(":")
            return Meaning({"model": repository} | ({"quant": quant} if quant not in ("", "latest") else {}))
        case "-hff" | "--hf-file":
            return sets("file", flag.value)
        case "-mu" | "--model-url" | "-dr" | "--docker-repo" | "--models-dir" | "--models-preset":
            return _UNNAMED_WEIGHTS
        case name if re.fullmatch(r"--(gpt-oss|fim|vision|embd)-.*-(default|spec)", name):  # each names a model
            return _UNNAMED_WEIGHTS
        case name if name in ("-mm", "-mmu", "-mmdev") or re.match("--(no-)?mmproj|--(image|video)-", name):
            return drops("the benchmarks have no images", is_harmless=True)
    return None


def _memory(flag: Flag) -> Meaning | None:
    value = flag.value.lower()
    match flag.name:
        case "-c" | "--ctx-size":
            return sets("context", value)
        case "--kv-unified-per-slot":
            return drops("each slot gets the profile's `context`")
        case "-kvu" | "--kv-unified":
            return drops("each slot gets a `context` of its own", is_harmless=True)
        case "-np" | "--parallel":
            return sets("slots", "1" if value == "-1" else value)
        case "-ctk" | "--cache-type-k":
            return sets("kv_type.k", value)
        case "-ctv" | "--cache-type-v":
            return sets("kv_type.v", value)
        case "-fa" | "--flash-attn":
            return sets("flash_attention", value not in _OFF)
        case "-ngl" | "--gpu-layers" | "--n-gpu-layers":
            is_all = value in ("auto", "-1", "-2") or (value.isdigit() and int(value) >= _ALL_LAYERS)
            return sets("gpu_layers", "all" if is_all else value)
        case "-dev" | "--device" if value == "none":
            return sets("gpu_layers", 0)
        case "-dev" | "--device":
            return sets("devices", re.findall(r"(?<!rpc)(\d+)(?:,|$)", value) or None)
        case "-sm" | "--split-mode" if value == "tensor":
            return sets("tensor_parallel", "all")
        case "-sm" | "--split-mode":
            return Meaning({"tensor_parallel": 1}, args=flag.words)
        case "--mmap" | "--no-mmap":
            return sets("mmap", flag.name == "--mmap")
        case "-lm" | "--load-mode":
            rest = () if value in ("auto", "mmap", "none") else flag.words
            return Meaning({"mmap": value == "auto" or "mmap" in value}, args=rest)
        case "-dio" | "--direct-io":
            return Meaning({"mmap": False}, args=flag.words)
        case "--cache-prompt" | "--no-cache-prompt":
            return sets("prompt_cache", flag.name == "--cache-prompt")
        case "--spec-type":
            return sets("speculation", None if value == "none" else value)
        case "--spec-default":
            return Meaning({"speculation": DEFAULT_SPECULATION}, args=flag.words)
        case "-fit" | "--fit" if value in _OFF:
            return ALREADY_SET
        case "-fit" | "--fit":
            return drops("it would change the settings with the free memory. Set `context` and `gpu_layers`")
        case "-fitt" | "--fit-target" | "-fitc" | "--fit-ctx":
            return drops("rig turns --fit off", is_harmless=True)
        case "--sleep-idle-seconds":
            return drops("the model must stay loaded, or an episode would pay for loading it", is_harmless=True)
    return None


def _chat(flag: Flag) -> Meaning | None:
    value = flag.value.lower()
    match flag.name:
        case "--jinja" | "--no-context-shift":
            return ALREADY_SET
        case "--no-jinja" | "--skip-chat-parsing":
            return drops("the server could then return no tool calls. To change the prompt, set `template`")
        case "--chat-template":
            return drops("the server's built-in templates render no tools. Name a Jinja file with `template`")
        case "--chat-template-file":
            return sets("template", flag.value)
        case "--chat-template-kwargs":
            return template_arguments(flag)
        case "--context-shift":
            return drops("the server would cut the policy out of a long conversation. Raise `context` instead")
        case "--reasoning-format" if value in ("none", "deepseek-legacy"):
            return Meaning({"reasoning_parser": value}, "thinking would be left in the answers", is_harmless=True)
        case "--reasoning-format":
            return Meaning({"reasoning_parser": value}, is_harmless=True)
        case "-rea" | "--reasoning" if value != "auto":
            return _for_both_speakers("thinking", value not in _OFF)
        case "--reasoning-effort" if value != "default":
            return _for_both_speakers("reasoning_effort", value)
    return None


def _sampling(flag: Flag) -> Meaning | None:
    match flag.name:
        case "--temp" | "--temperature":
            return sets("agent.temperature", flag.value)
        case "-n" | "--predict" | "--n-predict" if flag.value.startswith("-"):
            return drops("rig caps each reply at `max_tokens`")
        case "-n" | "--predict" | "--n-predict":
            return sets("agent.max_tokens", flag.value)
        case "--top-k" | "--top-p" | "--min-p" | "--presence-penalty":  # the lock records these defaults
            value = "0" if flag.name == "--top-k" and flag.value.startswith("-") else flag.value
            return sets(f"agent.{flag.name[2:].replace('-', '_')}", value, is_harmless=True)
        case "-s" | "--seed":
            return OWN_SEED
    return None


def _service(flag: Flag) -> Meaning | None:
    match flag.name:
        case "--host" | "--port" | "--reuse-port" | "--api-prefix" | "--api-key" | "--api-key-file":
            return OWN_PORT
        case "--ssl-key-file" | "--ssl-cert-file":
            return OWN_PORT
        case "-hft" | "--hf-token":
            return drops("rig downloads the weights itself, with the token in HF_TOKEN")
        case "--connect" | "--connect-code" | "--tools" | "--tools-runtime" | "-ag" | "--agent":
            return drops("it opens the server, or this box, to others")
        case "--mcp-servers-config" | "--mcp-servers-json":
            return drops("it opens the server, or this box, to others")
        case "-lv" | "--verbosity" | "--log-verbosity" | "--log-disable" | "--log-jsonl":
            return OWN_LOG
        case name if name in ("-v", "--verbose") or re.match("--(no-)?log-", name):
            return Meaning(dropped=OWN_LOG.dropped, is_harmless=True)
        case "-a" | "--alias" | "--tags" | "--metrics" | "--slots" | "--no-slots" | "--props" | "--path" | "--offline":
            return NO_EFFECT
        case name if name == "--slot-save-path" or re.match("--(no-)?(webui|ui|cors)(-|$)", name):
            return NO_EFFECT
        case "--embedding" | "--embeddings" | "--rerank" | "--reranking":
            return drops("the server would answer no chat request")
    return None


def _for_both_speakers(key: str, value: object) -> Meaning:
    keys: Json = {f"agent.{key}": value, f"user.{key}": value}
    return Meaning(keys, is_harmless=True)
