"""Finds what a server objects to in a request that it rejected, and so what to change."""

import re

from rig.schema.chat import Fault, Request
from rig.schema.record import digest
from rig.servers.preflight.histories import answered, made_up_call, says, short
from rig.servers.preflight.probe import Probe
from rig.servers.preflight.refusal import Refused
from rig.system.files import write_text
from rig.system.places import cache

# A template rejects a history by calling this function. What it accepted before, it renders as before.
NO_CHECKS = "{%- macro raise_exception(message) -%}{%- endmacro -%}"
OTHER_BUILD = "This build of the server cannot use this chat template. Use another build, or another template"


async def explain(probe: Probe, request: Request, fault: Fault) -> Refused:
    if re.match(r"HTTP 40[13]\b", fault.detail):
        remedy = "Put a valid key in a variable, and name that with `api_key_env` in the profile"
        return Refused(f"{probe.who} is not let in:\n  {fault.detail[:600]}\n{remedy}")
    what, remedy = await _setting_at_fault(probe, request, fault) or (
        await _shape_at_fault(probe, request),
        await _template_remedy(probe, fault),
    )
    return Refused(f"{probe.who} rejects {what}:\n  {fault.detail[:600]}\n{remedy}")


async def _setting_at_fault(probe: Probe, request: Request, fault: Fault) -> tuple[str, str] | None:
    plain, sent = short(probe.opening), probe.sampling.send_reasoning
    if await probe.rejection(plain):
        for key in ("thinking", "reasoning_effort", "top_k", "min_p", "top_p", "presence_penalty"):
            if getattr(probe.sampling, key) is not None and not await probe.but(**{key: None}).rejection(plain):
                return f"`{probe.key(key)}`", "Remove it, or give it a value that this server accepts"
        return "even a short request", "Check the profile's `model` and sampling settings, and the chat template"
    if (sent or "reasoning" in fault.detail) and not await probe.but(send_reasoning=not sent).rejection(request):
        what = f"messages {'with' if sent else 'without'} their reasoning"
        return what, f"Set {probe.key('send_reasoning')} = {str(not sent).lower()}"
    return None


async def _shape_at_fault(probe: Probe, request: Request) -> str:
    plain, call = short(probe.opening), made_up_call(1)
    system, question = plain.messages
    shapes = {}
    if next(each["role"] for each in request.messages if each["role"] != "system") == "assistant":
        greeted = [system, says("assistant", "Welcome."), question]
        shapes["an assistant who speaks first"] = Request(plain.role, greeted, plain.tools)
    if ids := [each["tool_call_id"] for each in request.messages if each["role"] == "tool"]:
        shapes["a conversation that ends in a tool result"] = answered(plain, call)
        shapes[f"the server's own call id, {ids[-1]}"] = answered(plain, call.model_copy(update={"id": ids[-1]}))
        shapes["text beside a tool call"] = answered(plain, call, text="Let me see.")
    for shape, example in shapes.items():
        if await probe.rejection(example):
            return shape
    return "the benchmark's messages"


async def _template_remedy(probe: Probe, fault: Fault) -> str:
    """Where one of the template's own checks is quoted in the error, a copy without its checks will do."""
    server, template = probe.server, await _template(probe)
    use = "set `template` to it" if "template" in server.engine.honours else "start the server with it"
    if template is None:
        return f"If that is the chat template's own check, put the line {NO_CHECKS} at the top of a copy, and {use}"
    checks = re.findall(r"""raise_exception\(\s*["']([^"'\\]{8,})""", template)
    if not any(check in fault.detail for check in checks):
        return OTHER_BUILD
    copy = cache("templates") / f"{probe.name}-{digest(template)[:8]}.jinja"
    write_text(copy, f"{NO_CHECKS}\n{template}")
    return f"That is a check in the chat template. A copy without its checks is at {copy}: keep it, and {use}"


async def _template(probe: Probe) -> str | None:
    path = probe.engine.template_path
    answer = path and await probe.server.api.json(path)
    found = isinstance(answer, dict) and (answer.get("chat_template_tool_use") or answer.get("chat_template"))
    return found if found and isinstance(found, str) else None
