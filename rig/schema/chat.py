"""One model call: what is asked, what comes back, and what it cost."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from pydantic import Field
from pydantic_core import from_json, to_json

from rig.schema.record import Json, Record

Role = Literal["agent", "user", "judge"]
ROLES: tuple[Role, ...] = ("agent", "user", "judge")

# What the common model families wrap tool calls and thinking in. A server's parser should remove it.
TOOL_MARKUP = re.compile(
    r"</?(?:\w+[:_])?(?:tool_calls?|TOOLCALL|function_calls?|arg_key|arg_value)(?:[:_]\w+)?>"
    r"|<(?:function|parameter)=|<(?:invoke|function) name=|\bfunctools\["
    r"|\[/?(?:TOOL_CALLS?|TOOL_REQUEST|ARGS)\]|<\|(?:python_tag|channel|constrain|call|START_ACTION|tools_prefix)\|>"
    r"|<\|tool_call|<tool_call\|>|tool▁call|\uff5cDSML\uff5c|<\|open\|>(?:tools|call)|\bto=functions\.\w"
)
THINKING_MARKUP = re.compile(
    r"</?(?:\w+[:_])?(?:think(?:ing)?|thought)(?:[:_]\w+)?>"
    r"|\[/?THINK\]|◁/?think▷|<\|channel>|<channel\|>|<\|channel\|>analysis"
    r"|assistantfinal|<\|(?:(?:START|END)_THINKING|inner_(?:prefix|suffix)|think)\|>|<\|(?:open|close)\|>think"
    r"|\[BEGIN FINAL RESPONSE\]"
)
_SPECIAL_TOKEN = re.compile(r'<[|\uff5c][\w▁"]{1,40}[|\uff5c]>|<(?:start|end)_of_turn>')  # most families' form
_MARKUP_IN_A_NAME = re.compile(r"[<>\[\]|]|^functions\.")


@dataclass(frozen=True)
class Request:
    """Messages and tools in OpenAI's form. The role's profile adds the sampling."""

    role: Role
    messages: list[Json]
    tools: list[Json] | None = None
    logprobs: int = 0  # how many alternatives to list for each token. It changes no reply, so it is not encoded

    @cached_property
    def encoded(self) -> bytes:
        return to_json([self.role, self.messages, self.tools])

    @cached_property
    def characters(self) -> int:
        """The size of what any chat template renders: the tools, and each message's text and calls."""
        calls = (call["function"] for message in self.messages for call in message.get("tool_calls") or ())
        return len(to_json([*calls, self.tools])) + self.text_characters

    @property
    def text_characters(self) -> int:
        return sum(len(message.get("content") or "") for message in self.messages)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.encoded).hexdigest()[:16]

    def with_reasoning(self, thoughts: Sequence[str | None]) -> "Request":
        """`thoughts` belong to the last of the role's messages: any before those were scripted."""
        messages = list(self.messages)
        own = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
        for place, thought in zip(reversed(own), reversed(thoughts), strict=False):
            if thought:  # llama.cpp and SGLang read the first key, vLLM and Ollama the second
                messages[place] = messages[place] | {"reasoning_content": thought, "reasoning": thought}
        return Request(self.role, messages, self.tools)


class ToolCall(Record):
    id: str
    name: str
    arguments: str  # as the model wrote them, so that a broken call is kept whole

    def parsed(self) -> Json | None:
        try:
            arguments = from_json(self.arguments, allow_inf_nan=False)
        except ValueError:
            return None
        return arguments if isinstance(arguments, dict) else None

    def canonical(self) -> str:
        """The same for calls that differ only in their id, spacing or order of arguments."""
        parsed = self.parsed()
        arguments = self.arguments if parsed is None else json.dumps(parsed, sort_keys=True, ensure_ascii=False)
        return f"{self.name}({arguments})"


class Reply(Record):
    content: str | None = None
    reasoning: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: str | None = None

    @property
    def is_empty(self) -> bool:
        return not self.tool_calls and not (self.content or "").strip()

    @property
    def calls_are_whole(self) -> bool:
        return all(call.name and call.parsed() is not None for call in self.tool_calls)

    @property
    def is_truncated(self) -> bool:
        """`rig_cap` is rig's own cut, of a server that ignored the token cap."""
        return self.finish_reason in ("length", "rig_cap")

    @property
    def leaks_markup(self) -> bool:
        in_text = any(markup.search(self.content or "") for markup in (TOOL_MARKUP, THINKING_MARKUP, _SPECIAL_TOKEN))
        return in_text or any(_MARKUP_IN_A_NAME.search(call.name) for call in self.tool_calls)


class Message(Record):
    """One entry of a conversation. A tool's result names the call that it answers."""

    speaker: Literal["agent", "user", "tool"]
    content: str | None = None
    reasoning: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    answers: str | None = None
    is_error: bool = False


CountedBy = Literal["server", "stream", "tokenizer"]


class CallMetrics(Record):
    """Rates are kept as tokens and seconds, so that they can be pooled over calls."""

    seconds: float | None = None
    first_token_seconds: float | None = None
    thinking_seconds: float | None = None
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    completion_tokens: int | None = None
    completion_counted_by: CountedBy | None = None
    reasoning_tokens: int | None = None
    reasoning_counted_by: CountedBy | None = None
    prefill_tokens: int | None = None
    prefill_seconds: float | None = None
    decode_tokens: float | None = None
    decode_seconds: float | None = None
    timed_by: Literal["server", "client"] | None = None


FaultKind = Literal[
    "unparsable",  # the server could not parse what the model wrote
    "overflow",  # the prompt does not fit the context
    "refused",  # the server rejects the request, and would again
    "prompt_cut",  # it answered, having read only part of the prompt
    "crowded",  # the KV cache that its slots share was full
    "unavailable",  # it is rate-limited, overloaded or loading
    "transport",
    "stalled",
    "cut",  # by rig, at a limit or a signal
]


class Fault(Record):
    kind: FaultKind
    detail: str


class Token(NamedTuple):
    text: str
    alternatives: tuple[tuple[str, float], ...]  # the likeliest tokens in its place, with their probabilities


class Call(Record):
    role: Role
    request: str  # its fingerprint: storing whole requests would grow with the square of the conversation
    tools_offered: int | None = None
    reply: Reply
    meter: CallMetrics
    fault: Fault | None = None
    tokens: tuple[Token, ...] = Field((), exclude=True)  # those for which the server gave logprobs. Never stored

    @property
    def is_answer(self) -> bool:
        """Whether the model had its say, however badly. Such a call is never sent again."""
        return self.fault is None or self.fault.kind in ("unparsable", "overflow")
