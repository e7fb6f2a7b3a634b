"""Whose fault a server's error is: by its status, then by counts and the known context, and by its wording last."""

import re
from dataclasses import dataclass

from rig.schema.chat import FaultKind

BUSY = (408, 429, 503, 529)
UNAVAILABLE = (*BUSY, 502, 504, *range(520, 528), 530)  # the others are a gateway's; 52x and 530 are Cloudflare's
_ABOUT_THE_REQUEST = (400, 413, 422)
_NOT_ABOUT_THE_PROMPT = (401, 402, 403, 404, 405, 407)


def _any_of(*wordings: str) -> re.Pattern[str]:
    return re.compile("|".join(wordings), re.IGNORECASE)


_UNPARSABLE = _any_of(
    r"failed to parse input|invalid diff|does not match the expected .{0,40}format|empty grammar stack",  # llama.cpp
    r"error parsing tool call|XML syntax error|failed to parse XML|expected element type .{0,40} but have",  # Ollama
    r"HarmonyError|while expecting start token|tokens remaining in message header|no channel value found",  # gpt-oss
    r"failed to generate a (valid )?tool call|failed to parse tool call(?! arguments)",  # LM Studio
    r"unknown role: (assistant)?(<\||\\u003c|analysis|commentary|final)|unknown channel: ",  # gpt-oss
    r"tool_use_failed|tool call parsing failed",
)
# Ollama passes on Go's words for JSON that the model broke. Under a 4xx they would be about the request.
_BROKEN_JSON = _any_of(r"invalid character '.{1,8}' (after|in|looking for) ", r"unexpected end of JSON input")
# llama-server says this to every running request when the KV cache that its slots share is full.
_POOL_IS_FULL = _any_of(r"context size has been exceeded", r"failed to find (a memory slot|free space in the KV cache)")
_OVERFLOW = _any_of(
    r"exceed_context_size|context.?(length|window|limit).?exceeded|maximum context length",
    r"(exceeds?|(longer|larger|greater) than) .{0,40}(context(?! deadline)|max(imum)?.model.len)",
    r"exceeds the maximum allowed (input )?length|(prompt|input) (is )?too long",  # SGLang, Ollama
    r"max_tokens must be at least 1, got (-|0)",  # vLLM, after taking the prompt from the context
    r"context (the )?overflows|n_keep.{0,12}>= n_ctx|reached context length",  # LM Studio
)
_TEMPLATE = _any_of(r"jinja|template|failed to parse tool call arguments")
_CRASHED = _any_of(r"EngineCore encountered an issue|EngineDeadError")  # older vLLM gives these a 400
# A proxy's 500, such as LiteLLM's, when the server behind it is away.
_NO_UPSTREAM = _any_of(r"\bconnection (error|refused)|cannot connect to host|all connection attempts failed")
_NO_CREDIT = _any_of(r"insufficient_quota")
_NAMES_THE_CAP = _any_of(
    r"(in|for) the completion|max_(completion_|new_)?tokens.{0,40}(too large|greater than)|requested \d+ output tokens"
)
_CONTEXT_SIZE = re.compile(r"context length (?:is|of) (\d+)")
_PROMPT_SIZE = re.compile(r"(?<!at least )\b(\d+) (?:in the messages|tokens from the input|input tokens)")


@dataclass(frozen=True)
class ErrorReply:
    status: int
    body: str
    retry_after: float | None = None


def classify(error: ErrorReply, outgrown: bool, had_output: bool) -> FaultKind:
    """`outgrown` is whether the prompt is known to exceed the context.

    llama-server answers 500 for the model's faults and the template's, as for its own, so only words tell those apart.
    """
    status, body = error.status, error.body
    if status in _NOT_ABOUT_THE_PROMPT or (status == 429 and _NO_CREDIT.search(body)):
        return "refused"
    if status in UNAVAILABLE:
        return "unavailable"
    if _CRASHED.search(body):
        return "transport"
    if status >= 500 and _NO_UPSTREAM.search(body):
        return "unavailable"
    if outgrown:
        return "overflow"
    if _UNPARSABLE.search(body) or (status >= 500 and _BROKEN_JSON.search(body)):
        return "unparsable"
    if _POOL_IS_FULL.search(body):
        return "crowded"
    if _OVERFLOW.search(body):
        return "overflow"
    if error.retry_after is not None and status not in _ABOUT_THE_REQUEST:
        return "unavailable"
    if not had_output and (status < 500 or _TEMPLATE.search(body)):
        return "refused"
    return "transport"


def smaller_caps(error: ErrorReply, cap: int, only_the_cap_overflows: bool) -> list[int | None]:
    """The token caps to try, if a server refuses a prompt that fits because the cap does not fit after it.

    With None, the server takes what is left of its context.
    """
    body = error.body
    is_named = _NAMES_THE_CAP.search(body) or re.search(rf"\b{cap}\b", body)
    # llama-server lowers a cap by itself, so its refusal is about the prompt.
    if error.status not in _ABOUT_THE_REQUEST or "exceed_context_size" in body:
        return []
    if not (is_named or only_the_cap_overflows):
        return []
    context, prompt = _CONTEXT_SIZE.search(body), _PROMPT_SIZE.search(body)
    room = int(context[1]) - int(prompt[1]) - 1 if context and prompt else cap
    return [] if room < 0 else [room, None] if 0 < room < cap else [None]
