"""What a server's program offers, read from its --help."""

import asyncio
import re
import shlex
from collections.abc import Mapping, Sequence

from rig.hardware.devices import CONTAINER_PREFIXES, DRIVER_PREFIXES
from rig.schema.errors import RigError
from rig.schema.units import duration
from rig.servers.flags import Flag
from rig.system import processes
from rig.system.places import cache

ASK_SECONDS = 300  # vLLM imports PyTorch to print its help, and a container may have to start first
# An option starts near the margin. Its description follows after a gap, or on deeper lines.
_OPTION = re.compile(r"^ {0,8}(?=--?[A-Za-z])", re.MULTILINE)
_NAMES = re.compile(r"(?<![^\s,])--?[A-Za-z][\w-]*")
_CHOICES = re.compile(r"[{\[]([\w-]+(?:[,|][\w-]+)+)[}\]]| ([a-z][\w-]*(?:,[\w-]+)+)$")
_REMOVED = re.compile(r"argument has been removed\W*(.*?)(?: \(env: \w+\))?$")
_COLOURS = re.compile(r"\x1b\[[\d;]*m")


class Help:
    def __init__(self, text: str) -> None:
        self._options: dict[str, tuple[str, str]] = {}
        for option in _OPTION.split(_COLOURS.sub("", text))[1:]:
            heading = re.split(r"(?<![, ])  +|\r?\n", option)[0]
            for name in _NAMES.findall(heading):
                self._options.setdefault(name.replace("_", "-"), (heading, " ".join(option.split())))

    @property
    def flags(self) -> list[str]:
        return [flag for flag in self._options if flag in self]

    def __contains__(self, flag: str) -> bool:
        return flag in self._options and self.removal(flag) is None

    def removal(self, flag: str) -> str | None:
        """The advice for a flag that is listed only to say that it has gone."""
        found = _REMOVED.search(self._options.get(flag, ("", ""))[1])
        return found and found[1]

    def choices(self, flag: str) -> list[str] | None:
        """The values that a flag takes, where they are listed."""
        heading, description = self._options.get(flag, ("", ""))
        if listed := re.search(r"allowed values: ((?:\w+, )*\w+)", description):
            return listed[1].split(", ")
        found = _CHOICES.search(heading)
        return re.split("[,|]", found[1] or found[2]) if found else None

    def flag_of(self, variable: str, value: str) -> Flag | None:
        """The flag that an environment variable stands in for. A switch's NO_ form turns it off, whatever its value."""
        for name, said in ((variable, value), (variable.replace("_ARG_NO_", "_ARG_"), "off")):
            for heading in (heading for heading, text in self._options.values() if f"(env: {name})" in text):
                on, *others = [flag for flag in _NAMES.findall(heading) if flag.startswith("--")] or [heading]
                if _NAMES.sub("", heading).strip(", "):  # it takes a value
                    return Flag((on, value)) if name == variable else None
                off = next((Flag((flag,)) for flag in others if flag.startswith("--no-")), None)
                return Flag((on,)) if said.lower() in ("on", "1", "true", "enabled") else off
        return None


async def ask(command: Sequence[str], env: Mapping[str, str], timeout: float = ASK_SECONDS) -> str:
    """What a server's program prints, with the variables that the server itself would get."""
    env = processes.inherited(*DRIVER_PREFIXES, *CONTAINER_PREFIXES) | dict(env)
    try:
        async with asyncio.timeout(timeout):
            return (await processes.run(command, env, cache("empty")))[1]
    except TimeoutError:
        raise RigError(
            f"{shlex.join(command)} did not answer in {duration(timeout)}. Check that it does in a terminal, or allow"
            " more time with --stall-timeout."
        ) from None
