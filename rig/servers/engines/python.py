"""An engine that is a Python package, in rig's environment or in one of the user's."""

import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, NamedTuple

from rig.servers.engines.launched import LaunchedEngine
from rig.servers.help import ASK_SECONDS, ask


class Installation(NamedTuple):
    program: str  # an interpreter, or else the engine's own command
    is_python: bool
    version: str | None


class PythonEngine(LaunchedEngine):
    module: ClassVar[str]

    async def _installation(self, timeout: float) -> Installation:
        found = await self._find(self.profile.binary, self.profile.env, timeout)
        if found.version is None:
            self.refuse(f"{found.program} has no {self.name}. {self._advice()}, or set `binary` to it")
        self.version = found.version
        return found

    @classmethod
    async def survey(cls) -> str:
        found = await cls._find(None, {}, ASK_SECONDS)
        return f"{found.version} in {found.program}" if found.version else f"not found. {cls._advice()}."

    @classmethod
    def _advice(cls) -> str:
        return f"Install {cls.name} in an environment of its own, and set {cls.variable} to that environment's python"

    @classmethod
    async def _find(cls, binary: str | None, env: Mapping[str, str], timeout: float) -> Installation:
        script = shutil.which(cls.module)
        beside = script and shutil.which("python", path=Path(script).resolve().parent)
        program = cls.own_program(binary) or beside or script or sys.executable
        answer = await ask([program, "--version"], env, timeout)
        if is_python := bool(re.search(r"^Python 3", answer, re.MULTILINE)):
            code = f"import importlib.metadata as m; print(m.version(m.packages_distributions()['{cls.module}'][0]))"
            answer = await ask([program, "-c", code], env, timeout)
        version = re.search(r"^(\d+\.\d+\S*)\s*$", answer, re.MULTILINE)
        return Installation(program, is_python, version and version[1])
