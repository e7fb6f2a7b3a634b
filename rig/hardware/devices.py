"""Which cards a server may use."""

import os
from collections.abc import Sequence

from rig.hardware.gpu import Gpu
from rig.protocol.errors import BadInput
from rig.protocol.profile import Profile

# Variables that a GPU runtime needs in order to work at all. They reach a server, and are recorded.
DRIVER_PREFIXES = ("CUDA_", "NVIDIA_", "NCCL_", "ROCM_", "ROCR_", "HIP_", "HSA_", "AMD_", "VK_")
_VISIBLE = {"nvidia": ("CUDA_VISIBLE_DEVICES",), "amd": ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")}


def devices_for(profile: Profile, gpus: Sequence[Gpu]) -> list[Gpu]:
    """The profile's `devices`, else the cards that the environment leaves visible, as a scheduler does."""
    if not profile.wants_gpu:
        return []
    if profile.devices is None:
        return [gpu for gpu in gpus if _is_visible(gpu)]
    cards = {gpu.info.index: gpu for gpu in gpus if gpu.info.vendor == gpus[0].info.vendor}
    if missing := [index for index in profile.devices if index not in cards]:
        raise BadInput(
            f"Profile '{profile.name}' names device {missing[0]}, which this box lacks. `rig doctor` lists its GPUs."
        )
    return [cards[index] for index in profile.devices]


def _is_visible(gpu: Gpu) -> bool:
    for variable in _VISIBLE[gpu.info.vendor]:
        if (listed := os.environ.get(variable)) is not None:
            names = [name.strip() for name in listed.split(",")]
            return any(
                name == str(gpu.info.index) or (name.startswith("GPU-") and name in gpu.info.id) for name in names
            )
    return True


def driver_environment(profile: Profile, gpus: Sequence[Gpu]) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if name.startswith(DRIVER_PREFIXES)}
    env = {name: value for name, value in env.items() if not any(word in name for word in ("KEY", "TOKEN", "SECRET"))}
    env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # so that CUDA numbers cards as NVML does
    if profile.devices and gpus:
        indices = ",".join(map(str, profile.devices))
        env = {name: value for name, value in env.items() if not name.endswith("_VISIBLE_DEVICES")}
        env |= {_VISIBLE[gpus[0].info.vendor][0]: indices, "GGML_VK_VISIBLE_DEVICES": indices}
    return env
