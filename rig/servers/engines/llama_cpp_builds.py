"""The llama-server that rig installs when the box has none of its own."""

import re
from collections.abc import Sequence
from contextlib import suppress

from rig.schema.errors import RigError
from rig.schema.hardware import GpuInfo
from rig.schema.record import Record
from rig.system.environments import NoSuchPackage, conda_environment
from rig.system.files import read_toml, validate
from rig.system.places import named

OLDEST_CARD_OF_CUDA_13 = 7.5  # Turing. Drivers that report CUDA 13 still run older cards, but its compiler does not


class Builds(Record):
    nvidia: tuple[str, ...]
    amd: tuple[str, ...]
    cpu: tuple[str, ...]

    def suited_to(self, gpus: Sequence[GpuInfo]) -> list[str]:
        """Best first."""
        if not gpus:
            return list(self.cpu)
        if any(gpu.vendor == "amd" for gpu in gpus):
            return list(self.amd)
        if any(gpu.compute_capability and gpu.compute_capability < OLDEST_CARD_OF_CUDA_13 for gpu in gpus):
            return [spec.replace("cuda*", "cuda12*") for spec in self.nvidia if not re.search(r"cuda1[3-9]", spec)]
        return list(self.nvidia)


async def pinned_build(gpus: Sequence[GpuInfo]) -> str:
    path = named("pins", "llama.cpp.toml")["llama.cpp"]
    for spec in validate(Builds, read_toml(path), path).suited_to(gpus):
        with suppress(NoSuchPackage):
            return str(await conda_environment(spec) / "bin/llama-server")
    raise RigError(
        f"None of the conda-forge builds in {path} suits this machine. Set RIG_LLAMA_SERVER to your own llama-server."
    )
