"""llama.cpp's llama-server."""

import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from rig.hardware.devices import DRIVER_PREFIXES
from rig.protocol.errors import RigError
from rig.protocol.hardware import GpuInfo
from rig.protocol.pins import Effective
from rig.protocol.record import Record
from rig.servers.api import Api
from rig.servers.engines.ggml import GPU_BACKENDS, GgmlEngine, from_load_log
from rig.servers.footprint import Footprint
from rig.servers.weights import Weights
from rig.system import processes
from rig.system.environments import NoSuchPackage, conda_environment
from rig.system.files import read_toml, sha256, validate
from rig.system.places import cache, named

DEFAULT_CACHE_BYTES = 8 * 2**30
SYSTEM_CONFIG = Path("/etc/llama.cpp/config.ini")


class Builds(Record):
    nvidia: tuple[str, ...]
    amd: tuple[str, ...]
    cpu: tuple[str, ...]


class LlamaCpp(GgmlEngine):
    name = "llama.cpp"
    variable = "RIG_LLAMA_SERVER"
    honours = (*GgmlEngine.shared_keys, "slots", "tensor_parallel", "speculation", "template", "reasoning_parser")
    reserved_args = (
        *("-m", "--model", "-hf", "--hf-repo", "-mu", "--model-url", "--host", "--port", "-c", "--ctx-size", "-np"),
        *(
            "--parallel",
            "-ctk",
            "--cache-type-k",
            "-ctv",
            "--cache-type-v",
            "-fa",
            "--flash-attn",
            "-ngl",
            "--gpu-layers",
        ),
        *(
            "--n-gpu-layers",
            "--chat-template-file",
            "--no-mmap",
            "--spec-type",
            "-lv",
            "--verbosity",
            "--log-verbosity",
        ),
        *("--log-disable", "--context-shift", "-n", "--predict", "--n-predict", "--temp", "--temperature"),
    )

    async def install(self, gpus: Sequence[GpuInfo]) -> None:
        self.program = self._users_program(self.profile.binary) or await _pinned_build(gpus)
        if self.profile.wants_gpu:
            devices = await _gpu_devices(self.program, self.profile.env)
            if devices == []:
                raise RigError(
                    f"Profile '{self.profile.name}' runs on a GPU, but {self.program} sees none. Set {self.variable} "
                    "to a llama-server built for this box's card, or set gpu_layers = 0 to run on the CPU."
                )
            if devices and self.profile.tensor_parallel not in (1, len(devices), len(self.profile.devices or ())):
                self.refuse("llama.cpp splits tensors over all its cards. List that many in `devices`")

    @classmethod
    def _users_program(cls, binary: str | None) -> str | None:
        return cls.own_program(binary) or shutil.which("llama-server")

    @classmethod
    async def survey(cls) -> str:
        program = cls._users_program(None)
        if program is None:
            return f"none of your own, so rig uses its pinned conda-forge build. {cls.variable} names another."
        _, output = await processes.run([program, "--version"], processes.inherited())
        version = re.search(r"version: (.*)", output)
        devices = ", ".join(await _gpu_devices(program, {}) or ["no GPU"])
        return f"{program}, version {version[1] if version else 'unknown'}; it sees {devices}"

    def command(self, weights: Weights, port: int) -> list[str]:
        profile = self.profile
        assert profile.context
        flags: dict[str, object] = {
            "--model": weights.path,
            "--host": "127.0.0.1",
            "--port": port,
            "--ctx-size": profile.context * profile.slots,
            "--parallel": profile.slots,
            "--cache-type-k": profile.kv_type,
            "--cache-type-v": profile.kv_type,
            "--flash-attn": "on" if profile.flash_attention else "off",
            "--n-gpu-layers": 999 if profile.gpu_layers == "all" else profile.gpu_layers,
            "--device": None if profile.wants_gpu else "none",
            "--split-mode": "tensor" if profile.tensor_parallel > 1 else None,
            "--fit": "off",  # or it shrinks whatever does not fit
            "--cache-ram": _cache_bytes(Footprint.of(profile, weights)) >> 20 if profile.prompt_cache else 0,
            "--spec-type": profile.speculation,
            "--chat-template-file": profile.template,
            "--reasoning-format": profile.reasoning_parser,
            "--verbosity": 4,  # the KV type and the offload are told nowhere else
        }
        switches = ["--jinja", "--no-context-shift"]
        switches += [] if profile.mmap else ["--no-mmap"]
        switches += [] if profile.prompt_cache else ["--no-cache-prompt"]
        words = [word for flag, value in flags.items() if value is not None for word in (flag, str(value))]
        return [self.program, *words, *switches, *profile.args]

    def environment(self) -> dict[str, str]:
        return {"XDG_CONFIG_HOME": str(cache("empty"))}  # newer builds read llama.cpp/config.ini there

    async def inspect(self, api: Api, log: str) -> Effective:
        revealed = await api.reveal(None)
        cached = re.search(r"prompt cache is (enabled|disabled)", log)
        facts = {
            **from_load_log(log),
            **revealed.model_dump(exclude_none=True),  # a context that the log shows whole can be capped here
            "model": None,  # the weights' hashes say it better
            "prompt_cache": cached and cached[1] == "enabled",
            "system_config": sha256(SYSTEM_CONFIG) if SYSTEM_CONFIG.is_file() else None,
        }
        return Effective.model_validate(facts)


def _cache_bytes(footprint: Footprint) -> int:
    """A cache too small for both speakers makes the server process every prompt again."""
    spare = psutil.virtual_memory().available // 2
    return max(DEFAULT_CACHE_BYTES, min(footprint.prompt_cache, spare))


async def _pinned_build(gpus: Sequence[GpuInfo]) -> str:
    path = named("pins", "llama.cpp.toml")["llama.cpp"]
    specs = getattr(validate(Builds, read_toml(path), path), gpus[0].vendor if gpus else "cpu")
    for spec in specs:
        with suppress(NoSuchPackage):
            return str(await conda_environment(spec) / "bin/llama-server")
    raise RigError(f"conda-forge has no {specs[-1]} for this machine. Set RIG_LLAMA_SERVER to your own llama-server.")


async def _gpu_devices(program: str, env: dict[str, str]) -> list[str] | None:
    status, output = await processes.run([program, "--list-devices"], processes.inherited(*DRIVER_PREFIXES) | env)
    return None if status else re.findall(rf"^\s+((?:{GPU_BACKENDS})\d*: .*?)(?: \(\d+ MiB.*)?$", output, re.MULTILINE)
