"""The *_VISIBLE_DEVICES variables, read as CUDA and ROCm read them."""

from collections.abc import Mapping, Sequence

from rig.hardware.gpu import Gpu

CUDA, ROCR, HIP = VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


def _filters(vendor: str, env: Mapping[str, str]) -> list[str]:
    """The lists that narrow a vendor's cards, in turn: each one numbers the cards that the one before has left."""
    # HIP takes an empty variable as unset, and then reads CUDA's.
    lists = [env.get(CUDA)] if vendor == "nvidia" else [env.get(ROCR), env.get(HIP) or env.get(CUDA) or None]
    return [listed for listed in lists if listed is not None]


def visible(gpus: Sequence[Gpu], env: Mapping[str, str]) -> list[Gpu]:
    """In the order in which each vendor's runtime will number them."""
    vendors = list(dict.fromkeys(gpu.info.vendor for gpu in gpus))
    found = []
    for vendor in vendors:
        cards = [gpu for gpu in gpus if gpu.info.vendor == vendor]
        # Where both vendors have cards, CUDA's variable was set for NVIDIA's.
        meant = {**env, CUDA: ""} if vendor == "amd" and "nvidia" in vendors else env
        numbered = {gpu.ordinal: gpu for gpu in cards if gpu.ordinal is not None} or dict(enumerate(cards))
        for listed in _filters(vendor, meant):
            cards = _named(listed, numbered)
            numbered = dict(enumerate(cards))
        found += cards
    return found


def _named(listed: str, numbered: Mapping[int, Gpu]) -> list[Gpu]:
    cards = []
    for name in (name.strip().lower() for name in listed.split(",")):
        matches = [gpu for number, gpu in numbered.items() if name == str(number) or _is_uuid_of(gpu, name)]
        if len(matches) != 1:  # a name that fits no card, like -1, ends the list
            break
        cards += matches
    return list(dict.fromkeys(cards))


def _is_uuid_of(gpu: Gpu, name: str) -> bool:
    """A prefix will do. Older drivers name a MIG instance MIG-GPU-<its card's UUID>/1/0."""
    prefix = name.partition("/")[0].replace("mig-gpu-", "gpu-")
    return prefix.startswith(("gpu-", "mig-")) and any(uuid.lower().startswith(prefix) for uuid in gpu.uuids)
