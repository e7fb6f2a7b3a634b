"""The profiles of a record: a built-in one by its name, and any other as a line of shell that writes it."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rig.profiles.loading import OF_ONE_MODEL, load_profile
from rig.report.privacy import Privacy, paths_in
from rig.schema.chat import ROLES
from rig.schema.errors import RigError
from rig.schema.pins import Lock
from rig.schema.profile import Profile, RunOptions
from rig.schema.record import Json, digest, flattened
from rig.schema.run import Run
from rig.servers.api import template_hash
from rig.store.moving import relocated
from rig.system.places import BUILT_IN
from rig.workflows.record.files import Files, hub_commit
from rig.workflows.record.findings import unique

MOST_TEMPLATE_CHARACTERS = 2000
_WRITER = """profile() { name=$1; shift; printf '%s\\n' "$@" > "./$name.toml"; }"""
_LOOPBACK = re.compile(r"https?://(127\.0\.0\.1|localhost)(:\d+)?/v1")
_MARK = "\ue000"  # around the name of a variable that the stranger's shell fills in


@dataclass
class _Carried:
    name: str
    keys: Json  # by dotted key
    parent: Profile | None = None  # a built-in one
    comment: str = ""  # on its weights

    @property
    def is_built_in(self) -> bool:
        return bool(self.parent and self.parent.name == self.name and not self.keys)


class Profiles:
    def __init__(self, files: Files, privacy: Privacy) -> None:
        self._files, self._privacy = files, privacy
        self._carried: dict[str, _Carried] = {}
        self._templates: dict[str, str] = {}  # the text of the short ones, by file name
        self._urls: dict[str, str] = {}
        self._remarks: dict[str, list[str]] = {}  # each with the profiles that it holds for

    def learn(self, run: Run) -> None:
        for role, profile in run.manifest.profiles.items():
            self._carry(run, profile, run.manifest.pins.locks().get(role))

    def reference(self, run: Run, profile: Profile, lock: Lock | None) -> str:
        carried = self._carry(run, profile, lock)
        return carried.name if carried.is_built_in else f"{carried.name}.toml"

    def defaults(self, run: Run, profile: Profile, lock: Lock | None) -> RunOptions:
        """Those that its `[run]` table will give the stranger's command."""
        parent = self._carry(run, profile, lock).parent
        return parent.run if parent else RunOptions()

    def script(self) -> Iterator[str]:
        for name, text in self._templates.items():
            yield f"printf '%b' {shlex.quote(_for_printf(text))} > {shlex.quote(f'./{name}')}"
        written = [each for each in self._carried.values() if not each.is_built_in]
        yield from [_WRITER] * bool(written)
        for is_attached in (False, True):
            own = [each for each in written if not each.parent and ("url" in each.keys) == is_attached]
            if len(shared := _shared_keys(own)) > 1:
                name = unique("attached" if is_attached else "shared", {each.name for each in written}, "{}-{}")
                yield _line(_Carried(name, shared))
                for each in own:
                    rest = {key: value for key, value in each.keys.items() if key not in shared}
                    each.keys = {"extends": f"{name}.toml"} | rest
        for each in written:
            yield _line(each)

    def remarks(self) -> Iterator[str]:
        return (remark.replace("{}", ", ".join(dict.fromkeys(names))) for remark, names in self._remarks.items())

    def _carry(self, run: Run, profile: Profile, lock: Lock | None) -> _Carried:
        if (key := _key(profile, lock)) not in self._carried:
            self._carried[key] = self._describe(run, profile, lock)
        return self._carried[key]

    def _describe(self, run: Run, stored: Profile, lock: Lock | None) -> _Carried:
        profile, parent = relocated(stored, run), _built_in(stored.source)
        wanted = re.sub(r"[^\w.+-]+", "-", self._privacy.word(profile.name)).strip(".-") or "profile"
        taken = {each.name for each in self._carried.values()}
        if _built_in(wanted) and not (parent and parent.name == wanted):
            taken.add(wanted)  # its file would be taken for that built-in profile, by one that extends it
        carried = _Carried(unique(wanted, taken, "{}-{}"), self._settings(profile, lock))
        keys, weights = carried.keys, lock and self._files.weights(run, profile, lock)
        if profile.url:
            keys |= self._address(profile)
        if profile.weights:
            keys["weights"] = weights or self._privacy.word(profile.weights)
        else:
            keys |= profile.model_dump(include={"revision", "file"}, exclude_none=True)
        if lock and not profile.is_attached:
            self._files.named_by_arguments(run, profile, lock)
        if parent and (own := _beyond(parent, keys, profile, lock)) is not None:
            carried.keys, carried.parent = own, parent
        if profile.template and not (carried.parent and carried.parent.template):
            carried.keys["template"] = self._template(profile.template, lock)
        if not carried.is_built_in and not profile.revision and (commit := hub_commit(run, profile)):
            carried.keys["revision"] = commit
        if weights and not carried.is_built_in:
            carried.comment = f"{weights}: {self._files.described_in_script(weights)}"
        return carried

    def _settings(self, profile: Profile, lock: Lock | None) -> Json:
        keys = _stated(profile)
        public = self._privacy.settings(keys, f"{_MARK}PWD{_MARK}/")
        if public != keys:
            self._remark(
                "The settings of {} hold a path, a host or a key, which this record leaves out. They are part of a"
                " series, so yours will differ: compare the files' hashes instead.",
                profile,
            )
        named = len(paths_in(" , ".join([*profile.args, *profile.env.values(), profile.speculation or ""])))
        if lock and (lock.effective.system_config or (lock.effective.files and not named)):
            self._remark(
                "The server of {} was started through a script, or read a settings file of its box. Their hashes are"
                " part of a series, so yours will differ.",
                profile,
            )
        return public

    def _address(self, profile: Profile) -> Json:
        keys: Json = {"url": profile.url}
        if profile.url and not _LOOPBACK.fullmatch(profile.url):
            variable = self._urls.setdefault(profile.url, unique("URL", self._urls.values(), "{}{}"))
            keys["url"] = f"{_MARK}{variable}{_MARK}"
            self._remark(f"Set {variable} to the address of a server for {{}}.", profile)
        else:
            self._remark("Start the server of {} yourself, with the same build and settings.", profile)
        if profile.api_key_env:
            keys["api_key_env"] = profile.api_key_env
            self._remark(f"Put the key for {{}} in {profile.api_key_env}.", profile)
        return keys

    def _template(self, path: str, lock: Lock | None) -> str:
        pinned, text = lock and lock.effective.template, _template_text(path, lock)
        if text and len(text) <= MOST_TEMPLATE_CHARACTERS and self._privacy.is_public(text):
            name = self._files.add(path, digest(text), "", is_needed=False)
            self._files.described_in_script(name)
            self._templates[name := name.replace("/", "-")] = text
            return name
        hashed = template_hash(text) or pinned
        said = f"SHA-256 {hashed}" if hashed else "whose hash was not recorded"
        return self._files.add(path, pinned or "", f"the author's chat template, {said}")

    def _remark(self, remark: str, profile: Profile) -> None:
        self._remarks.setdefault(remark, []).append(self._privacy.word(profile.name))


def _key(profile: Profile, lock: Lock | None) -> str:
    return digest([profile.name, profile.url, lock.identity() if lock else profile.settings()])


def _built_in(name: str | None) -> Profile | None:
    path = BUILT_IN / "profiles" / f"{name}.toml"
    with suppress(RigError, OSError):
        return load_profile(str(path)) if name and "/" not in name else None
    return None


def _stated(profile: Profile) -> Json:
    """The keys that give its settings. An attached server's are claims, which count even if they are the defaults."""

    def dotted(settings: Json) -> Json:
        tables: Json = {role: settings.pop(role) for role in ROLES}
        return settings | dict(flattened(tables))

    defaults = dotted(Profile(name="").settings())
    return {
        key: value
        for key, value in dotted(profile.settings()).items()
        if value is not None and (value != defaults.get(key) or (profile.is_attached and "." not in key))
    }


def _beyond(parent: Profile, keys: Json, profile: Profile, lock: Lock | None) -> Json | None:
    """The keys to lay over a built-in profile. None if it has one that must be unset, which TOML cannot do."""
    theirs = _stated(parent) | parent.model_dump(include={"revision", "file", "url"}, exclude_none=True)
    own = {key: value for key, value in keys.items() if theirs.get(key) != value}
    unset = theirs.keys() - keys.keys() - ({"revision", "file"} if profile.weights else set())
    is_named_alike = Path(profile.template or "").name == Path(parent.template or "").name
    has_other_template = parent.template and not (is_named_alike and _template_text(parent.template, lock))
    return None if unset or has_other_template or {"model", "env"} & own.keys() else own


def _template_text(path: str, lock: Lock | None) -> str | None:
    """If the file is still what the server was given. llama-server reports it without its last line break."""
    with suppress(OSError, ValueError):
        text, pinned = Path(path).read_bytes().decode(), lock and lock.effective.template
        spellings = (text, text.replace("\r\n", "\n"), text.replace("\r\n", "\n").removesuffix("\n"))
        return text if not pinned or pinned in map(template_hash, spellings) else None
    return None


def _shared_keys(profiles: Sequence[_Carried]) -> Json:
    if len(profiles) < 2:
        return {}
    return {
        key: value
        for key, value in profiles[0].keys.items()
        if key not in OF_ONE_MODEL and all(each.keys.get(key) == value for each in profiles)
    }


def _line(profile: _Carried) -> str:
    keys = ({"extends": profile.parent.name} if profile.parent else {}) | profile.keys
    lines = [f"{key} = {_as_toml(value)}" for key, value in keys.items()]
    lines += [f"# {_printable(profile.comment)}"] if profile.comment else []
    return " ".join(["profile", shlex.quote(profile.name), *map(_for_shell, lines)])


def _as_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_toml(key)} = {_as_toml(each)}" for key, each in value.items()) + "}"
    return _printable(json.dumps(value, ensure_ascii=False))


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() or each == _MARK else f"\\U{ord(each):08x}" for each in text)


def _for_shell(line: str) -> str:
    parts = re.split(f"{_MARK}(PWD|URL[0-9]*){_MARK}", line)
    return "".join(f'"${{{part}:?}}"' if place % 2 else shlex.quote(part) for place, part in enumerate(parts))


def _for_printf(text: str) -> str:
    """On one line, byte for byte."""
    escaped = text.replace("\\", "\\\\").replace("\n", "\\n")
    return "".join(
        each if each.isprintable() else "".join(f"\\0{byte:03o}" for byte in each.encode()) for each in escaped
    )
