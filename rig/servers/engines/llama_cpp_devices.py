"""Which of llama.cpp's devices are this box's cards, and what its load log says of them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rig.schema.errors import RigError
from rig.schema.hardware import GpuInfo
from rig.system import processes
from rig.system.files import replacing
from rig.system.places import cache

_LISTED = re.compile(r"^ +([A-Za-z]\w*): (.*) \(\d+ MiB, \d+ MiB free\)\s*$", re.MULTILINE)
_IN_USE = re.compile(r"using device (\S+) \((.*?)\)(?: \(([^()]*)\))? - \d+ MiB free")
_PCI_ADDRESS = re.compile(r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


@dataclass(frozen=True)
class Device:
    name: str  # like CUDA0 or Vulkan1
    description: str
    address: str | None = None

    def __str__(self) -> str:
        return f"{self.name}: {self.description}"


async def list_devices(program: str, env: Mapping[str, str]) -> list[Device] | None:
    """The GPUs that the program sees, a card once for each backend. None if it will not say."""
    status, output = await processes.run([program, "--list-devices"], env)
    return None if status else [Device(*found) for found in _LISTED.findall(output) if found[0] not in ("BLAS", "CPU")]


async def choose_devices(
    program: str, env: Mapping[str, str], listed: Sequence[Device], gpus: Sequence[GpuInfo], need_all: bool
) -> list[str] | None:
    """The names for --device that mean these cards, or None to leave the choice to llama.cpp.

    Vulkan numbers cards in an order of its own and ignores CUDA_VISIBLE_DEVICES, so only PCI addresses will do.
    Without `need_all`, a card that the program cannot drive is left out.
    """
    if not gpus or not listed:
        return None
    if len(listed) == len(gpus) == 1:
        return [listed[0].name]  # check_cards will tell if it is another
    devices = await _with_addresses(program, env, listed)
    # As in llama.cpp's own choice, the backend that is listed first gets the card.
    names = {device.address: device.name for device in reversed(devices) if device.address}
    if not names:
        return _choose_blindly(program, listed, gpus, need_all)
    unseen = [gpu for gpu in gpus if gpu.address not in names]
    if unseen and (need_all or len(unseen) == len(gpus)):
        raise RigError(
            f"{program} does not see {unseen[0].label}, only {'; '.join(map(str, listed))}. "
            "Use a llama-server built for that card, or name another in the profile's `devices`."
        )
    return [names[gpu.address] for gpu in gpus if gpu.address in names]


def _choose_blindly(
    program: str, listed: Sequence[Device], gpus: Sequence[GpuInfo], need_all: bool
) -> list[str] | None:
    """Without addresses, a backend will do if it has as many devices as there are cards."""
    backends: dict[str, list[str]] = {}
    for device in listed:
        backends.setdefault(device.name.rstrip("0123456789"), []).append(device.name)
    names = next((names for names in backends.values() if len(names) == len(gpus)), None)
    if names is None and need_all:
        raise RigError(
            f"{program} gives no PCI addresses, so rig cannot tell which of its devices `devices` means. "
            f"If it starts a container, let that read {cache()}. Otherwise remove `devices`."
        )
    return names


async def _with_addresses(program: str, env: Mapping[str, str], listed: Sequence[Device]) -> list[Device]:
    """llama.cpp gives addresses only as it loads a model, so it is handed an empty one, and exits at once."""
    import gguf

    from rig.servers.convert import finish

    model = cache("probes") / "empty.gguf"
    if not model.exists():
        with replacing(model) as draft:
            finish(gguf.GGUFWriter(draft, "llama"))
    names = ",".join(device.name for device in listed)
    flags = ["--host", "127.0.0.1", "--port", "0", "--fit", "off", "--verbosity", "4"]
    _, log = await processes.run([program, "--model", str(model), "--device", names, *flags], env)
    return devices_in_use(log)


def devices_in_use(log: str) -> list[Device]:
    """From a load log. A draft model's lines come after the model's own buffers, and are left out."""
    devices = []
    for name, description, device_id in _IN_USE.findall(log.partition("model buffer size")[0]):
        address = _PCI_ADDRESS.search(device_id.lower())
        devices.append(Device(name, description, address[0] if address else None))
    return list(dict.fromkeys(devices))


def check_cards(log: str, gpus: Sequence[GpuInfo]) -> None:
    """On another card, the claim, the memory check and the energy would all be for the wrong one."""
    chosen = {gpu.address for gpu in gpus}
    if not chosen or not all(map(_PCI_ADDRESS.fullmatch, chosen)):
        return
    for device in devices_in_use(log):
        if device.address and device.address not in chosen:
            raise RigError(
                f"The server loaded the model on {device} at {device.address}, and rig chose "
                f"{' and '.join(gpu.label for gpu in gpus)}. Name the cards that you mean in the profile's `devices`, "
                "as `rig doctor` numbers them, and in no other place."
            )


def vulkan_driver(log: str) -> str | None:
    """Read from the devices' descriptions, since the line that names the driver is not logged by every build."""
    drivers = {_driver(device.description) for device in devices_in_use(log) if device.name.startswith("Vulkan")}
    return "+".join(sorted(filter(None, drivers))) or None


def _driver(description: str) -> str | None:
    # Mesa's drivers sign the description. A vendor's own driver gives the card's bare name.
    if mesa := re.search(r"\b(RADV|NVK|llvmpipe)\b", description):
        return mesa[1]
    if re.search(r"AMD|Radeon", description):
        return "AMDVLK"
    return "NVIDIA" if re.search(r"NVIDIA|GeForce|Quadro|Tesla", description) else None


def attention_warning(log: str, some_weights_on_cpu: bool) -> str | None:
    """Whether the GPU lacks a flash-attention kernel for the KV types. `log` is the load log.

    With flash attention forced on, llama.cpp gives no warning. But each layer's attention then goes to the CPU and
    back, which splits the graph twice more. Experts that `args` keep on the CPU split it in the same way.
    """
    log, _, rest = log.partition("graph splits = ")
    caches = re.findall(r"cells, +(\d+) layers.*K \((\w+)\):.*V \((\w+)\):", log)
    buffers = [(name, float(size)) for name, size in re.findall(r"(\S+) KV buffer size = +([\d.]+)", log)]
    on_gpu = [(name, size) for name, size in buffers if size and not re.match(r"CPU|\w+_Host", name)]
    splits = re.match(r"(?:\d+ \(with bs=\d+\), )?(\d+)", rest)  # of two figures, the second is for decoding
    if not (caches and on_gpu and splits) or re.search(r"flash_attn\s*= (disabled|0)", log):
        return None
    _, key, value = caches[0]
    types = key if key == value else f"{key}/{value}"
    remedy = 'Use a KV type that the build supports, such as "f16" or "q8_0".'
    if "no FlashAttention vector kernel compiled" in log + rest:
        return f"This build has no attention kernel for the KV type {types}, and converts it slowly. {remedy}"
    share = sum(size for _, size in on_gpu) / sum(size for _, size in buffers)
    layers = max(1, round(share * sum(int(count) for count, _, _ in caches)))
    if int(splits[1]) - len(dict(on_gpu)) < 2 * layers:
        return None
    slow = f"which is slow, most of all for long prompts: the server's graph has {splits[1]} splits"
    if types in ("f16", "q8_0", "q4_0"):  # every GPU backend has these
        lacking = f"Part of every layer runs on the CPU, {slow}. This build lacks a GPU kernel for the model."
        return None if some_weights_on_cpu else lacking
    verb = "may run" if some_weights_on_cpu else "runs"
    return f"With the KV type {types}, this build's attention {verb} on the CPU, {slow}. {remedy}"
