"""Lock files under pins/: what a profile was on its first run, which every later run must match."""

import shlex
from pathlib import Path

from pydantic import ValidationError

from rig.protocol.errors import BadInput
from rig.protocol.pins import Lock
from rig.protocol.profile import Profile
from rig.protocol.record import Json, describe_changes
from rig.system.files import read_text, write_text


def lock_path(profile: Profile) -> Path:
    return Path("pins") / f"{profile.name}.lock.json"


def read_lock(profile: Profile) -> Lock | None:
    path = lock_path(profile)
    if not path.exists():
        return None
    try:
        return Lock.model_validate_json(read_text(path, 2**20))
    except ValidationError:
        raise BadInput(f"{path} is damaged, or from a newer rig. Restore it, or delete it to pin afresh.") from None


def write_lock(profile: Profile, lock: Lock) -> Path:
    write_text(lock_path(profile), lock.model_dump_json(indent=2) + "\n")
    return lock_path(profile)


def changes(lock: Lock, facts: Json) -> str:
    """How these facts differ from a lock. Giving only some lets a run be refused before a long load."""
    locked = lock.identity()
    return describe_changes({key: locked[key] for key in facts}, facts)


def refuse_drift(profile: Profile, facts: Json) -> None:
    lock = read_lock(profile)
    if lock and (drift := changes(lock, facts)):
        command = ["rig", "pin", profile.source or profile.name]
        command += ["--weights", profile.weights] if profile.weights else []
        raise BadInput(
            f"Profile '{profile.name}' has drifted from {lock_path(profile)}:\n{drift}\n"
            f"Undo the change, or accept it and start a new series with: {shlex.join(command)}"
        )
