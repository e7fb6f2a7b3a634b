"""Pinned environments, built once in the cache."""

import logging
import os
import shutil
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from rig.schema.errors import RigError
from rig.schema.record import digest
from rig.system import processes
from rig.system.claims import claim
from rig.system.downloads import proxy_advice
from rig.system.files import sha256
from rig.system.places import cache, user_path

log = logging.getLogger(__name__)


class NoSuchPackage(RigError):
    pass


async def built(name: str, identity: object, build: Callable[[Path], Awaitable[None]]) -> Path:
    """A cached folder. Only one rig builds it, and a build that was cut short is done again."""
    folder = cache("built") / f"{name}-{digest(identity)[:12]}"
    whole = folder / ".whole"
    if not whole.exists():
        async with claim(Path(f"{folder}.lock"), f"The cache's {name}", wait=True):
            if not whole.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                await build(folder)
                whole.touch()
    return folder


def config_home() -> Path:
    """An XDG_CONFIG_HOME that hides the user's settings, except those that a wrapper's container needs."""
    folder, real = cache("config"), user_path(os.environ.get("XDG_CONFIG_HOME") or "~/.config")
    for name in ("containers", "distrobox", "docker"):
        with suppress(OSError):  # another rig may be doing the same
            if (link := folder / name).resolve() != (real / name).resolve():
                link.unlink(missing_ok=True)
                link.symlink_to(real / name)
    return folder


async def python_environment(requirements: Path) -> Path:
    """A virtual environment with exactly the packages of a hash-locked list."""

    async def build(folder: Path) -> None:
        from uv import find_uv_bin

        log.info("Installing %s into the cache", requirements.stem)
        uv = [find_uv_bin(), "--quiet", "--cache-dir", str(cache("uv"))]
        install = ["pip", "install", "--no-deps", "--require-hashes", "--compile-bytecode", "-r", str(requirements)]
        for step in (
            ["venv", "--no-project", "--python", sys.executable, str(folder)],
            [*install, "--python", str(folder / "bin/python")],
        ):
            status, output = await processes.run([*uv, *step], os.environ)
            if status:
                raise RigError(
                    f"Could not install {requirements.stem}:\n{processes.last_lines(output)}\n"
                    f"Check the connection to your package index; UV_DEFAULT_INDEX names a mirror.{proxy_advice()}"
                )

    return await built(requirements.stem, [sha256(requirements), sys.version, sys.base_prefix], build)


async def conda_environment(spec: str) -> Path:
    """A prefix with one conda-forge package and its dependencies."""

    async def build(folder: Path) -> None:
        import rattler
        from rattler.exceptions import SolverError

        try:
            records = await rattler.solve(
                ["conda-forge"],
                [spec],
                gateway=rattler.Gateway(cache_dir=cache("conda")),
                virtual_packages=rattler.VirtualPackage.detect(),
            )
            log.info("Installing %s from conda-forge (%d MiB)", spec, sum(each.size or 0 for each in records) >> 20)
            await rattler.install(
                records, folder, cache_dir=cache("conda", "pkgs"), show_progress=False, execute_link_scripts=False
            )
        except SolverError:
            raise NoSuchPackage(f"conda-forge has no '{spec}' for this machine.") from None
        except Exception as error:  # rattler's errors share no base class
            raise RigError(f"Could not install '{spec}' from conda-forge: {error}{proxy_advice()}") from None

    return await built(spec.split()[0], spec, build)
