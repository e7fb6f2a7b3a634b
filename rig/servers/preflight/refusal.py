"""The error that preflight raises."""

from rig.schema.errors import RigError
from rig.servers.server import Server


class Refused(RigError):
    def __init__(self, problem: str) -> None:
        super().__init__(f"Preflight: {problem}.")


def template_drops(server: Server, what: str) -> Refused:
    remedy = "Set `template` to one" if "template" in server.engine.honours else "Serve it with one"
    return Refused(
        f"the chat template of '{server.profile.name}' drops {what}, so the model would never see them. {remedy} that"
        " renders them"
    )
