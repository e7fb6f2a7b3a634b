"""An engine that rig starts itself. It is asked what it offers before anything large is downloaded."""

import json
import logging
import os
import shlex
import shutil
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from rig.hardware.devices import CONTAINER_PREFIXES, driver_environment, dropped_variables
from rig.hardware.gpu import Gpu
from rig.schema.errors import BadInput, RigError, choices
from rig.schema.hardware import GpuInfo
from rig.schema.profile import Profile
from rig.schema.record import Json
from rig.servers.engines.base import Engine
from rig.servers.flags import Flag, Meaning, parse_flags
from rig.servers.help import Help, ask
from rig.servers.weights import Weights
from rig.system import processes
from rig.system.places import user_path

log = logging.getLogger(__name__)


class LaunchedEngine(Engine):
    variable: ClassVar[str]  # names the user's own program
    own_prefixes: ClassVar[tuple[str, ...]]  # of the variables that it reads, and that only `env` may set
    program: list[str]  # the words that start it
    version: str | None = None
    help: Help

    def __init__(self, profile: Profile) -> None:
        super().__init__(profile)
        if profile.context is None:
            self.refuse("set `context`, like context = 32768; a server's own default changes with its memory")
        if profile.template and not Path(profile.template).is_file():
            self.refuse(f"there is no template at {profile.template}. Correct `template`")
        for arg in profile.args:
            if arg.startswith("-") and " " in arg.partition("=")[0]:
                self.refuse(f'write each word of `args` as an item of its own, like ["{arg.split()[0]}", "..."]')
        self.args = parse_flags(profile.args)
        for flag in self.args:
            self._refuse_override(flag, f"{flag.name} from `args`")

    @staticmethod
    @abstractmethod
    def meaning(flag: Flag) -> Meaning | None:
        """None for a flag that rig leaves to the server."""

    @classmethod
    def complete(cls, keys: Json, flags: Sequence[Flag], note: Callable[[str], None]) -> None:
        """For `rig init`: settle the keys that depend on several flags, or on one that is missing."""
        return

    @abstractmethod
    async def find_program(self, gpus: Sequence[GpuInfo], timeout: float) -> None:
        """Find or install the program, and ask it for its version and its help."""

    async def install(self, gpus: Sequence[Gpu], timeout: float) -> None:
        """Find the program, and check that it can run the profile on these cards."""
        self.gpus = [gpu.info for gpu in gpus]
        await self.find_program(self.gpus, timeout)
        self.recorded_env = driver_environment(self.profile, gpus) | self.profile.env
        self.env = processes.inherited(*CONTAINER_PREFIXES) | self.environment() | self.recorded_env
        if warning := dropped_variables(self.profile, self.own_prefixes):
            log.warning("%s", warning)
        for flag in self.args:
            if not self.offers(flag):
                advice = choices(flag.name, self.help.flags).partition("Choose")[0]
                self.refuse(f"{self.title} has no flag {flag.name}. {advice}Correct `args`")
        for name, value in self.profile.env.items():
            if flag_name := self.help.flag_of(name):
                self._refuse_override(Flag((flag_name, value)), f"{name} from `env`")
        self.command(Weights(Path(), [], 0, {}), port=0)  # raises for a flag or value that is needed and missing

    def offers(self, flag: Flag) -> bool:
        return flag.name in self.help

    @property
    def title(self) -> str:
        return f"{self.name} {self.version or 'of unknown version'} ({self.program[0]})"

    @abstractmethod
    def find_weights(self) -> Weights: ...

    @abstractmethod
    def command(self, weights: Weights, port: int) -> list[str]: ...

    def environment(self) -> dict[str, str]:
        return {}

    def warnings(self, load_log: str, weights: Weights) -> list[str]:
        """What the load log shows that a reader of the speeds must know."""
        return []

    def files(self) -> list[Path]:
        """What the arguments name besides the weights, like an adapter or a draft model."""
        flags = [flag for flag in self.args if not (found := self.meaning(flag)) or not found.dropped]
        paths = [path for flag in [*flags, Flag(("", self.profile.speculation or ""))] for path in flag.paths()]
        return [file for path in paths for file in ([path] if path.is_file() else _model_files(path))]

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

    async def _read_help(self, candidates: Iterable[list[str]], flag: str, timeout: float) -> None:
        """Settles on the first of these ways to start the server that lists its flags."""
        answers = []
        for self.program in candidates:
            answers.append(await ask([*self.program, flag], self.profile.env, timeout))
            self.help = Help(answers[-1])
            if "--port" in self.help:
                return
        raise RigError(
            f"{shlex.join(self.program)} did not list its flags when asked for {flag}:\n"
            f"{processes.last_lines(answers[0])}\n"
            'Check that it runs in a terminal. A wrapper script must pass its arguments on, with "$@".'
        )

    def _words(self, needed: Mapping[str, object], optional: Mapping[str, object]) -> list[str]:
        """True is a flag without a value, and None or False is no flag."""
        words = []
        for flag, value in {**needed, **{flag: each for flag, each in optional.items() if flag in self.help}}.items():
            if value is None or value is False:
                continue
            if flag.replace("_", "-") not in self.help:
                self.refuse(
                    f"{self.title} has no flag {flag}, which these settings need. Name a newer one with `binary`"
                )
            words += [flag] if value is True else [flag, str(value)]
        return words

    def _listed(self, flag: str, value: str | None) -> str | None:
        """The value, unless the help lists the flag's values without it."""
        listed = self.help.choices(flag)
        for each in value.split(",") if value and listed else ():
            if listed and each not in listed:
                self.refuse(f"{self.title} has no '{each}' for {flag}. {choices(each, listed).removesuffix('.')}")
        return value

    def _refuse_override(self, flag: Flag, origin: str) -> None:
        """A flag may say more than the profile's keys can, but never something else."""
        if (found := self.meaning(flag)) is None:
            return
        if found.dropped and not found.is_harmless:
            self.refuse(f"remove {origin}: {found.dropped}")
        for key, value in found.keys.items():
            if not found.args and not found.is_harmless:
                self.refuse(f"remove {origin}, and set `{key.removesuffix('.k').removesuffix('.v')}` instead")
            if getattr(self.profile, key, None) not in (None, value):
                remedy = f"Set {key} = {json.dumps(value)}, or remove {origin}"
                self.refuse(f"{shlex.join(flag.words)} contradicts `{key}`. {remedy}")


def _model_files(folder: Path) -> list[Path]:
    """Any other folder is a place that the server writes to."""
    return sorted(filter(Path.is_file, folder.iterdir())) if any(folder.glob("*config.json")) else []
