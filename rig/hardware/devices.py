"""Which cards a server may use, and which of the shell's variables reach it."""

import json
import os
from collections.abc import Sequence

from rig.hardware import visibility
from rig.hardware.gpu import Gpu
from rig.schema.errors import BadInput
from rig.schema.profile import Profile
from rig.schema.secrets import holds_secret

# Variables that a GPU runtime needs in order to work at all. They reach a server, and are recorded.
DRIVER_PREFIXES = ("CUDA_", "NVIDIA_", "NCCL_", "ROCM_", "ROCR_", "HIP_", "HSA_", "AMD_", "VK_")
# What a wrapper script needs to reach its container. These change no reply, and may hold a password: never recorded.
CONTAINER_PREFIXES = (
    "XDG_RUNTIME_DIR", "XDG_DATA_HOME", "DBUS_SESSION_BUS_ADDRESS", "DOCKER_", "CONTAINER_", "CONTAINERS_", "PODMAN_",
    "DBX_", "TOOLBOX_", "STORAGE_DRIVER", "STORAGE_OPTS", "LOGNAME",
)  # fmt: skip
# Settings of the libraries under any engine. They can change replies, so only a profile's `env` may set them.
_LIBRARY_PREFIXES = (
    "ROCBLAS_", "HIPBLAS", "MIOPEN_", "RCCL_", "GPU_MAX_", "GPU_DEVICE_ORDINAL", "RADV_", "ACO_", "MESA_VK_",
    "DRI_PRIME", "CUBLAS", "CUDNN_", "ONEAPI_", "SYCL_", "ZES_", "OMP_", "GOMP_", "KMP_", "MKL_",
    "LD_PRELOAD",
)  # fmt: skip


def devices_for(profile: Profile, gpus: Sequence[Gpu]) -> list[Gpu]:
    """The profile's `devices`, else the cards that the environment leaves visible, as a scheduler does."""
    if not profile.wants_gpu:
        return []
    if profile.devices is None:
        return _default_devices(profile, gpus) if gpus else []
    cards = {gpu.info.index: gpu for gpu in gpus}
    if missing := [index for index in profile.devices if index not in cards]:
        raise BadInput(
            f"Profile '{profile.name}' names device {missing[0]}, which this box lacks. `rig doctor` lists its GPUs."
        )
    return [cards[index] for index in dict.fromkeys(profile.devices)]


def _default_devices(profile: Profile, gpus: Sequence[Gpu]) -> list[Gpu]:
    """Beside a discrete card, an integrated GPU is used only if a variable names it and hides the others."""
    env = os.environ | profile.env
    visible = visibility.visible(gpus, env)
    if discrete := [gpu for gpu in visible if not gpu.info.unified]:
        return discrete
    # Hiding every NVIDIA card is no wish for the processor's graphics.
    hides_nvidia = any(gpu.info.vendor == "nvidia" and gpu not in visible for gpu in gpus)
    if visible and (not hides_nvidia or env.get(visibility.ROCR) or env.get(visibility.HIP)):
        return visible
    settings = " and ".join(f"{name}={env[name]!r}" for name in visibility.VARIABLES if name in env)
    raise BadInput(
        f"Profile '{profile.name}' runs on a GPU, but with {settings} no card is left for it. Correct or unset that, "
        "name a card with `devices`, or set gpu_layers = 0 to run on the CPU."
    )


def driver_environment(profile: Profile, gpus: Sequence[Gpu]) -> dict[str, str]:
    """The shell's driver variables, with CUDA and ROCm confined to these cards."""
    env = {name: value for name, value in _exported(DRIVER_PREFIXES).items() if not holds_secret(name, value)}
    env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # so that CUDA numbers cards as NVML does
    if profile.devices and gpus:
        env = {name: value for name, value in env.items() if name not in visibility.VARIABLES}
    # Even without `devices`, ROCm must be kept off an integrated GPU, unless the user has seen to that.
    confine_rocm = not any((env | profile.env).get(name) for name in (visibility.ROCR, visibility.HIP))
    for vendor, variable in (("nvidia", visibility.CUDA), ("amd", visibility.HIP)):
        ordinals = [str(gpu.ordinal) for gpu in gpus if gpu.info.vendor == vendor and gpu.ordinal is not None]
        if ordinals and (profile.devices or (vendor == "amd" and confine_rocm)):
            env[variable] = ",".join(ordinals)
    return env


def dropped_variables(profile: Profile, engine_prefixes: Sequence[str]) -> str | None:
    """A warning about exported settings that do not reach the server, with the line that would pass them on."""
    dropped = {
        name: value
        for name, value in sorted(_exported((*DRIVER_PREFIXES, *_LIBRARY_PREFIXES, *engine_prefixes)).items())
        if name not in profile.env and (holds_secret(name, value) or not name.startswith(DRIVER_PREFIXES))
    }
    if not dropped:
        return None
    warning = f"The server of '{profile.name}' does not get these exported variables: {', '.join(dropped)}."
    fit = {name: value for name, value in dropped.items() if value.isprintable() and not holds_secret(name, value)}
    if not fit:
        return warning
    pairs = (f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in (profile.env | fit).items())
    line = f"env = {{ {', '.join(pairs)} }}"
    return f"{warning} To use them, and pin them with the results, put this line in the profile:\n  {line}"


def _exported(prefixes: tuple[str, ...]) -> dict[str, str]:
    """Keys and tokens are meant for other programs, so they are neither passed on nor mentioned."""
    return {
        name: value for name, value in os.environ.items() if name.startswith(prefixes) and not holds_secret(name, "")
    }
