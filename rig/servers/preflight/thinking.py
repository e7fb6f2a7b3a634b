"""Refuses a `thinking`, `reasoning_effort` or `send_reasoning` that changes nothing, unless it is simply true."""

import json
from collections.abc import Sequence

from rig.schema.chat import Call, Request
from rig.servers.preflight.histories import answered, continued, made_up_call, says, short
from rig.servers.preflight.probe import Probe, prompts_alike, renders_alike
from rig.servers.preflight.refusal import Refused

_EMPTY_THINKING_TOKENS = 8  # its markers, and the space between them
_TOKENS_TO_COMPARE = 128
_PUZZLE = "How many prime numbers lie between 100 and 150?"


async def check_effort(probe: Probe) -> list[str]:
    effort, request = probe.sampling.reasoning_effort, short(probe.opening, _PUZZLE)
    if effort in (None, "none"):  # the replies show whether it thinks
        return []
    others = [probe.but(reasoning_effort=level) for level in ("low", "high") if level != effort]
    as_unset = await renders_alike((probe, request), (probe.but(reasoning_effort=None), request))
    if as_unset is None:
        return await _check_effort_by_replies(probe, others[0], request)
    if as_unset:  # which is right for the template's default level, if it has others
        as_others = [await renders_alike((probe, request), (other, request)) for other in others]
        if effort not in ("low", "medium", "high") or any(as_others):
            raise _no_effect(probe, "reasoning_effort", "the prompt is the same without it")
    return []


async def _check_effort_by_replies(probe: Probe, other: Probe, request: Request) -> list[str]:
    """Prompts that differ by one word are of one length, so only identical replies prove anything."""
    one, two = [await each.send(request, _TOKENS_TO_COMPARE) for each in (probe, other)]
    if one.fault or two.fault or one.meter.prompt_tokens != two.meter.prompt_tokens:
        return []
    if (one.reply.content or one.reply.reasoning) and _output(one) == _output(two):
        level = other.sampling.reasoning_effort
        raise _no_effect(probe, "reasoning_effort", f'the reply is the same, word for word, with "{level}"')
    return [_unverified(probe, "reasoning_effort")]


def _output(call: Call) -> object:
    return call.reply.content, call.reply.reasoning, call.meter.completion_tokens


async def check_reasoning_is_read(probe: Probe) -> list[str]:
    if not probe.sampling.send_reasoning:
        return []
    if probe.opening.role == "judge":
        raise _no_effect(probe, "send_reasoning", "a judge has no earlier turns")
    request = continued(short(probe.opening), says("assistant", "Hello."), says("user", "What is a fare?"))
    if probe.tool:  # most templates keep only the reasoning since the last user message
        request = answered(request, made_up_call(1))
    alike = await prompts_alike((probe, request), (probe.but(send_reasoning=False), request))
    if alike:
        raise _no_effect(probe, "send_reasoning", "the server leaves earlier reasoning out of the prompt")
    return [_unverified(probe, "send_reasoning")] if alike is None else []


async def check_thinking(probe: Probe, calls: Sequence[Call]) -> list[str]:
    """`calls` are the role's, with the benchmark's own prompts."""
    sampling, thinks = probe.sampling, any(map(_has_thought, calls))
    if thinks and sampling.thinking is False:
        remedy = 'Remove it. Some models think less with reasoning_effort = "low", and Ollama turns it off with "none"'
        raise _no_effect(probe, "thinking", "the model thinks anyway", remedy)
    if thinks and sampling.reasoning_effort == "none":
        raise _no_effect(probe, "reasoning_effort", "the model thinks anyway", "Remove it, and try thinking = false")
    if thinks or not sampling.thinking:
        return []
    if blocker := probe.server.engine.thinking_blocker():
        raise _no_effect(probe, "thinking", f"{blocker} keeps the model from thinking", "Remove one of the two")
    request = short(probe.opening)
    if await prompts_alike((probe, request), (probe.but(thinking=False), request)) is False:
        return [  # a model may choose not to think, so this proves nothing
            f"{_setting(probe, 'thinking')} changes the prompt, but {probe.who} did not think in any reply of this"
            " check. See that the server sets no reasoning budget of 0."
        ]
    if all(call.reply.is_empty for call in calls):
        return [_unverified(probe, "thinking")]
    remedy = "Remove it, or if this model does think, serve it with its own template and reasoning parser"
    raise _no_effect(probe, "thinking", "the prompt is the same without it, and the model does not think", remedy)


def _has_thought(call: Call) -> bool:
    """A hosted API may hide the text, and give only its count."""
    return bool((call.reply.reasoning or "").strip()) or (call.meter.reasoning_tokens or 0) > _EMPTY_THINKING_TOKENS


def _setting(probe: Probe, key: str) -> str:
    return f"{probe.key(key)} = {json.dumps(getattr(probe.sampling, key))}"


def _no_effect(probe: Probe, key: str, evidence: str, remedy: str = "Remove it") -> Refused:
    if probe.server.profile.is_resumed:  # its pins would refuse a change
        remedy = "To finish the run as it began, resume it with --no-preflight"
    return Refused(f"{_setting(probe, key)} has no effect on '{probe.name}': {evidence}. {remedy}")


def _unverified(probe: Probe, key: str) -> str:
    return f"{_setting(probe, key)} is unverified: the server of '{probe.name}' does not show whether it has an effect."
