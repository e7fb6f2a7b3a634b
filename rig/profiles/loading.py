"""Profiles from TOML files, each laid over the one that it extends."""

from collections.abc import Set
from pathlib import Path

from rig.schema.errors import BadInput, choices
from rig.schema.profile import Profile
from rig.schema.record import Json
from rig.schema.secrets import secrets_in
from rig.system.files import read_toml, validate
from rig.system.places import BUILT_IN, named, user_path

MAX_EXTENDS = 32
# These describe one profile, and would be false of its siblings.
_NOT_INHERITED = ("description",)
OF_ONE_MODEL = ("weights", "file", "revision", "convert")


def available() -> dict[str, Path]:
    return named("profiles", "*.toml")


def load_profile(reference: str, stored: Profile | None = None) -> Profile:
    """A profile by its name or the path of its file. It may keep a secret that its `stored` copy holds already."""
    allowed = secrets_in(stored.args, stored.env) if stored else set()
    path = _find(reference, Path.cwd())
    source = str(path) if _is_path(reference, ".toml") else reference
    profile = validate(Profile, {**_resolved(path, [], allowed), "name": path.stem, "source": source}, path)
    if not profile.price.is_whole:
        raise BadInput(f"{path}: price: give both `input` and `output`, each for a million tokens. Free is 0.")
    return profile


def _is_path(reference: str, suffix: str) -> bool:
    return "/" in reference or reference.endswith(suffix)


def _find(reference: str, base: Path, extender: Path | None = None) -> Path:
    if _is_path(reference, ".toml"):
        path = user_path(reference, base)
        if not path.is_file():
            raise BadInput(f"There is no profile at {path}. `rig profiles` lists the named ones.")
        return path
    known = available()
    # A sibling file wins, and a profile that shadows a built-in one may extend it.
    siblings = [base / f"{reference}.toml"] if extender else []
    for candidate in (*siblings, known.get(reference), BUILT_IN / "profiles" / f"{reference}.toml"):
        if candidate and candidate.is_file() and candidate != extender:
            return candidate
    origin = f"{extender} extends a profile that does not exist: " if extender else "There is no profile named "
    raise BadInput(f"{origin}'{reference}'. {choices(reference, known)}")


def _resolved(path: Path, children: list[Path], allowed: Set[str]) -> Json:
    if path in children or len(children) > MAX_EXTENDS:
        chain = " -> ".join(each.stem for each in [*children, path])
        raise BadInput(
            f"`extends` goes in a circle, or deeper than {MAX_EXTENDS} profiles: {chain}. Remove one of"
            " these `extends` keys."
        )
    own = read_toml(path)
    parent = own.pop("extends", None)
    if not isinstance(parent, str | None):
        raise BadInput(f"{path}: extends must be the name or path of one profile.")
    if "name" in own:
        raise BadInput(f"{path}: a profile takes its name from its file. Remove the `name` key.")
    if "like" in own:
        raise BadInput(f"{path}: a file takes another profile's settings with `extends`. Rename the `like` key.")
    _refuse_secrets(validate(Profile, {**own, "name": path.stem}, path), path, allowed)  # here, so as to name the file
    _anchor_paths(own, path.parent)
    if parent is None:
        return own
    inherited = _resolved(_find(parent, path.parent, path), [*children, path], allowed)
    return _merged(inherited, own)


def overlaid(base: Profile, own: Json, origin: str) -> Profile:
    """As if a file in the working directory extended `base` with these keys."""
    _refuse_secrets(validate(Profile, {**own, "name": ""}, origin), origin, set())
    _anchor_paths(own, Path.cwd())
    return validate(Profile, _merged(base.model_dump(exclude_unset=True), own), origin)


def _merged(inherited: Json, own: Json) -> Json:
    merged = {key: value for key, value in inherited.items() if key not in _NOT_INHERITED}
    if "model" in own:  # these would go on naming the parent's weights
        merged = {key: value for key, value in merged.items() if key not in OF_ONE_MODEL}
    if "price" in merged and own.get("model", inherited.get("model")) != inherited.get("model"):
        merged["price"] = {key: value for key, value in merged["price"].items() if key == "kwh"}
    for key, value in own.items():
        merged[key] = {**merged.get(key, {}), **value} if isinstance(value, dict) else value
    return merged


def _refuse_secrets(profile: Profile, path: Path | str, allowed: Set[str]) -> None:
    for key, found in (("args", secrets_in(profile.args, {})), ("env", secrets_in((), profile.env))):
        if found - allowed:
            raise BadInput(
                f"{path}: {key}: profiles are stored with the run, so they may hold no key or token. Remove it; for"
                " downloads, export HF_TOKEN."
            )


def _anchor_paths(table: Json, folder: Path) -> None:
    """A relative path is relative to the file that holds it."""
    for key in ("weights", "template"):
        if key in table:
            table[key] = str(user_path(table[key], folder))
    if "/" in table.get("binary", ""):
        table["binary"] = str(user_path(table["binary"], folder))
    run = table.get("run", {})
    for key, suffix in (("user", ".toml"), ("judge", ".toml"), ("tau2", "/"), ("suite", ".json"), ("tools", "")):
        if key in run and _is_path(run[key], suffix):
            run[key] = str(user_path(run[key], folder))


def is_users(reference: str) -> bool:
    """Whether it names a profile's file that is there, and is not a built-in one."""
    if reference.lower().endswith(".gguf") or not profile_exists(reference):
        return False
    return _find(reference, Path.cwd()).parent != BUILT_IN / "profiles" or Path.cwd() == BUILT_IN


def profile_exists(reference: str) -> bool:
    return user_path(reference).is_file() if _is_path(reference, ".toml") else reference in available()
