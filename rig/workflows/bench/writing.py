"""The fastest settings as a profile of their own."""

from contextlib import suppress
from itertools import count
from pathlib import Path

from rig.profiles.loading import available, load_profile
from rig.schema.profile import Profile
from rig.schema.record import Json, flattened
from rig.servers.defaults import is_gguf
from rig.system.files import as_toml


def write_profile(base: Profile, fastest: Profile) -> Path:
    """Under a name that no file and no other profile has."""
    reference = base.like or base.source
    keys: Json = {}
    if reference and not is_gguf(reference):
        keys = {"extends": reference} | _differences(load_profile(reference), fastest)
    if not keys or None in keys.values():  # a GGUF file has nothing to extend, and TOML cannot unset a key
        keys = _differences(Profile(name=""), fastest)
    keys["description"] = f"The fastest settings that rig bench found for {base.name}."
    Path("profiles").mkdir(exist_ok=True)
    for number in count(1):
        path = Path("profiles", f"{base.name}-fast{f'-{number}' if number > 1 else ''}.toml")
        if path.stem not in available():
            with suppress(FileExistsError), path.open("x", encoding="utf-8") as file:
                file.write(as_toml(keys))
                break
    return path


def _differences(parent: Profile, child: Profile) -> Json:
    labels = {"name", "source", "like", "varied", "description", "note"}
    old, new = (dict(flattened(each.model_dump(mode="json", exclude=labels))) for each in (parent, child))
    return {key: value for key, value in new.items() if old.get(key) != value}
