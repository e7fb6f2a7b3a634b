"""Child processes that cannot outlive rig."""

import asyncio
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

# The child leads a new process group, which also holds a watchdog that waits on a pipe from rig. However rig
# dies, the pipe closes and the watchdog kills the group. The child finds its own channel on descriptor 3.
_WATCHED = """
exec 4<&0 </dev/null
(trap '' TERM; read -r _ <&4; kill -KILL 0) >/dev/null 2>&1 &
exec "$@" 3>&1 1>&2 4<&-
"""
GRACE_SECONDS = 2
EXIT_SECONDS = 120  # the kernel can take this long to give back a large model's pinned memory


class Child:
    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        log: Path,
        channel: int | None = None,
        cwd: Path | None = None,
    ) -> None:
        with log.open("ab") as output:
            self._log, self._log_start = log, output.tell()
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHED, "rig", *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL if channel is None else channel,
                stderr=output,
                env=env,
                cwd=cwd,
                start_new_session=True,
            )
        self.pid = self._process.pid

    @property
    def status(self) -> int | None:
        return self._process.poll()

    def output(self, start: int = 0) -> str:
        """What this child has written to its log."""
        with self._log.open("rb") as file:
            file.seek(max(start, self._log_start))
            return file.read().decode(errors="replace")

    async def stop(self) -> None:
        """End the whole group and wait until it is gone, so that its memory is back."""
        assert self._process.stdin
        if self._process.stdin.closed:
            return
        try:
            # The watchdog keeps the group's id taken, so these signals cannot reach a stranger.
            self._signal(signal.SIGTERM)
            give_up_at = time.monotonic() + GRACE_SECONDS
            while self.status is None and time.monotonic() < give_up_at:
                await asyncio.sleep(0.005)
        finally:
            self._signal(signal.SIGKILL)
            self._process.stdin.close()
        give_up_at = time.monotonic() + EXIT_SECONDS
        while (self.status is None or self._group_lives()) and time.monotonic() < give_up_at:
            await asyncio.sleep(0.01)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def _group_lives(self) -> bool:
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getpgid(pid) == self.pid and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    return True
        return False


async def run(command: Sequence[str], env: Mapping[str, str], cwd: Path | None = None) -> tuple[int, str]:
    """Run a command to its end, and return its status and output."""
    with tempfile.NamedTemporaryFile(prefix="rig-") as log:
        child = Child(command, env, Path(log.name), cwd=cwd)
        try:
            while (status := child.status) is None:
                await asyncio.sleep(0.01)
        finally:
            await child.stop()
        return status, child.output()


def inherited(*prefixes: str) -> dict[str, str]:
    """The variables that any program needs, and those with these prefixes. Keys and settings stay behind."""
    basics = ("PATH", "HOME", "USER", "LANG", "TMPDIR", "LD_LIBRARY_PATH")
    return {name: value for name, value in os.environ.items() if name in basics or name.startswith(prefixes)}


def last_lines(output: str, count: int = 6) -> str:
    return "\n".join(f"  {line[:400]}" for line in output.strip().splitlines()[-count:]) or "  (it printed nothing)"
