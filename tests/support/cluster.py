"""A real Ray cluster of several nodes, all on this machine's loopback."""

import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from rig.system.places import cache
from tests.support.user import eventually


class Cluster:
    def __init__(self, user):
        self._folder = Path(tempfile.mkdtemp(prefix="ray"))  # short, for the sockets in it
        # Without this file, Ray's head asks the cloud metadata addresses where it runs, even with reporting off.
        (self._folder / "ray_bootstrap_config.yaml").write_text("{}")
        user.env |= {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_TMPDIR": str(self._folder),
        }
        self._env = user.env | {"HOME": str(self._folder), "RIG_CACHE": str(cache()), "CLUSTER": str(self._folder)}
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            self.address = f"127.0.0.1:{free.getsockname()[1]}"
        self.nodes = 0

    def add_node(self, **env):
        role = ["--address", self.address]
        if not self.nodes:
            role = [
                "--head",
                "--port",
                self.address.partition(":")[2],
                "--include-dashboard=false",
                "--disable-usage-stats",
            ]
        resources = [
            "--num-cpus=1",
            "--num-gpus=0",
            f"--object-store-memory={80 * 2**20}",
            "--min-worker-port=0",
            "--max-worker-port=0",
        ]
        command = [Path(sys.executable).with_name("ray"), "start", "--node-ip-address=127.0.0.1", *role, *resources]
        with (self._folder / "start.log").open("a") as log:
            subprocess.run(
                command,
                env=self._env | env | {"NODE": str(self.nodes)},
                cwd=self._folder,
                stdout=log,
                stderr=log,
                check=True,
            )
        self.nodes += 1

    def processes(self, node=None):
        wanted = {"CLUSTER": str(self._folder)} | ({} if node is None else {"NODE": str(node)})
        return [
            each for each in psutil.process_iter(["environ"]) if wanted.items() <= (each.info["environ"] or {}).items()
        ]

    def kill(self, node=None):
        for process in self.processes(node):
            with suppress(psutil.Error):
                for each in [process, *process.children(recursive=True)]:
                    each.kill()

    def close(self):
        eventually(lambda: self.kill() or not self.processes())
        shutil.rmtree(self._folder, ignore_errors=True)
