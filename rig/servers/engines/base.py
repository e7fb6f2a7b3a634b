"""What rig needs to know of an engine."""

import os
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import ClassVar, NoReturn

from rig.protocol.chat import Reply, Request
from rig.protocol.errors import BadInput, choices
from rig.protocol.hardware import GpuInfo
from rig.protocol.pins import Effective
from rig.protocol.profile import Profile
from rig.protocol.record import Json
from rig.servers.api import Api
from rig.servers.weights import Weights
from rig.system import processes
from rig.system.places import user_path


class Engine(ABC):
    name: ClassVar[str]
    honours: ClassVar[Collection[str]]  # profile keys; giving any other a value is an error
    health_path: ClassVar[str] = "/health"
    streams_single_tokens: ClassVar[bool] = False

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

    def expected(self) -> Effective:
        """What the server must turn out to run. None is anything."""
        return Effective(context=self.profile.context, slots=self.profile.slots)

    async def inspect(self, api: Api, log: str) -> Effective:
        return await api.reveal(self.profile.model)

    def adapt(self, body: Json) -> Json:
        return body

    def interpret(self, reply: Reply, request: Request) -> Reply:
        return reply


class LaunchedEngine(Engine):
    """An engine that rig starts itself."""

    variable: ClassVar[str]  # names the user's own program
    reserved_args: ClassVar[Collection[str]]  # flags that the profile's vocabulary, or rig's safety, decides

    def __init__(self, profile: Profile) -> None:
        super().__init__(profile)
        if profile.context is None:
            self.refuse("set `context`, like context = 32768; a server's own default changes with its memory")
        if profile.template and not Path(profile.template).is_file():
            self.refuse(f"there is no template at {profile.template}. Correct `template`")
        for arg in profile.args:
            if arg.startswith("-") and " " in arg.partition("=")[0]:
                self.refuse(f'write each word of `args` as an item of its own, like ["{arg.split()[0]}", "..."]')
            if (flag := arg.partition("=")[0]).replace("_", "-") in self.reserved_args:
                self.refuse(f"rig sets {flag} itself, from the profile's other keys. Remove it from `args`")

    @abstractmethod
    async def install(self, gpus: Sequence[GpuInfo]) -> None:
        """Find or install the program, and check that it suits the profile."""

    @abstractmethod
    def find_weights(self) -> Weights: ...

    @abstractmethod
    def command(self, weights: Weights, port: int) -> list[str]: ...

    def environment(self) -> dict[str, str]:
        return {}

    @classmethod
    @abstractmethod
    async def survey(cls) -> str:
        """What this box has of the engine, or how to get it."""

    @classmethod
    def own_program(cls, binary: str | None) -> str | None:
        """The one that the profile or the environment names."""
        origin, given = ("`binary`", binary) if binary else (cls.variable, os.environ.get(cls.variable))
        if not given:
            return None
        if found := shutil.which(str(user_path(given)) if "/" in given else given):
            return found
        raise BadInput(f"{origin} names {given}, which is not a program that can be run. Correct it.")


class PythonEngine(LaunchedEngine):
    """An engine that is a Python package, in rig's environment or in one of the user's."""

    module: ClassVar[str]

    async def install(self, gpus: Sequence[GpuInfo]) -> None:
        self.gpus = gpus
        self.python, version = await self._find(self.profile.binary)
        if version is None:
            self.refuse(f"{self.python} has no {self.name}. {self._advice()}, or set `binary` to it")
        self.version = version

    @classmethod
    async def survey(cls) -> str:
        python, version = await cls._find(None)
        return f"{version} in {python}" if version else f"not found. {cls._advice()}."

    @classmethod
    def _advice(cls) -> str:
        return f"Install {cls.name} in an environment of its own, and set {cls.variable} to that environment's python"

    @classmethod
    async def _find(cls, binary: str | None) -> tuple[str, str | None]:
        script = shutil.which(cls.module)
        python = (
            cls.own_program(binary)
            or (script and shutil.which("python", path=Path(script).resolve().parent))
            or sys.executable
        )
        code = f"import importlib.metadata as m; print(m.version(m.packages_distributions()['{cls.module}'][0]))"
        status, output = await processes.run([python, "-I", "-c", code], processes.inherited())
        return python, None if status else output.split()[-1]
