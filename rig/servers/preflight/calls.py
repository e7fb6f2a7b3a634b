"""Sends each role every shape of request that an episode will."""

from collections.abc import Mapping

from rig.schema.chat import Call, Request, Role
from rig.schema.events import Preflight
from rig.schema.profile import Profile
from rig.schema.totals import UsageTotals
from rig.servers.preflight.histories import answered, continued, made_up_call, says, short
from rig.servers.preflight.probe import FEW_TOKENS, Probe, rejection_of
from rig.servers.preflight.refusal import Refused
from rig.servers.preflight.rejections import OTHER_BUILD, explain
from rig.servers.preflight.replies import (
    ROOM_TO_THINK,
    check_answer_is_found,
    check_thinking_is_apart,
    well_formed,
    why_no_call,
)
from rig.servers.preflight.template import check_template, check_tools_are_seen
from rig.servers.preflight.thinking import check_effort, check_reasoning_is_read, check_thinking
from rig.servers.server import Server
from rig.servers.turns import one_call_a_turn


async def preflight(
    servers: Mapping[Role, Server], profiles: Mapping[Role, Profile], openings: Mapping[Role, Request]
) -> Preflight:
    """`openings` are a task's first requests. They are sent last, so that the first episode finds them cached."""
    requests = {"judge": short(Request("judge", []), "Say hello."), **openings}
    probes = {
        role: Probe(servers[role], profiles[role].name, profiles[role].sampling(role), request)
        for role, request in requests.items()
        if role in servers
    }
    warnings = []
    for probe in probes.values():
        warnings += await check_effort(probe) + await check_reasoning_is_read(probe)
        warnings += await check_template(probe) if probe.tool else []

    # The speakers take turns, as in an episode. tau2 sends a server's call ids back; the trace suites make their own.
    own_ids, agent = "user" in openings, _RoleCheck(probes.pop("agent"), checks_parsers=True)
    others = [_RoleCheck(probe, probe.server is not agent.probe.server) for probe in probes.values()]
    first = await agent.after_a_user_message()
    for other in others:
        await other.after_a_user_message()
        if other.probe.tool:
            await other.after_its_own_reply(own_ids)
    second = await agent.after_its_own_reply(own_ids)
    for each in (agent, *others):
        warnings += await each.verdict()

    prompt, cached = first.meter.prompt_tokens, second.meter.cached_tokens
    survives = None if not prompt or cached is None else cached >= prompt / 2
    warnings += _cost_warnings(agent.probe.server, prompt, cached, survives)
    own = [call for each in (agent, *others) if each.probe.server is agent.probe.server for call in each.calls]
    speeds = UsageTotals.sum([UsageTotals.of(call) for call in own]).speeds
    replies = [call for each in (agent, *others) for call in each.calls if not call.fault]
    thinkers = {call.role for call in replies if call.reply.reasoning or call.meter.reasoning_tokens}
    thinking = {call.role: call.role in thinkers for call in replies}
    return Preflight(
        thinking=thinking, speeds=speeds, first_prompt_tokens=prompt, cache_survives=survives, warnings=tuple(warnings)
    )


class _RoleCheck:
    """One role's opening, a few turns on. A whole reply is slow, so only one role of a server is given room for it."""

    def __init__(self, probe: Probe, checks_parsers: bool) -> None:
        self.probe, self._checks_parsers = probe, checks_parsers
        self._request = one_call_a_turn(probe.opening)  # several at once were tried apart, and are no reason to refuse
        self.calls: list[Call] = []

    async def after_a_user_message(self) -> Call:
        request, tool = self._request, self.probe.tool
        if tool:
            failed = made_up_call(1, tool, "{}")
            request = answered(request, failed, text="Let me see.", result="Error: arguments are missing")
        if request.role != "judge":
            then = f"Call {tool} again now, with any arguments." if tool else "Sorry, could you say that again?"
            request = continued(request, says("assistant", "One moment, please."), says("user", then))
        call = await self._ask(request, ROOM_TO_THINK if self._checks_parsers else FEW_TOKENS)
        check_answer_is_found(self.probe, call)
        return call

    async def after_its_own_reply(self, own_ids: bool) -> Call:
        if not self.probe.tool:
            return await self._ask(continued(self._request, says("assistant", "Done."), says("user", "Thanks.")))
        call = made_up_call(2, self.probe.tool, "{}")
        if made := well_formed(self.calls[0]):
            call = made if own_ids else made.model_copy(update={"id": call.id})
        second = await self._ask(answered(self._request, call, result="Done."))
        # One token is too few for the model to be at fault.
        if second.fault and not self.calls[0].fault and (await self.probe.send(self._request, 1)).fault:
            raise Refused(
                f"the server of {self.probe.who} can parse no reply that follows a tool result:\n"
                f"  {second.fault.detail[:600]}\n{OTHER_BUILD}"
            )
        return second

    async def _ask(self, request: Request, max_tokens: int = FEW_TOKENS) -> Call:
        self._request, call = request, await self.probe.send(request, max_tokens)
        if fault := rejection_of(call):
            raise await explain(self.probe, request, fault)
        check_thinking_is_apart(self.probe, call)
        self.calls.append(call)
        return call

    async def verdict(self) -> list[str]:
        warnings = await check_thinking(self.probe, self.calls)
        if self.probe.tool and self._checks_parsers and not well_formed(self.calls[0]):
            await check_tools_are_seen(self.probe)
            warnings.append(why_no_call(self.probe, self.calls[0]))
        return warnings


def _cost_warnings(agent: Server, prompt: int | None, cached: int | None, survives: bool | None) -> list[str]:
    warnings = []
    if survives is False or not agent.profile.prompt_cache or agent.effective.prompt_cache is False:
        kept = "" if survives is None else f" ({cached} of {prompt} tokens were reused)"
        warnings.append(
            f"The prompt cache is off, or is lost when the agent and the simulator take turns{kept}. That"
            " costs 8 to 10 times "
            "the prefill. Set prompt_cache = true, or give llama-server a larger --cache-ram."
        )
    if prompt and agent.effective.context and prompt > agent.effective.context / 2:
        warnings.append(
            f"The first prompt takes {prompt:,} of {agent.effective.context:,} tokens, so long conversations will"
            " overflow."
        )
    return warnings
