"""Where rig keeps things, and where it looks for profiles, pins and tasks."""

import os
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).parents[1]
BUILT_IN = _PACKAGE / "builtin" if (_PACKAGE / "builtin").is_dir() else _PACKAGE.parent


def user_path(text: str, base: Path = Path()) -> Path:
    """A path as typed, made absolute. Links are kept: a shard's or an interpreter's name matters."""
    return Path(os.path.abspath(base / os.path.expanduser(text)))


def cache(*parts: str) -> Path:
    folder = user_path(os.environ.get("RIG_CACHE") or platformdirs.user_cache_dir("rig")).joinpath(*parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def named(folder: str, pattern: str) -> dict[str, Path]:
    """The built-in files of a kind by name, and the working directory's, which win."""
    return {
        (path.name if path.is_dir() else path.stem): path
        for root in (BUILT_IN, Path.cwd())
        for path in sorted((root / folder).glob(pattern))
    }
