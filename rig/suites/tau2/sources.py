"""Where tau2 comes from: a built-in source, or the user's own checkout."""

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from rig.schema.errors import BadInput, RigError, choices
from rig.schema.pins import Benchmark
from rig.schema.record import Record, digest
from rig.system.downloads import download
from rig.system.environments import built, python_environment
from rig.system.files import read_toml, sha256, validate
from rig.system.places import cache, named, user_path
from rig.system.tasks import in_background

OFFLINE_PIN = "tau2-nvidia-26.3"


class Pin(Record):
    description: str
    engine: str
    requirements: str
    domains: tuple[str, ...]
    data_url: str = ""
    data: dict[str, str] = {}  # files laid over the engine's own data, with their SHA-256
    caveats: dict[str, tuple[str, ...]] = {}


@dataclass(frozen=True)
class Source:
    python: Path
    code: Path | None  # put first on the worker's path
    data: Path
    benchmark: Benchmark


def pins() -> dict[str, Path]:
    return named("pins", "tau2-*.toml")


def read_pin(path: Path) -> Pin:
    return validate(Pin, read_toml(path), path)


def survey() -> dict[str, str]:
    """Each source of tau2 that this box has, and what it still lacks."""
    found = {}
    for name, path in pins().items():
        pin = read_pin(path)
        missing = [file for file, pinned in pin.data.items() if not _is_intact(_data_path(file, pinned), pinned)]
        state = f"{len(missing)} data files to get, from upstream or RIG_TAU2_DATA" if missing else "its data is here"
        found[name] = f"{pin.description} ({state})"
    if (script := shutil.which("tau2")) and (root := Path(script).parents[2]).joinpath("src/tau2").is_dir():
        return found | {str(root): "your own checkout; use it with --tau2 PATH"}
    return found | {
        "your own": "none on PATH. For banking_knowledge, install tau2-bench as upstream says, and pass --tau2 PATH"
    }


async def resolve(reference: str, domain: str) -> Source:
    if path := pins().get(reference):
        return await _built_in(path, domain)
    if (folder := user_path(reference)).is_dir():
        return _checkout(folder, domain)
    raise BadInput(
        f"'{reference}' is neither a built-in tau2 source nor the folder of a checkout. {choices(reference, pins())}"
    )


async def _built_in(path: Path, domain: str) -> Source:
    pin = read_pin(path)
    if domain not in pin.domains:
        raise BadInput(
            f"The tau2 source {path.stem} has no domain '{domain}'. {choices(domain, pin.domains)} "
            "For banking_knowledge or a domain of your own, name a tau2-bench checkout with --tau2 PATH."
        )
    needed = {
        name: hashed for name, hashed in pin.data.items() if name.startswith((f"domains/{domain}/", "user_simulator/"))
    }
    overlay = {name: await _data_file(pin, name, hashed) for name, hashed in needed.items()}
    requirements = path.parent / pin.requirements
    environment = await python_environment(requirements)
    package = next(environment.glob("lib/*/site-packages/tau2"))

    async def lay_over(folder: Path) -> None:
        for part in (f"domains/{domain}", "user_simulator"):
            shutil.copytree(package / "data/tau2" / part, folder / "tau2" / part)
        for name, file in overlay.items():
            shutil.copyfile(file, folder / "tau2" / name)

    data = await built(f"tau2-{domain}", [sha256(requirements), needed], lay_over) if needed else package / "data"
    benchmark = Benchmark(
        suite="tau2",
        domain=domain,
        source=path.stem,
        engine=pin.engine,
        engine_hash=_code_hash(package),
        data_hash=_data_hash(data, domain),
        caveats=pin.caveats.get(domain, ()),
    )
    return Source(environment / "bin/python", None, data, benchmark)


def _data_path(name: str, pinned: str) -> Path:
    given = os.environ.get("RIG_TAU2_DATA")
    return user_path(given) / name if given else cache("downloads") / pinned


def _is_intact(file: Path, pinned: str) -> bool:
    return file.is_file() and sha256(file) == pinned


async def _data_file(pin: Pin, name: str, pinned: str) -> Path:
    file = _data_path(name, pinned)
    if _is_intact(file, pinned):
        return file
    if os.environ.get("RIG_TAU2_DATA"):
        raise BadInput(
            f"{file} {'does not have its pinned hash' if file.is_file() else 'is missing'}. RIG_TAU2_DATA must name "
            f"a folder laid out like upstream's data/tau2/, with that file from {pin.data_url}{name}"
        )
    try:
        await in_background(lambda: download(pin.data_url + name, pinned, file))
    except RigError as error:
        raise RigError(
            f"{error} Set RIG_TAU2_DATA to a copy of upstream's data/tau2/ folder at that commit, "
            f"or use the source that needs no download: --tau2 {OFFLINE_PIN}"
        ) from None
    return file


def _checkout(folder: Path, domain: str) -> Source:
    package = folder / "src/tau2"
    if not (package / "registry.py").is_file() or not (folder / "pyproject.toml").is_file():
        raise BadInput(f"{folder} is not a tau2-bench checkout: it has no src/tau2. Name the folder that you cloned.")
    python = user_path(os.environ.get("RIG_TAU2_PYTHON") or str(folder / ".venv/bin/python"))
    if not python.is_file():
        raise BadInput(
            f"There is no interpreter at {python}. Install the checkout by upstream's instructions, "
            "or set RIG_TAU2_PYTHON to the Python that has its dependencies."
        )
    version = read_toml(folder / "pyproject.toml").get("project", {}).get("version", "of unknown version")
    benchmark = Benchmark(
        suite="tau2",
        domain=domain,
        source=str(folder),
        engine=f"tau2-bench {version}",
        engine_hash=_code_hash(package),
        data_hash=_data_hash(folder / "data", domain),
    )
    return Source(python, package.parent, folder / "data", benchmark)


def _code_hash(package: Path) -> str:
    return _tree_hash(package, package.rglob("*.py"))


def _data_hash(data: Path, domain: str) -> str:
    root = data / "tau2"
    own = root / "domains" / domain
    # A domain may keep its files under another's name, as telecom-workflow does.
    folders = (own if own.is_dir() else root / "domains", root / "user_simulator")
    return _tree_hash(root, (path for folder in folders for path in folder.rglob("*")))


def _tree_hash(root: Path, paths: Iterable[Path]) -> str:
    files = (path for path in paths if path.is_file() and path.suffix != ".pyc")
    return digest({str(path.relative_to(root)): sha256(path) for path in files})
