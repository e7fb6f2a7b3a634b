"""Lock files under pins/: what a profile was on its first run, which every later run must match."""

import json
import logging
import shlex
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from rig.schema.errors import BadInput
from rig.schema.pins import Lock
from rig.schema.profile import Profile
from rig.schema.record import Json, describe_changes
from rig.schema.secrets import secrets_in
from rig.system.files import read_text, write_text

log = logging.getLogger(__name__)
_CHANGED, _UNDO = "The pins have changed since this run began", "Undo that, or start a new run."


def lock_path(profile: Profile) -> Path:
    return Path("pins") / f"{profile.name}.lock.json"


def read_lock(profile: Profile) -> Lock | None:
    path = lock_path(profile)
    if not path.exists():
        return None
    try:
        return Lock.model_validate_json(read_text(path, 2**20))
    except ValidationError:
        raise BadInput(
            f"{path} is damaged, or from a newer rig. Upgrade rig or restore the file. To write a new"
            " lock, rename this one."
        ) from None


def write_lock(profile: Profile, lock: Lock) -> Path:
    write_text(lock_path(profile), lock.model_dump_json(indent=2) + "\n")
    return lock_path(profile)


def changes(lock: Lock, facts: Json) -> str:
    """How these facts differ from a lock. Giving only some lets a run be refused before a long load."""
    locked = lock.identity()
    changed = describe_changes({key: locked[key] for key in facts}, facts)
    for secret in filter(None, secrets_in(lock.settings.get("args", ()), lock.settings.get("env", {}))):
        changed = changed.replace(json.dumps(secret), "(a secret)")  # the first release let some into its locks
    if "effective.files:" in changed:
        changed += (
            "\n`files` are the hashes of the server's wrapper script, and of the files that `args` and `env` name."
        )
    return changed


def keep_first_lock(profile: Profile, lock: Lock) -> None:
    """A lock from an earlier rig gains the facts that it lacks, so that they are held from now on."""
    if (before := read_lock(profile)) is None or lock.as_known_to(before).identity() != lock.identity():
        log.info("Pinned '%s' in %s", profile.name, write_lock(profile, lock))


@dataclass(frozen=True)
class ExpectedLock:
    """A lock that a server must match, and what to tell the user if it does not."""

    lock: Lock
    problem: str = _CHANGED
    remedy: str = _UNDO

    def check(self, facts: Json) -> None:
        if changed := changes(self.lock, facts):
            raise BadInput(f"{self.problem}:\n{changed}\n{self.remedy}")


def expected_by_file(profile: Profile) -> ExpectedLock | None:
    command = ["rig", "pin", profile.source or profile.name]
    command += [word for key, value in profile.varied.items() for word in ("--vary", f"{key}={value}")]
    command += ["--like", profile.like] if profile.like else []
    command += ["--weights", profile.weights] if profile.weights and profile.weights != profile.source else []
    remedy = f"Undo the change, or accept it and start a new series with: {shlex.join(command)}"
    lock = read_lock(profile)
    return (
        ExpectedLock(lock, f"Profile '{profile.name}' no longer matches {lock_path(profile)}", remedy) if lock else None
    )


def refuse_changed_pins(pinned: Json, found: Json) -> None:
    if changed := describe_changes(pinned, found):
        raise BadInput(f"{_CHANGED}:\n{changed}\n{_UNDO}")
