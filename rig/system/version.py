"""Which rig this is."""

import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

from rig import __version__
from rig.system.places import BUILT_IN


def commit() -> str | None:
    """A wheel has it in a file, and a clone asks git."""
    if (stamp := Path(__file__).parents[1] / "COMMIT").is_file():
        return stamp.read_text().strip()
    if (BUILT_IN / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            ask = ["git", "-C", str(BUILT_IN), "describe", "--always", "--dirty", "--exclude=*"]
            return subprocess.run(ask, capture_output=True, text=True, check=True).stdout.strip()
    return None


@cache
def stored_version() -> str:
    """Like 0.1.0+3f9a1c0, so that a record can name the commit that began a run."""
    return "+".join(filter(None, [__version__, commit()]))


def described() -> str:
    return f"rig {__version__} (commit {commit() or 'unknown'})"
