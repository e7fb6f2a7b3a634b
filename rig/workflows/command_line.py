"""A server's command as people paste it: with variables before it, a wrapper or a container, and shell syntax."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from pathlib import Path

from rig.schema.errors import BadInput
from rig.servers.flags import Flag, parse_flags

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"&|&&|;|\|\|?|[\d&]?>.*|<")
_SHELL_WORDS = ("$", "env", "export", "exec", "nohup", "time", "sudo", "&&", ";")
_VLLM_MODULES = ("vllm.entrypoints.openai.api_server", "vllm.entrypoints.cli.main")
_ATTACH = "Start the server yourself, and attach to it with: rig init NAME --url URL"


@dataclass
class CommandLine:
    engine: str
    program: str | None  # None for a container image's own
    flags: list[Flag]
    env: dict[str, str] = field(default_factory=dict)
    wrapper: list[str] = field(default_factory=list)  # what starts the program, like `toolbox run -c rocm`
    container: str | None = None  # the image, where the command made a container of its own


def read_command(typed: Sequence[str]) -> CommandLine:
    words = _words(typed)
    env: dict[str, str] = {}
    while words and (words[0] in _SHELL_WORDS or _ASSIGNMENT.fullmatch(words[0])):
        name, is_assignment, value = words.pop(0).partition("=")
        env |= {name: value} if is_assignment else {}
    words = list(takewhile(lambda word: not _SHELL_SYNTAX.fullmatch(word), words))
    if words[1:2] == ["run"] and Path(words[0]).name in ("docker", "podman"):
        return _in_container(words)
    for place, word in enumerate(words):
        name, rest = Path(word).name, words[place + 1 :]
        if re.match(r"llama[-_]server", name) and words[place - 1 : place] not in (["-c"], ["--container"]):
            return CommandLine("llama.cpp", word, parse_flags(rest), env, words[:place])
        if name == "vllm" and rest[:1] == ["serve"]:
            return CommandLine("vllm", word, _vllm_flags(rest), env, words[:place])
        if rest[:1] == ["-m"] and rest[1:2] and rest[1] in _VLLM_MODULES:
            return CommandLine("vllm", word, _vllm_flags(rest[2:]), env, words[:place])
    if (
        words
        and os.access(words[0], os.X_OK)
        and {"-m", "--model", "-hf"} & set(words[1:])
        and "python" not in words[0]
    ):
        return CommandLine("llama.cpp", words[0], parse_flags(words[1:]), env)  # the user's own wrapper script
    raise BadInput(f"rig reads commands that start `llama-server` or `vllm serve`, and this is neither. {_ATTACH}")


def _words(typed: Sequence[str]) -> list[str]:
    """One argument is a whole command in quotes, which the shell has left alone."""
    if len(typed) > 1:
        return [word for word in typed if word.strip() not in ("\\", "")]
    text = re.sub(r"\\[ \t]*(#.*)?\r?\n|^\s*(#|```).*|\s#\s.*", " ", typed[0], flags=re.MULTILINE)
    try:
        words = shlex.split(text.replace("\N{NO-BREAK SPACE}", " "))
    except ValueError as error:
        raise BadInput(f"The command cannot be read: {str(error).lower()}. Check its quotes.") from None
    return [os.path.expanduser(os.path.expandvars(word)) for word in words]


def _vllm_flags(words: list[str]) -> list[Flag]:
    words = words[words[:1] == ["serve"] :]
    return parse_flags(words if not words or words[0].startswith("-") else ["--model", *words])


def _in_container(words: list[str]) -> CommandLine:
    """The image's arguments, with paths as this box knows them."""
    images = (
        place
        for place, (before, word) in enumerate(pairwise(words), 1)
        if re.fullmatch(r"\w[\w.-]*/[\w./-]*(llama[.-]?cpp|vllm)[\w./:@-]*", word) and before not in ("-v", "--volume")
    )
    if (place := next(images, None)) is None:
        raise BadInput(f"rig cannot tell which server that container runs. {_ATTACH}")
    options, rest = parse_flags(words[2:place]), words[place + 1 :]
    env = dict(each.value.split("=", 1) for each in options if each.name in ("-e", "--env") and "=" in each.value)
    for volume in (each.value.split(":") for each in options if each.name in ("-v", "--volume") and ":" in each.value):
        inside = re.compile(rf"(?:^|(?<==)){re.escape(volume[1].rstrip('/'))}(?=/|$)")
        rest = [volume[0].rstrip("/").join(inside.split(word, maxsplit=1)) for word in rest]
    rest = rest[bool(rest) and Path(rest[0]).name in ("vllm", "llama-server", "--server") :]
    if "vllm" in words[place]:
        return CommandLine("vllm", None, _vllm_flags(rest), env, container=words[place])
    return CommandLine("llama.cpp", None, parse_flags(rest), env, container=words[place])
