"""Preflight in the test's own process, so that many settings can be tried on one server in a moment."""

import asyncio
from dataclasses import replace

from rig.schema.chat import Request
from rig.schema.profile import Sampling
from rig.servers.attempt import StallTimeouts
from rig.servers.fleet import Fleet
from rig.servers.preflight import Refused, check_settings, preflight
from rig.servers.preflight.histories import answered, made_up_call, says

_USER_ID = {"type": "object", "properties": {"user_id": {"type": "string"}}, "required": ["user_id"]}
TOOLS = [{"type": "function", "function": {"name": "get_user_details", "description": "", "parameters": _USER_ID}}]
_POLICY, _GREETING, _HELP = says("system", "Be kind."), "How can I help?", says("user", "I need help.")
TRACE = {"agent": Request("agent", [_POLICY, _HELP], TOOLS)}
AFTER_TWO_CALLS = {"agent": answered(TRACE["agent"], made_up_call(8), made_up_call(9))}
AIRLINE = {
    "agent": Request("agent", [_POLICY, says("assistant", _GREETING), _HELP], TOOLS),
    "user": Request("user", [says("system", "<scenario>"), says("user", _GREETING)]),
}
TELECOM = AIRLINE | {"user": replace(AIRLINE["user"], tools=TOOLS)}


def verdicts(profile, folder, cases, openings=AIRLINE, **effective):
    """Each case gives the sampling of some roles. Its verdict is the refusal, or else the warnings, as one text."""
    roles = {*openings, *(role for case in cases for role in case)}
    fleet = Fleet(dict.fromkeys(sorted(roles), profile), None)

    async def verdict(case):
        changed = profile.model_copy(update={role: Sampling(**sampling) for role, sampling in case.items()})
        fleet.profiles = dict.fromkeys(roles, changed)
        try:
            check_settings(fleet.by_role["agent"], needs_tools=True)
            return " ".join((await preflight(fleet, openings, StallTimeouts(60, 60))).warnings)
        except Refused as refusal:
            return str(refusal)

    async def run():
        await fleet.prepare(check_memory=False)
        async with fleet.running(lambda name: folder / f"{name}.log"):
            server = fleet.by_role["agent"]
            server.effective = server.effective.model_copy(update=effective)
            return [await verdict(case) for case in cases]

    return asyncio.run(run())


def says_only(verdict, expected):
    """None expects neither a refusal nor a warning."""
    return expected in verdict if expected else not verdict
