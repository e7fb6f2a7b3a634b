"""A server's command as people paste it: with variables before it, a wrapper or a container, and shell syntax."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from rig.schema.errors import BadInput
from rig.servers.flags import parse_flags
from rig.system.places import user_path
from rig.workflows.shell import Statement, read_statements

_VLLM_MODULES = ("vllm.entrypoints.openai.api_server", "vllm.entrypoints.cli.main")
_ATTACH = "Start the server yourself, and attach to it with: rig init NAME --url URL"


@dataclass
class CommandLine:
    engine: str
    program: str | None  # None for a container image's own
    args: list[str]
    env: dict[str, str] = field(default_factory=dict)
    wrapper: list[str] = field(default_factory=list)  # what starts the program, like `toolbox run -c rocm`
    container: str | None = None  # the image, where the command made a container of its own
    folder: Path = Path()  # that its relative paths start from
    unknown: Sequence[str] = ()  # what a shell would have filled in, and rig cannot
    ignored: Sequence[str] = ()  # the names of the commands around it

    def require_known(self, text: str) -> None:
        for each in self.unknown:
            if each in text:
                raise BadInput(
                    f"The command has {each}, and rig does not know its value. Write the value in its place."
                )

    def resolved(self, word: str) -> str:
        """With absolute paths, as the server runs in another folder. One may be in a list, or have a name or scale."""

        def absolute(text: str) -> str | None:
            path = user_path(text, self.folder)
            is_path = text.startswith(("./", "../")) or (os.path.isfile(path) and not text.isdigit())
            return str(path) if is_path else None

        self.require_known(word)
        return absolute(word) or re.sub(r"[^,:=]+", lambda part: absolute(part[0]) or part[0], word)


def read_command(typed: Sequence[str]) -> CommandLine:
    statements = read_statements(typed)
    found = [(command, each) for each in statements if (command := _server(each))]
    if not found:
        if any(_starts_container(each.words) for each in statements):
            raise BadInput(f"rig cannot tell which server that container runs. {_ATTACH}")
        raise BadInput(f"rig reads commands that start `llama-server` or `vllm serve`, and this is neither. {_ATTACH}")
    command, own = max(found, key=lambda both: len(both[0].args))  # another may only name it, to build or stop it
    ignored = [*(["sudo"] if own.is_sudo else []), *(each.words[0] for each in statements if each is not own)]
    return replace(command, folder=own.folder, unknown=own.unknown, ignored=ignored)


def _server(statement: Statement) -> CommandLine | None:
    words, env = statement.words, statement.env
    if _starts_container(words):
        return _in_container(words)
    for place, word in enumerate(words):
        name, rest = Path(word).name, words[place + 1 :]
        if re.match(r"llama[-_]server", name) and words[place - 1 : place] not in (["-c"], ["--container"]):
            return CommandLine("llama.cpp", word, rest, env, words[:place])
        if name == "vllm" and rest[:1] == ["serve"]:
            return CommandLine("vllm", word, _vllm_args(rest), env, words[:place])
        if rest[:1] == ["-m"] and rest[1:2] and rest[1] in _VLLM_MODULES:
            return CommandLine("vllm", word, _vllm_args(rest[2:]), env, words[:place])
    is_program = os.access(statement.folder / words[0], os.X_OK) and "python" not in words[0]
    if is_program and {"-m", "--model", "-hf"} & set(words[1:]):
        return CommandLine("llama.cpp", words[0], words[1:], env)  # the user's own wrapper script
    return None


def _vllm_args(words: list[str]) -> list[str]:
    words = words[words[:1] == ["serve"] :]
    return words if not words or words[0].startswith("-") else ["--model", *words]


def _starts_container(words: list[str]) -> bool:
    return words[1:2] == ["run"] and Path(words[0]).name in ("docker", "podman")


def _in_container(words: list[str]) -> CommandLine | None:
    """The image's arguments, with paths as this box knows them."""
    images = (
        place
        for place, (before, word) in enumerate(pairwise(words), 1)
        if re.fullmatch(r"\w[\w.-]*/[\w./-]*(llama[.-]?cpp|vllm)[\w./:@-]*", word) and before not in ("-v", "--volume")
    )
    if (place := next(images, None)) is None:
        return None
    options = parse_flags(words[2:place])
    volumes = [each.value.split(":") for each in options if each.name in ("-v", "--volume") and ":" in each.value]

    def outside(word: str) -> str:
        for here, there, *_ in volumes:
            word = here.rstrip("/").join(
                re.split(rf"(?:^|(?<==)){re.escape(there.rstrip('/'))}(?=/|$)", word, maxsplit=1)
            )
        return word

    given = (outside(each.value) for each in options if each.name in ("-e", "--env") and "=" in each.value)
    env, rest = dict(each.split("=", 1) for each in given), list(map(outside, words[place + 1 :]))
    rest = rest[bool(rest) and Path(rest[0]).name in ("vllm", "llama-server", "--server") :]
    if "vllm" in words[place]:
        return CommandLine("vllm", None, _vllm_args(rest), env, container=words[place])
    return CommandLine("llama.cpp", None, rest, env, container=words[place])
