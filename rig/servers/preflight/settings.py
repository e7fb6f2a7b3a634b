"""The checks that need no model call: the disk, and what a server runs against what its profile asks for."""

import re
import shutil
from pathlib import Path

from rig.schema.pins import ServerInfo
from rig.schema.profile import Profile
from rig.schema.units import size
from rig.servers.engines import revealed_engine
from rig.servers.engines.ggml import GPU_BACKENDS
from rig.servers.preflight.refusal import Refused, template_drops
from rig.servers.server import Server

MIN_FREE_DISK = 2**28
DISK_PER_EPISODE = 2**20
_REMEDIES = {
    "context": (
        "Set `context` to what the server can give: a multiple of 256, and no more than the model was trained on"
    ),
    "slots": "Make `slots` and the server agree",
}


def check_disk(folder: Path, episodes: int) -> None:
    needed, free = MIN_FREE_DISK + episodes * DISK_PER_EPISODE, shutil.disk_usage(folder).free
    if free < needed:
        raise Refused(f"{folder} has {size(free)} free, and the run may need {size(needed)}. Make room, or use --out")


def check_settings(server: Server, needs_tools: bool) -> None:
    profile, effective = server.profile, server.effective
    for key, wanted in server.engine.expected().model_dump(exclude_none=True).items():
        if (found := getattr(effective, key)) not in (None, wanted):
            remedy = _REMEDIES.get(key, f"Set `{key}` to what this model and backend support")
            raise Refused(f"'{profile.name}' asks for {key} = {wanted}, but the server runs {found}. {remedy}")
    if not profile.is_attached and _is_misplaced(profile, effective):
        on_gpu = 0 if effective.backend == "CPU" else effective.gpu_layers
        raise Refused(
            f"'{profile.name}' asks for gpu_layers = {profile.gpu_layers}, but the server runs "
            f"{'its' if on_gpu is None else on_gpu} layers on a GPU ({effective.backend or 'unknown backend'}). "
            "Use a build for this box's card, or set `gpu_layers` to what you mean"
        )
    if needs_tools and effective.template_has_tools is False and not revealed_engine(effective).may_deny_tools:
        raise template_drops(server, "the tools")


def _is_misplaced(profile: Profile, effective: ServerInfo) -> bool:
    """Only on evidence: a count that is missing, or a backend that rig does not know, is unverified."""
    on_gpu, layers = effective.gpu_layers, effective.layers
    if not profile.wants_gpu:
        return bool(re.search(GPU_BACKENDS, effective.backend or "") if on_gpu is None else on_gpu)
    if effective.backend == "CPU":
        return True
    if on_gpu is None or layers is None:
        return False
    return on_gpu != (layers if profile.gpu_layers == "all" else min(profile.gpu_layers, layers))
