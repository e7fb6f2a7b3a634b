"""Preflight in the test's own process, so that many settings can be tried on one server in a moment."""

import asyncio
from dataclasses import replace

from rig.schema.chat import Request
from rig.schema.profile import Sampling
from rig.servers.pool import ServerPool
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
    pool = ServerPool()

    async def verdict(servers, case):
        changed = profile.model_copy(update={role: Sampling(**sampling) for role, sampling in case.items()})
        try:
            check_settings(servers["agent"], needs_tools=True)
            return " ".join((await preflight(servers, dict.fromkeys(roles, changed), openings)).warnings)
        except Refused as refusal:
            return str(refusal)

    async def run():
        async with pool.open([profile], wait=False, claims_ports=False):
            servers = await pool.load(dict.fromkeys(sorted(roles), profile), lambda name: folder / f"{name}.log")
            servers["agent"].effective = servers["agent"].effective.model_copy(update=effective)
            return [await verdict(servers, case) for case in cases]

    return asyncio.run(run())


def says_only(verdict, expected):
    """None expects neither a refusal nor a warning."""
    return expected in verdict if expected else not verdict
