"""A real Ray cluster of several nodes, all on this machine's loopback."""

import json
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from rig.system.places import cache
from tests.support.user import eventually

# `ray start` would move a second node off loopback. Each line in is a new node's environment.
KEEPER = """
import json, os, sys
from ray.cluster_utils import Cluster

cluster = Cluster()
for line in sys.stdin:
    os.environ.update(json.loads(line))
    cluster.add_node(num_cpus=1, object_store_memory=80 * 2**20, include_dashboard=False, node_ip_address="127.0.0.1")
    print("up", cluster.address, flush=True)
"""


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
        user.env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        self._env = user.env | {"HOME": str(self._folder), "RIG_CACHE": str(cache()), "CLUSTER": str(self._folder)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._keeper = subprocess.Popen([sys.executable, "-c", KEEPER], env=self._env, cwd=self._folder, **pipes)
        self.nodes = 0

    def add_node(self, **env):
        print(json.dumps(env | {"NODE": str(self.nodes)}), file=self._keeper.stdin, flush=True)
        self.address = next(line for line in self._keeper.stdout if line.startswith("up ")).split()[1]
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
        self._keeper.wait()
        shutil.rmtree(self._folder, ignore_errors=True)
