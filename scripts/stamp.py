"""A build hook that puts the commit in the wheel, for `rig --version`."""

import subprocess
import tempfile
from contextlib import suppress

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Stamp(BuildHookInterface):
    def initialize(self, version, build_data):
        ask = ["git", "describe", "--always", "--dirty", "--exclude=*"]
        with suppress(OSError, subprocess.CalledProcessError):  # a download of the source has no commit
            commit = subprocess.run(ask, cwd=self.root, capture_output=True, check=True).stdout
            self.stamp = tempfile.NamedTemporaryFile(buffering=0)  # noqa: SIM115 (it must last until the build ends)
            self.stamp.write(commit)
            build_data["force_include"][self.stamp.name] = "rig/COMMIT"
