"""What a chat template leaves out of the prompt."""

from dataclasses import replace

from rig.servers.preflight.histories import answered, made_up_call, short
from rig.servers.preflight.probe import Probe, Variant, counts_alike, renders_alike
from rig.servers.preflight.refusal import template_drops


async def check_template(probe: Probe) -> list[str]:
    """For a role with tools. A part is left out if changing it leaves the prompt as it was."""
    plain, call = short(probe.opening), made_up_call(1)
    after_result = answered(plain, call)
    if await renders_alike(*_with_and_without_tools(probe)):
        raise template_drops(probe.server, "the tools")
    if await renders_alike((probe, after_result), (probe, answered(plain, call, result="It is what a trip costs."))):
        raise template_drops(probe.server, "the tools' results")
    warnings = []
    instructed = answered(short(probe.opening, system="Answer at length, and give your sources."), call)
    if await renders_alike((probe, after_result), (probe, instructed)):
        warnings.append(
            f"The chat template of {probe.who} leaves out the system prompt after a tool result, so the model then"
            " answers without its instructions."
        )
    if await _allows_one_call(probe):
        warnings.append(
            f"The chat template of {probe.who} allows one tool call a turn, so tasks that need several at once cannot"
            " be passed."
        )
    return warnings


async def check_tools_are_seen(probe: Probe) -> None:
    """For a model that made no call, on a server that renders no prompt."""
    variants = _with_and_without_tools(probe)
    if await renders_alike(*variants) is None:
        alike = await counts_alike(*variants)
        if alike or (alike is None and probe.server.effective.template_has_tools is False):
            raise template_drops(probe.server, "the tools")


def _with_and_without_tools(probe: Probe) -> tuple[Variant, Variant]:
    plain = short(probe.opening)
    return (probe, plain), (probe, replace(plain, tools=None))


async def _allows_one_call(probe: Probe) -> bool:
    """Some templates reject a second call, and some print only the first."""
    plain, first = short(probe.opening), made_up_call(1)
    two = answered(plain, first, made_up_call(2))
    if await probe.rejection(two):
        return not await probe.rejection(answered(plain, first))
    other = answered(plain, first, made_up_call(2, arguments='{"word": "a round trip in economy"}'))
    return bool(await renders_alike((probe, two), (probe, other)))
