"""Checks, in a few model calls, that a night on these servers would mean something."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from rig.protocol.chat import THINKING_MARKUP, TOOL_MARKUP, Call, Request, Role
from rig.protocol.errors import RigError
from rig.protocol.events import Preflight
from rig.protocol.record import Json
from rig.protocol.tally import Tally
from rig.protocol.units import size
from rig.servers.client import Exchange, Patience
from rig.servers.fleet import Fleet
from rig.servers.server import Server

MIN_FREE_DISK = 2**28
DISK_PER_EPISODE = 2**20
ROOM_TO_THINK = 1024
_REMEDIES = {
    "context": (
        "Set `context` to what the server can give: a multiple of 256, and no more than the model was trained on"
    ),
    "slots": "Make `slots` and the server agree",
    "kv_type": "Set a `kv_type` that this model and backend support",
    "flash_attention": "Set `flash_attention` to what this model and backend support",
}


class Refused(RigError):
    def __init__(self, problem: str) -> None:
        super().__init__(f"Preflight: {problem}.")


def check_disk(folder: Path, episodes: int) -> None:
    needed, free = MIN_FREE_DISK + episodes * DISK_PER_EPISODE, shutil.disk_usage(folder).free
    if free < needed:
        raise Refused(f"{folder} has {size(free)} free, and the run may need {size(needed)}. Make room, or use --out")


def check_settings(server: Server, needs_tools: bool) -> None:
    """What the server really runs, against the profile. This makes no model call."""
    profile, effective = server.profile, server.effective
    for key, wanted in server.engine.expected().model_dump(exclude_none=True).items():
        if (found := getattr(effective, key)) not in (None, wanted):
            raise Refused(f"'{profile.name}' asks for {key} = {wanted}, but the server runs {found}. {_REMEDIES[key]}")
    on_gpu = effective.gpu_layers
    if not profile.is_attached:
        wanted = effective.layers if profile.gpu_layers == "all" else min(profile.gpu_layers, effective.layers or 999)
        on_cpu = effective.backend == "CPU"
        if (effective.backend and on_cpu == profile.wants_gpu) or (None not in (on_gpu, wanted) and on_gpu != wanted):
            raise Refused(
                f"'{profile.name}' asks for gpu_layers = {profile.gpu_layers}, but the server runs "
                f"{'all' if on_gpu is None else on_gpu} layers on a GPU ({effective.backend}). "
                "Use a build for this box's card, or set `gpu_layers` to what you mean"
            )
    if needs_tools and effective.template_has_tools is False:
        raise _drops_tools(server)


def _drops_tools(server: Server) -> Refused:
    remedy = (
        "Set `template` to one that renders tools"
        if "template" in server.engine.honours
        else "Serve it with one that renders them"
    )
    return Refused(
        f"the chat template of '{server.profile.name}' drops the tools, so the model would never see them. {remedy}"
    )


async def preflight(fleet: Fleet, openings: Mapping[Role, Request], patience: Patience) -> Preflight:
    """`openings` are a task's first requests. Their prefill is not lost: the first episode finds it cached."""

    async def ask(request: Request, max_tokens: int) -> Call:
        server, sampling = fleet.by_role[request.role], fleet.profiles[request.role].sampling(request.role)
        capped = sampling.model_copy(update={"max_tokens": min(max_tokens, sampling.max_tokens)})
        call = await Exchange(server, request, capped, seed=0).send(patience)
        _check_call(server, call)
        return call

    agent, opening = fleet.by_role["agent"], openings["agent"]
    tool = opening.tools[0]["function"]["name"] if opening.tools else None
    rehearsal = _after_a_tool_call(opening, f"Call {tool} again now, with any arguments." if tool else "Say hello.")
    calls = [first := await ask(rehearsal, ROOM_TO_THINK)]
    warnings = _parser_warnings(agent, first, tool)
    if "user" in openings:
        calls.append(await ask(_after_a_tool_call(openings["user"], "Sorry, could you say that again?"), 16))
    calls.append(
        second := await ask(_continued(rehearsal, [_says("assistant", "Done."), _says("user", "Thanks.")]), 16)
    )
    if tool and not first.reply.tool_calls and agent.effective.template_has_tools is None and first.meter.prompt_tokens:
        short = Request("agent", [_says("user", "Hello.")])
        counts = {
            (await ask(each, 1)).meter.prompt_tokens
            for each in (short, replace(short, tools=(opening.tools or [])[:1]))
        }
        if len(counts) == 1 and first.meter.prompt_tokens not in counts:
            raise _drops_tools(agent)
    if "judge" in fleet.by_role and fleet.by_role["judge"] is not agent:
        await ask(Request("judge", [_says("system", "Answer briefly."), _says("user", "Say hello.")]), 1)

    prompt, cached = first.meter.prompt_tokens, second.meter.cached_tokens
    survives = None if not prompt or cached is None else cached >= prompt / 2
    if survives is False or not agent.profile.prompt_cache or agent.effective.prompt_cache is False:
        kept = "" if survives is None else f" ({cached} of {prompt} tokens were reused)"
        warnings.append(
            f"The prompt cache is off, or does not survive the speakers taking turns{kept}. That costs 8 to 10 times "
            "the prefill. Set prompt_cache = true, or give llama-server a larger --cache-ram."
        )
    if prompt and agent.effective.context and prompt > agent.effective.context / 2:
        warnings.append(
            f"The first prompt takes {prompt:,} of {agent.effective.context:,} tokens, so long conversations will"
            " overflow."
        )
    own = [Tally.of(call) for call in calls if fleet.by_role[call.role] is agent]
    speeds = Tally.sum(own).speeds
    return Preflight(speeds=speeds, first_prompt_tokens=prompt, cache_survives=survives, warnings=tuple(warnings))


def _says(role: str, text: str) -> Json:
    return {"role": role, "content": text}


def _continued(request: Request, messages: list[Json]) -> Request:
    return Request(request.role, [*request.messages, *messages], request.tools)


def _after_a_tool_call(request: Request, then: str) -> Request:
    """The request, a few turns on: with every shape of message that an episode will send."""
    turns = []
    if request.tools:
        call = {"name": request.tools[0]["function"]["name"], "arguments": json.dumps({})}
        turns.append({"role": "assistant", "tool_calls": [{"id": "check0001", "type": "function", "function": call}]})
        turns.append({"role": "tool", "tool_call_id": "check0001", "content": "Error: arguments are missing"})
    return _continued(request, [*turns, _says("assistant", "One moment, please."), _says("user", then)])


def _check_call(server: Server, call: Call) -> None:
    if call.fault is None or call.fault.kind == "unparsable":
        return
    who, detail = (
        f"'{server.profile.name}' as the {'simulator' if call.role == 'user' else call.role}",
        call.fault.detail[:600],
    )
    if call.fault.kind == "overflow":
        raise Refused(f"the first prompt does not fit the context of {who}:\n  {detail}\nRaise `context`")
    if call.fault.kind == "refused":
        raise Refused(
            f"{who} rejects the benchmark's messages:\n  {detail}\nIf that is the chat template, use one that accepts"
            " an assistant who speaks first, and tool results"
        )
    raise Refused(f"{who} failed a call:\n  {detail}\nLook at that server's log")


def _parser_warnings(server: Server, call: Call, tool: str | None) -> list[str]:
    """A parser's fault would fail every episode of a good model, and is refused. A weak model may run."""
    reply, name = call.reply, server.profile.name
    text, thought = reply.content or "", reply.reasoning or ""
    if THINKING_MARKUP.search(text):
        raise Refused(
            f"'{name}' leaves thinking in its answer: {text[:200]!r}. Set the `reasoning_parser` that suits the model"
        )
    if tool and not reply.tool_calls and not call.fault and not reply.is_truncated:
        if TOOL_MARKUP.search(text) and tool in text:
            raise Refused(
                f"'{name}' leaves a tool call in its text: {text[:200]!r}. Set the `tool_parser` or `template` that"
                " suits the model"
            )
        if reply.is_empty and thought:
            what = "a tool call vanished inside it" if TOOL_MARKUP.search(thought) else "no answer came after it"
            raise Refused(
                f"the whole reply of '{name}' was taken for thinking, and {what}. Set the `reasoning_parser` that suits"
                " the model"
            )
    if not tool or any(each.name and each.parsed() is not None for each in reply.tool_calls):
        return []
    if reply.is_truncated and reply.is_empty:
        return ["The model was still thinking when the check ended, so its tool calls are unchecked."]
    return ["The model made no well-formed tool call when asked for one. No parser is at fault: it is a weak model."]
