"""Pasted text, read as a shell or systemd would read it. Nothing in it is run."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rig.schema.errors import BadInput
from rig.system.places import user_path

_EXPANSION = r"\$(?:\w+|\{[^}]*\}|\((?:[^()]|\([^()]*\))*\))|`[^`]*`"
_PIECE = rf"""'[^']*'|"(?:\\[\s\S]|[^"\\])*"|\\[^\r\n]|{_EXPANSION}|\([^\s()$]*\)|[^\s'"\\;&|<>]"""
_TOKEN = re.compile(
    # A line that starts with a flag continues the command, since pasting often loses the backslashes.
    r"(?P<space>\\[ \t]*(?:#.*)?\r?\n|\\(?:\s|$)|(?:#|```).*|\n(?=(?:\s*#.*\n)*\s*-)|[^\S\n])"
    rf"|(?P<redirection>[\d&]?[<>]+&?[ \t]*(?:{_PIECE})*)|(?P<end>[;&|\n])|(?P<word>(?:{_PIECE})+)|(?P<stray>.)"
)
_OPERATOR = re.compile(r"&|&&|;|\|\|?|[\d&]?>.*|<")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)
_PREFIXES = ("$", "env", "export", "exec", "nohup", "time", "sudo")
_TAKES_VALUE = ("-u", "--user", "-g", "--group", "--unset")  # of sudo's and env's options
_UNIT_LINES = {"ExecStart=": "exec", "Environment=": "export", "WorkingDirectory=": "cd"}


@dataclass(frozen=True)
class Statement:
    words: list[str]
    env: dict[str, str]
    folder: Path
    is_sudo: bool
    unknown: list[str]  # expansions that stay in the words as they were typed


def read_statements(typed: Sequence[str]) -> list[Statement]:
    """One argument is a whole text in quotes, which the shell has left alone."""
    words = (
        word if _OPERATOR.fullmatch(word) else shlex.quote(word) for word in typed if word.strip() not in ("\\", "")
    )
    shell = _Shell()
    lines = _lines(" ".join(words) if len(typed) > 1 else typed[0].replace("\N{NO-BREAK SPACE}", " "))
    return [statement for line in lines if (statement := shell.read(line))]


def _lines(text: str) -> Iterator[list[str]]:
    """Each command's words, with their quotes."""
    words: list[str] = []
    for token in _TOKEN.finditer(f"{text}\n;"):
        if token.lastgroup == "stray":
            raise BadInput("The command cannot be read: a quotation is not closed. Check its quotes.")
        if token.lastgroup == "word":
            words.append(token[0])
        elif token.lastgroup == "end" and words:
            yield words
            words = []


class _Shell:
    def __init__(self) -> None:
        self._folder, self._unknown = Path(), list[str]()
        self._assigned: dict[str, str] = {}
        self._exported: set[str] = set()
        self._meant: set[str] = set()  # not exported, but used nowhere else, so they can only be for the server

    def read(self, line: list[str]) -> Statement | None:
        """None for a line that only sets variables, or changes the folder."""
        words = [word for quoted in line for word in self._expanded(quoted)]
        for start, command in _UNIT_LINES.items():
            if words and words[0].startswith(start):
                words[:1] = [command, words[0].removeprefix(start).lstrip("-+")]
        own, prefixes = dict[str, str](), list[str]()
        while words:
            if _ASSIGNMENT.fullmatch(words[0]):
                own.update([words[0].partition("=")[::2]])
            elif words[0] in _PREFIXES:
                prefixes.append(words[0])
            elif not (prefixes and words[0].startswith("-")):
                break
            del words[: 1 + (words[0] in _TAKES_VALUE)]
        if words[:1] == ["cd"]:
            self._folder = user_path(words[-1] if words[1:] else "~", self._folder)
        elif not words or "export" in prefixes:
            self._assigned |= own
            self._exported |= {*own, *words} if "export" in prefixes else set()
            self._meant |= set(filter(str.isupper, own))
        else:
            env = {name: value for name, value in self._assigned.items() if name in self._exported | self._meant}
            return Statement(words, env | own, self._folder, "sudo" in prefixes, self._unknown)
        return None

    def _expanded(self, quoted: str) -> list[str]:
        text = ""
        for piece in re.findall(_PIECE, quoted):
            if piece[0] == "'":
                text += piece[1:-1]
            elif piece[0] == '"':
                text += re.sub(
                    rf'\\([$`"\\])|{_EXPANSION}', lambda found: found[1] or self._value(found[0]), piece[1:-1]
                )
            elif re.fullmatch(_EXPANSION, piece):
                value = self._value(piece)
                text += value if value == piece or _ASSIGNMENT.fullmatch(quoted) else "\0".join(value.split())
            else:
                text += piece.removeprefix("\\")
        text = os.path.expanduser(text) if quoted.startswith("~") else text
        return text.split("\0") if text or quoted[0] in "'\"" else []

    def _value(self, expansion: str) -> str:
        if found := re.fullmatch(r"\$\{?(\w+)(?::?[-=](.*))?", expansion.removesuffix("}")):
            name, default = found.groups()
            self._meant.discard(name)
            value = ({"PWD": str(self._folder.absolute())} | self._assigned).get(name, os.environ.get(name))
            if default is not None and not value:
                return re.sub(_EXPANSION, lambda inner: self._value(inner[0]), default.strip("'\""))
            if value is not None:
                return value
        if expansion in ("$(pwd)", "`pwd`"):
            return self._value("$PWD")
        self._unknown.append(expansion)
        return expansion
