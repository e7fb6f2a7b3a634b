"""An engine that rig starts itself. It is asked what it offers before anything large is downloaded."""

import json
import logging
import os
import re
import shlex
import shutil
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from rig.hardware.devices import CONTAINER_PREFIXES, driver_environment, dropped_variables
from rig.hardware.gpu import Gpu
from rig.schema.bench import Change
from rig.schema.errors import BadInput, RigError, choices
from rig.schema.hardware import GpuInfo
from rig.schema.profile import Profile
from rig.schema.record import Json, flattened
from rig.servers.api import Api
from rig.servers.engines.base import Engine
from rig.servers.flags import Flag, Meaning, parse_flags
from rig.servers.help import Help, ask
from rig.servers.weights import Weights
from rig.system import processes
from rig.system.places import user_path

log = logging.getLogger(__name__)
# rig finds, hashes or numbers these itself, so the same word in a flag need not mean the same thing.
_RESOLVED_BY_RIG = ("weights", "model", "quant", "file", "revision", "devices")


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
        self.args = self.parse(profile.args)
        self.variables: dict[str, Flag] = {}  # those of `env` that stand in for a flag
        for flag in self.args:
            self._refuse_override(flag, f"{flag.name} from `args`")

    @staticmethod
    def parse(words: Iterable[str]) -> list[Flag]:
        """The flags, as the server will read them."""
        return parse_flags(words)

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
        self.variables = {
            name: flag for name, value in self.profile.env.items() if (flag := self.help.flag_of(name, value))
        }
        for key, flags in (("args", self.args), ("env", self.variables.values())):
            for flag in flags:
                if not self.offers(flag):
                    advice = choices(flag.name, self.help.flags).partition("Choose")[0]
                    self.refuse(f"{self.title} has no flag {flag.name}. {advice}Correct `{key}`")
        for name, flag in self.variables.items():
            self._refuse_override(flag, f"{name} from `env`")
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

    def changes(self, weights: Weights) -> Iterator[Change]:
        """For `rig bench`: what this program offers that may make these weights faster, the likeliest first."""
        return iter(())

    def _more_slots(self) -> Iterator[Change]:
        profile = self.profile
        for count in (4, 2) if profile.wants_gpu else (2,):
            if count > profile.run.concurrency:
                keys = {"slots": max(count, profile.slots)}
                yield Change(kind="slots", label=f"concurrency-{count}", keys=keys, concurrency=count)

    def _other_values(self, names: Sequence[str], values: Iterable[int], default: int | None) -> Iterator[Change]:
        """Of a flag with these names, of which the last is written."""
        given = [str(default), *(flag.value for flag in self.flags if flag.name in names)]
        name = names[-1]
        for value in dict.fromkeys(map(str, values)):
            if name in self.help and value != given[-1]:
                yield Change(kind=name, label=f"{name.lstrip('-')}-{value}", args=(name, value))

    @property
    def flags(self) -> list[Flag]:
        """What the profile passes on, by `env` or `args`. A later one wins."""
        return [*self.variables.values(), *self.args]

    def files(self) -> list[Path]:
        """What else decides the replies: an adapter or a draft model, and a wrapper script, which can add any flag."""
        flags = [flag for flag in self.flags if not (found := self.meaning(flag)) or not found.dropped]
        paths = [path for flag in [*flags, Flag(("", self.profile.speculation or ""))] for path in flag.paths()]
        paths += filter(_is_wrapper, [Path(self.program[0])])
        return [file for path in paths for file in ([path] if path.is_file() else _model_files(path))]

    async def loaded_path(self, api: Api) -> str | None:
        """The weights that the running server says it has."""
        return None

    async def check_loaded(self, api: Api, given: Path) -> None:
        """The lock has the hashes of what rig gave, and rig cannot tell what a container has at another path."""
        loaded = Path(await self.loaded_path(api) or given)
        with suppress(OSError):
            # The first release let a wrapper map paths, and its runs must resume.
            if (self.profile.is_resumed and loaded.name == given.name) or loaded.samefile(given):
                return
        raise BadInput(
            f"The server of '{self.profile.name}' was given {given}, but has loaded {loaded}. Make {self.program[0]}"
            " pass its arguments on as they are. In a container, mount the weights at the path that they have here."
        )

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
            answers.append(await ask([*self.program, flag], self._env_for_asking(), timeout))
            self.help = Help(answers[-1])
            if "--port" in self.help:
                return
        raise RigError(
            f"{shlex.join(self.program)} did not list its flags when asked for {flag}:\n"
            f"{processes.last_lines(answers[0])}\n"
            'Check that it runs in a terminal. A wrapper script must pass its arguments on, with "$@".'
        )

    def _env_for_asking(self) -> Mapping[str, str]:
        return self.profile.env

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
        if self.profile.is_resumed or (found := self.meaning(flag)) is None:
            return
        if found.dropped and not found.is_harmless:
            self.refuse(f"remove {origin}: {found.dropped}")
        for key, value in found.keys.items():
            if self._agrees(flag, key, value) or (found.is_harmless and getattr(self.profile, key, None) is None):
                continue
            if not found.args and not found.is_harmless:
                self.refuse(f"remove {origin}, and set `{key.removesuffix('.k').removesuffix('.v')}` instead")
            remedy = f"Set {key} = {json.dumps(value)}, or remove {origin}"
            self.refuse(f"{shlex.join(flag.words)} contradicts `{key}`. {remedy}")

    def _agrees(self, flag: Flag, key: str, value: object) -> bool:
        """Whether the profile has the value that this flag would give the key."""
        table, _, name = key.rpartition(".")
        with suppress(ValueError):
            said = Profile.model_validate({"name": "", **({table: {name: value}} if table else {name: value})})
            theirs, ours = (dict(flattened(each.model_dump()))[key] for each in (said, self.profile))
            return bool(theirs == ours) and key not in _RESOLVED_BY_RIG
        return False


def _is_wrapper(program: Path) -> bool:
    """A script, but not one that only stands for a Python or a package, whose version the lock has."""
    with program.open("rb") as file:
        start = file.read(2048)
    is_entry_point = re.search(rb"(?ms)^from [\w.]+ import (\w+)$.*sys\.argv\[0\].*^\s+sys\.exit\(\1\(\)\)\s*\Z", start)
    return start.startswith(b"#!") and not is_entry_point and not re.fullmatch(r"python[\d.]*", program.name)


def _model_files(folder: Path) -> list[Path]:
    """Any other folder is a place that the server writes to."""
    return sorted(filter(Path.is_file, folder.iterdir())) if any(folder.glob("*config.json")) else []
