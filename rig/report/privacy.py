"""Text that is fit to publish: no folder, login, private host or key."""

import getpass
import re
import socket
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath

from rig.schema.record import Json
from rig.schema.secrets import holds_secret, secrets_in

HIDDEN = "HIDDEN"
# As the name of a login or a box these tell nothing, and they are also words of ordinary text and of flags.
_COMMON = {
    "root", "user", "admin", "ubuntu", "localhost", "rig", "agent", "model", "server", "llama", "gpu", "box",
    "will", "max", "test", "base", "judge", "task", "run", "bench", "vllm", "host",
}  # fmt: skip
_PART = r"""[^\s/"'`,:;()]"""
_PATH_IN_TEXT = re.compile(rf"(?<![\w/<.~])(?:~\w*|\.\.|file://)?/(?:{_PART}+/)+{_PART}*")
_QUOTED_PATH = re.compile(r"""(?<=['"])/[^'"/\n]+/[^'"\n]+(?=['"])""")
# In one word of a command line, a path may hold spaces. It may be a part of a list, of NAME=PATH or of JSON.
_PATH_IN_WORD = re.compile(r"""(?:^|(?<=[=,:"' ]))(?:~\w*|file://)?/(?:[^/",:]+/[^",:]*|[^/",:]+\.\w+)""")
_URL = re.compile(r"\b[a-z][a-z0-9+]*://(?!(?:127\.0\.0\.1|localhost)(?::\d+)?(?:/v1)?(?:[\s,]|\.?$))[^\s\"']*[\w/]")
_HOST = re.compile(
    r"(?<![\w.-])(?!127\.0\.0\.1\b|0\.0\.0\.0\b|localhost\b)"
    r"(?![\w.@+-]*\.gguf\b|[\w.-]+@(?:i?q|b?fp?)\d|(?:int|float|str):)(?:"  # a file, NAME@QUANT or --override-kv
    r"(?:\d{1,3}\.){3}\d{1,3}(?!\.?\w)|\[[0-9a-f]*:[0-9a-f]*:[0-9a-f:]+\]|[\w.+-]+@[\w-]+(?:\.[\w-]+)*"
    r"|[a-z][\w.-]*(?=:\d{4,5}(?![\w.]))|[a-z][\w-]*(?:\.[\w-]+)+(?=:(?:80|443)\b)"
    r"|[\w.-]+\.(?:local|lan|internal|home|corp|arpa|ts\.net)\b[\w.-]*(?<!\.)|GPU-[0-9a-f]{8}[0-9a-f-]*)",
    re.IGNORECASE,
)
_NAMES_A_HOST = re.compile(r"(^|[-_])(host(name)?|addr(ess)?|proxy|rpc|user(name)?)$", re.IGNORECASE)


class Privacy:
    """`known` are the paths and hosts that the results hold, which may be another box's."""

    def __init__(self, known: Iterable[str | None] = ()) -> None:
        found = {str(Path.home()), socket.gethostname(), *filter(None, known)}
        with suppress(OSError, KeyError):  # a container's user may have no name
            found.add(getpass.getuser())
        paths = {each for each in found if each.startswith("/")}
        homes = {match[0] for each in paths if (match := re.match(r".*?/(?:home|Users)/[^/]+", each))}
        self._homes = sorted({*homes, str(Path.home())} - {"/"}, key=len, reverse=True)
        # A folder's name may have spaces, so that only knowing it tells where it ends.
        folders = {*self._homes, *(str(up) for each in paths for up in PurePath(each).parents if len(up.parts) > 2)}
        self._folders = re.compile(rf"(?<![\w.]){_any_of(folders)}(?:(/)|(?![\w-]|\.\w))")
        names = {*found - paths, *(PurePath(home).name for home in self._homes)}
        telling = (name for name in names if len(name) > 2 and name.lower() not in _COMMON)
        self._names = re.compile(rf"(?<![\w-]){_any_of(telling)}(?![\w-])")

    def text(self, text: str) -> str:
        """Prose, with each path cut to its last part."""
        text = self._folders.sub(lambda folder: "/a/folder/" if folder[1] else HIDDEN, _URL.sub(HIDDEN, text))
        for pattern in (_QUOTED_PATH, _PATH_IN_TEXT):
            text = pattern.sub(lambda path: PurePath(path[0]).name, text)
        parts = re.split(r"(?<=[.;] )", self._without_names(text))
        return "".join(f"({HIDDEN}) " if holds_secret("", part) else part for part in parts).rstrip()

    def is_public(self, code: str) -> bool:
        """For text that must stay as it is, or be left out."""
        return self.text(code) == code.rstrip()

    def word(self, word: str, folder: str = "") -> str:
        """One word of a command, with each path moved into `folder`."""
        moved = _PATH_IN_WORD.sub(lambda path: folder + self._last_part(path[0]), _URL.sub(HIDDEN, word))
        return self._without_names(moved)

    def args(self, words: Sequence[str], folder: str = "") -> list[str]:
        secrets, shown = secrets_in(words, {}), []
        for before, word in zip(["", *words], words, strict=False):
            flag, equals, value = word.partition("=") if re.match(r"-[\w.-]+=", word) else ("", "", word)
            name = flag or (before if before.startswith("-") and not word.startswith("-") else "")
            shown.append(flag + equals + self._value(name, value, value in secrets or word in secrets, folder))
        return shown

    def env(self, variables: Mapping[str, str], folder: str = "") -> dict[str, str]:
        return {name: self._value(name, value, holds_secret(name, value), folder) for name, value in variables.items()}

    def settings(self, settings: Json, folder: str = "") -> Json:
        """A profile's. Only these few are free text."""
        public = dict(settings)
        if settings.get("args"):
            public["args"] = self.args(settings["args"], folder)
        if settings.get("env"):
            public["env"] = self.env(settings["env"], folder)
        if settings.get("speculation"):
            public["speculation"] = self.word(settings["speculation"], folder)
        if paths_in(settings.get("model") or ""):  # a server's name for a model can be its path
            public["model"] = self.word(settings["model"])
        return public

    def _value(self, name: str, value: str, is_secret: bool, folder: str) -> str:
        is_host = _NAMES_A_HOST.search(name) and value not in ("", "0", "1", "127.0.0.1", "localhost")
        return HIDDEN if is_secret or is_host else self.word(value, folder)

    def _last_part(self, path: str) -> str:
        return HIDDEN if path.rstrip("/") in self._homes else PurePath(path).name

    def _without_names(self, text: str) -> str:
        return self._names.sub(HIDDEN, _HOST.sub(HIDDEN, text))


def _any_of(texts: Iterable[str]) -> str:
    """A pattern that prefers the longest."""
    return f"(?:{'|'.join(map(re.escape, sorted(texts, key=len, reverse=True))) or '(?!)'})"


def paths_in(word: str) -> list[str]:
    return _PATH_IN_WORD.findall(_URL.sub("", word))
