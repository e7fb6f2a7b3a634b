"""What rig needs to know of an engine."""

from abc import ABC
from collections.abc import Collection
from typing import ClassVar, NoReturn

from rig.schema.chat import Reply, Request
from rig.schema.errors import BadInput, choices
from rig.schema.pins import ServerInfo
from rig.schema.profile import Profile
from rig.schema.record import Json
from rig.servers.api import Api
from rig.servers.engines.forcing import Forcer


class Engine(ABC):
    name: ClassVar[str]
    honours: ClassVar[Collection[str]]  # profile keys; giving any other a value is an error
    health_path: ClassVar[str] = "/health"
    streams_single_tokens: ClassVar[bool] = False
    # Where it applies its chat template without running the model, and the key of its answer.
    renderer: ClassVar[tuple[str, str] | None] = None
    may_bypass_renderer: ClassVar[bool] = False  # its chat route builds some models' prompts in another way
    template_path: ClassVar[str | None] = None  # the page that has its chat template
    may_deny_tools: ClassVar[bool] = False  # some builds say wrongly that their template renders none
    forcer: ClassVar[type[Forcer] | None] = None  # how it gives the probabilities of given tokens

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        defaults = Profile(name="").serving()
        for key, value in profile.serving().items():
            if value != defaults[key] and key not in ("engine", *self.honours):
                self.refuse(f"the engine '{self.name}' cannot honour `{key}`. Remove it")

    def refuse(self, problem: str) -> NoReturn:
        raise BadInput(f"Profile '{self.profile.name}': {problem}.")

    def require_among(self, key: str, allowed: Collection[str]) -> None:
        value = getattr(self.profile, key)
        if value is not None and value not in allowed:
            self.refuse(f"the engine '{self.name}' has no {key} '{value}'. {choices(value, allowed).removesuffix('.')}")

    def expected(self) -> ServerInfo:
        """What the server must turn out to run. None is anything."""
        return ServerInfo(context=self.profile.context, slots=self.profile.slots)

    async def inspect(self, api: Api, log: str) -> ServerInfo:
        return await api.reveal(self.profile.model)

    def thinking_blocker(self) -> str | None:
        """The argument that ends all thinking at once, if the server has one."""
        return None

    def adapt(self, body: Json) -> Json:
        return body

    def interpret(self, reply: Reply, request: Request) -> Reply:
        return reply
