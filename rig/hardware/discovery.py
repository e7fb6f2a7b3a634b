"""Finding this box's GPUs."""

from rig.hardware.gpu import Gpu


def find_gpus() -> list[Gpu]:
    return []
