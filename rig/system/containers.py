"""A server that a wrapper script started in a container. The container's runtime is its parent, not the wrapper."""

import asyncio
import os
import subprocess
from contextlib import suppress

import psutil

from rig.system.processes import EXIT_SECONDS, Child


class Contained:
    """Ends with rig however rig dies, as a `Child` does."""

    def __init__(self, process: psutil.Process) -> None:
        self._process, self.pid = process, process.pid
        watch = ["/bin/sh", "-c", 'read -r _; kill -KILL "$1"', "rig", str(self.pid)]
        self._watchdog = subprocess.Popen(watch, stdin=subprocess.PIPE, start_new_session=True)

    @classmethod
    def find(cls, wrapper: Child, words: list[str]) -> "Contained | None":
        """`words` are arguments that only this server has. It started after the wrapper, outside its group."""
        with suppress(psutil.Error):
            began = psutil.Process(wrapper.pid).create_time()
            for process in psutil.process_iter():
                with suppress(OSError, psutil.Error):
                    line = "\0".join(["", *process.cmdline(), ""]) if process.create_time() >= began else ""
                    if "\0".join(["", *words, ""]) in line and os.getpgid(process.pid) != wrapper.pid:
                        return cls(process)
        return None

    async def stop(self) -> None:
        with suppress(psutil.Error):  # psutil makes sure that the id has not passed to a stranger
            for process in [self._process, *self._process.children(recursive=True)]:
                process.kill()
        self._watchdog.kill()
        self._watchdog.communicate()
        with suppress(psutil.Error, TimeoutError):
            async with asyncio.timeout(EXIT_SECONDS):
                while self._process.is_running() and self._process.status() != psutil.STATUS_ZOMBIE:
                    await asyncio.sleep(0.01)
