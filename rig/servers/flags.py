"""A server's command line, as flags with their values."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic_core import from_json, to_json

from rig.schema.record import Json, flattened

_FLAG = re.compile(r"--?[A-Za-z]\S*")


@dataclass(frozen=True)
class Flag:
    words: tuple[str, ...]  # as they were typed

    @property
    def name(self) -> str:
        """Both engines take underscores for dashes, and vLLM takes `--flag.key` for a part of a flag's JSON."""
        return re.split("[=.]", self.words[0])[0].replace("_", "-")

    @property
    def values(self) -> list[str]:
        return [*self.words[0].split("=", 1)[1:], *self.words[1:]]

    @property
    def value(self) -> str:
        return next(iter(self.values), "")

    def json(self) -> Json:
        """Its value, if that is a JSON object."""
        with suppress(ValueError):
            if isinstance(parsed := from_json(self.value), dict):
                return parsed
        return {}

    def paths(self) -> Iterator[Path]:
        """What it names on this machine: by itself, in a list, as NAME=PATH or PATH:SCALE, or inside JSON."""
        texts = [*self.values, *(str(value) for _, value in flattened(self.json()))]
        parts = [part for text in texts for part in (text, *text.split(","))]
        names = [name for part in parts for name in (part, part.rpartition(":")[0], part.partition("=")[2])]
        for name in dict.fromkeys(names):
            with suppress(OSError):  # text that is too long for a name
                if name.startswith("/") and Path(name).exists():
                    yield Path(name)


def parse_flags(words: Iterable[str]) -> list[Flag]:
    groups: list[list[str]] = []
    for word in words:
        if not groups or _FLAG.fullmatch(word.partition("=")[0]):
            groups.append([])
        groups[-1].append(word)
    return [Flag(tuple(group)) for group in groups]


@dataclass(frozen=True)
class Meaning:
    """What a flag is to rig. `rig init` translates by it, and a profile's `args` are checked by it."""

    keys: Json = field(default_factory=dict)  # the profile's own way to say it, by dotted key
    dropped: str | None = None  # or why a profile does without it
    args: tuple[str, ...] = ()  # what no key can say, and so stays an argument
    is_harmless: bool = False  # in `args` it makes no key untrue, and endangers nothing


def sets(key: str, value: object, is_harmless: bool = False) -> Meaning:
    return Meaning({key: value}, is_harmless=is_harmless)


def drops(reason: str, is_harmless: bool = False) -> Meaning:
    return Meaning(dropped=reason, is_harmless=is_harmless)


def template_arguments(flag: Flag) -> Meaning:
    """A server's default arguments for its chat template. They applied to every speaker."""
    rest, keys = flag.json(), dict[str, object]()
    if not rest:
        return Meaning(args=flag.words, is_harmless=True)
    for name, key in (("enable_thinking", "thinking"), ("reasoning_effort", "reasoning_effort")):
        if name in rest:
            keys |= dict.fromkeys((f"agent.{key}", f"user.{key}"), rest.pop(name))
    return Meaning(keys, args=(flag.name, to_json(rest).decode()) if rest else (), is_harmless=True)


OWN_PORT = drops("rig starts the server on a free loopback port, without a key or TLS")
OWN_LOG = drops("rig reads the server's settings from its log, and keeps that in the run folder")
OWN_SEED = drops("rig sends each trial's seed with its requests", is_harmless=True)
NO_EFFECT = drops("it changes nothing in a benchmark", is_harmless=True)
ALREADY_SET = drops("rig passes it anyway", is_harmless=True)
