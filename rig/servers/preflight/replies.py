"""Whose fault a bad reply is. A parser's would fail every episode of a good model, and is refused."""

import re

from rig.schema.chat import THINKING_MARKUP, TOOL_MARKUP, Call, ToolCall
from rig.servers.preflight.probe import Probe
from rig.servers.preflight.refusal import Refused

ROOM_TO_THINK = 1024
_ARGUMENTS_FOLLOW = r"""(?:["']?\s*[({\[<>]|["']\s*,\s*["'])"""  # in code, JSON or XML


def check_thinking_is_apart(probe: Probe, call: Call) -> None:
    if THINKING_MARKUP.search(text := call.reply.content or ""):
        raise Refused(
            f"{probe.who} leaves thinking in its answer: {text[:200]!r}. Set the `reasoning_parser` that suits the"
            " model"
        )


def check_answer_is_found(probe: Probe, call: Call) -> None:
    """For a reply that was asked for something. After a tool result, even a good model may have nothing to say."""
    reply, tool = call.reply, probe.tool
    text, thought = reply.content or "", reply.reasoning or ""
    if reply.tool_calls or call.fault or reply.is_truncated:
        return
    if tool and TOOL_MARKUP.search(text) and tool in text:
        raise Refused(
            f"{probe.who} leaves a tool call in its text: {text[:200]!r}. Set the `tool_parser` or `template` that"
            " suits the model"
        )
    if reply.is_empty and thought:
        what = "a tool call vanished inside it" if TOOL_MARKUP.search(thought) else "no answer came after it"
        raise Refused(
            f"the whole reply of {probe.who} was taken for thinking, and {what}. Set the `reasoning_parser` that suits"
            " the model"
        )


def well_formed(call: Call) -> ToolCall | None:
    return next((each for each in call.reply.tool_calls if each.name and each.parsed() is not None), None)


def why_no_call(probe: Probe, call: Call) -> str:
    """The model is blamed only for a whole reply in plain words."""
    reply, cap = call.reply, probe.sampling.max_tokens
    began = f"{probe.who} made no well-formed tool call when asked for one"
    if reply.is_truncated and cap <= ROOM_TO_THINK:
        return f"{began}, but it was cut at its cap of {cap:,} tokens. Raise `{probe.key('max_tokens')}`."
    if reply.is_truncated:
        doing = "thinking" if reply.is_empty else "writing"
        return f"{probe.who} was still {doing} when the check ended, so its tool calls are unchecked."
    if call.fault or reply.tool_calls:
        evidence = "the server could not parse what it wrote"
    elif reply.is_empty:
        evidence = "the reply came back empty"
    elif reply.leaks_markup or re.search(re.escape(probe.tool or "") + _ARGUMENTS_FOLLOW, reply.content or ""):
        evidence = f"its text looks like one: {(reply.content or '')[:120]!r}"
    else:
        return f"{began}. It was not cut short, and no parser is at fault: it is a weak model."
    return f"{began}, and {evidence}. Either the model, or the server's tool parser or template, is at fault."
