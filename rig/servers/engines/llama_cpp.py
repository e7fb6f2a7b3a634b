"""llama.cpp's llama-server."""

import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from rig.hardware.devices import CONTAINER_PREFIXES, DRIVER_PREFIXES
from rig.hardware.gpu import Gpu
from rig.schema.bench import Change
from rig.schema.chat import ROLES
from rig.schema.errors import RigError
from rig.schema.hardware import GpuInfo
from rig.schema.pins import ServerInfo
from rig.schema.record import Json
from rig.servers.api import Api
from rig.servers.engines import llama_cpp_flags
from rig.servers.engines.ggml import GgmlEngine
from rig.servers.engines.llama_cpp_builds import pinned_build
from rig.servers.engines.llama_cpp_devices import choose_devices, list_devices
from rig.servers.engines.llama_cpp_forcing import LlamaCppForcer
from rig.servers.flags import Flag
from rig.servers.footprint import Footprint
from rig.servers.help import ask
from rig.servers.weights import NoSuchQuant, Weights, keys_for_tag
from rig.system import processes
from rig.system.environments import config_home
from rig.system.files import sha256

DEFAULT_CACHE_BYTES = 8 * 2**30
_FIRST_BUILD = 1000
_KEEP_ON_CPU = {"-cmoe", "--cpu-moe", "-ncmoe", "--n-cpu-moe", "-ncffn", "--n-cpu-ffn", "-ot", "--override-tensor"}
SYSTEM_CONFIG = Path("/etc/llama.cpp/config.ini")


class LlamaCpp(GgmlEngine):
    name = "llama.cpp"
    variable = "RIG_LLAMA_SERVER"
    honours = (*GgmlEngine.shared_keys, "slots", "tensor_parallel", "speculation", "template", "reasoning_parser")
    own_prefixes = ("LLAMA_ARG_", "GGML_")
    renderer, template_path, may_deny_tools = ("/apply-template", "prompt"), "/props", True
    forcer = LlamaCppForcer
    _devices: list[str] | None = None  # as llama.cpp names them
    meaning = staticmethod(llama_cpp_flags.meaning)

    @classmethod
    def complete(cls, keys: Json, flags: Sequence[Flag], note: Callable[[str], None]) -> None:
        names, slots = {flag.name for flag in flags}, keys.get("slots", "1")
        if names & {"-kvu", "--kv-unified"}:
            keys.pop("slots", None)  # one conversation could use the whole pool
        elif all(str(each).isdigit() and int(str(each)) for each in (keys.get("context"), slots)):
            keys["context"] = int(keys["context"]) // int(slots)
        if str(keys.get("context")).isdigit():
            keys["context"] = -(-int(keys["context"]) // 256) * 256  # as the server rounds it
        if keys.keys() & {"kv_type.k", "kv_type.v"}:
            keys["kv_type"] = f"{keys.pop('kv_type.k', 'f16')}/{keys.pop('kv_type.v', 'f16')}"
        if "devices" in keys and names & {"-dev", "--device"}:
            note("`devices` counts cards as `rig doctor` does, which may not be as llama.cpp does. Check it there.")
        if "--spec-default" in names:
            types = [flag.value for flag in flags if flag.name == "--spec-type" and flag.value != "none"]
            keys["speculation"] = ",".join(dict.fromkeys([*types, llama_cpp_flags.DEFAULT_SPECULATION]))
        if "file" in keys:
            keys.pop("quant", None)
        elif "model" in keys:
            tag = keys.pop("quant", None)
            try:
                keys |= keys_for_tag(keys["model"], tag)
            except NoSuchQuant:
                raise
            except RigError as error:
                keys["quant"] = tag or "Q4_K_M"  # the server's first choice
                note(f"rig could not check that the repository has the quant {keys['quant']}. {error}")

    def _agrees(self, flag: Flag, key: str, value: object) -> bool:
        profile = self.profile
        match key:
            case "context":  # the flag is of all slots together
                return value == str((profile.context or 0) * profile.slots)
            case "kv_type.k" | "kv_type.v":
                return value == profile.kv_types[key == "kv_type.v"]
            case "tensor_parallel" if value == "all":
                return profile.tensor_parallel > 1
            case "speculation" if flag.name == "--spec-default":
                return value in (profile.speculation or "").split(",")
            case "agent.max_tokens":  # the flag caps every role
                return all(value == str(profile.sampling(role).max_tokens) for role in ROLES)
        return super()._agrees(flag, key, value)

    def _env_for_asking(self) -> Mapping[str, str]:
        """One that this build has removed would keep it from printing its help."""
        return {name: value for name, value in self.profile.env.items() if not name.startswith("LLAMA_ARG_")}

    def thinking_blocker(self) -> str | None:
        budgets = [flag.value for flag in self.flags if flag.name == "--reasoning-budget"]
        return "--reasoning-budget 0" if budgets[-1:] == ["0"] else None

    async def find_program(self, gpus: Sequence[GpuInfo], timeout: float) -> None:
        program = self._users_program(self.profile.binary) or await pinned_build(gpus)
        await self._read_help([[program]], "--help", timeout)
        self.version = _build(program, await ask([program, "--version"], self._env_for_asking(), timeout))

    async def install(self, gpus: Sequence[Gpu], timeout: float) -> None:
        await super().install(gpus, timeout)
        profile, program = self.profile, self.program[0]
        if not profile.wants_gpu:
            self._devices = ["none"]
        elif "--rpc" not in {flag.name for flag in self.args}:  # --device would leave the other boxes out
            if (listed := await list_devices(program, self.env)) == []:
                raise RigError(
                    f"Profile '{profile.name}' runs on a GPU, but {program} sees none. Set {self.variable} to a"
                    " llama-server built for this box's card, or set gpu_layers = 0 to run on the CPU."
                )
            self._devices = await choose_devices(program, self.env, listed or [], self.gpus, bool(profile.devices))
            if (cards := self._devices or listed) and profile.tensor_parallel not in (1, len(cards)):
                self.refuse("llama.cpp splits tensors over all its cards. List that many in `devices`")

    @classmethod
    def _users_program(cls, binary: str | None) -> str | None:
        return cls.own_program(binary) or shutil.which("llama-server")

    @classmethod
    async def survey(cls) -> str:
        program = cls._users_program(None)
        if program is None:
            return f"none of your own, so rig uses its pinned conda-forge build. {cls.variable} names another."
        build = _build(program, await ask([program, "--version"], {}))
        listed = await list_devices(program, processes.inherited(*DRIVER_PREFIXES, *CONTAINER_PREFIXES))
        devices = ", ".join(map(str, listed or ())) or "no GPU"
        return f"{program}, {build or 'of unknown version'}; it sees {devices}"

    def command(self, weights: Weights, port: int) -> list[str]:
        profile = self.profile
        assert profile.context
        no_mmap: Json = {"--load-mode": "none"} if "--load-mode" in self.help else {"--no-mmap": True}
        needed = {
            "--model": weights.path,
            "--host": "127.0.0.1",
            "--port": port,
            "--ctx-size": profile.context * profile.slots,
            "--parallel": profile.slots,
            "--cache-type-k": self._listed("--cache-type-k", profile.kv_types[0]),
            "--cache-type-v": self._listed("--cache-type-v", profile.kv_types[1]),
            "--flash-attn": "on" if profile.flash_attention else "off",
            "--n-gpu-layers": 999 if profile.gpu_layers == "all" else profile.gpu_layers,
            "--device": self._devices and ",".join(self._devices),
            "--split-mode": self._listed("--split-mode", "tensor" if profile.tensor_parallel > 1 else None),
            "--spec-type": self._listed("--spec-type", profile.speculation),
            "--chat-template-file": profile.template,
            "--reasoning-format": profile.reasoning_parser,
            "--no-cache-prompt": not profile.prompt_cache,
            **({} if profile.mmap else no_mmap),
        }
        optional = {
            "--fit": "off",  # or it shrinks whatever does not fit
            "--cache-ram": _cache_bytes(Footprint.of(profile, weights)) >> 20 if profile.prompt_cache else 0,
            "--verbosity": 4,  # the KV type and the offload are told nowhere else
            "--jinja": True,
            "--no-context-shift": True,
        }
        return [*self.program, *self._words(needed, optional), *profile.args]

    def changes(self, weights: Weights) -> Iterator[Change]:
        profile, shape = self.profile, weights.shape
        has_head = shape.get(f"{shape.get('general.architecture')}.nextn_predict_layers")
        for kind in (*(["draft-mtp"] if has_head else []), "ngram-mod", "ngram-simple", "none"):
            if kind in (self.help.choices("--spec-type") or ()) and kind != (profile.speculation or "none"):
                # Some builds draft 16 tokens, far more than an MTP head predicts well.
                is_short = kind == "draft-mtp" and "--spec-draft-n-max" in self.help
                args, label = ("--spec-draft-n-max", "3") if is_short else (), kind.replace("none", "no-speculation")
                yield Change(kind="speculation", label=label, keys={"speculation": kind}, args=args)
        yield from self._more_slots()
        yield from super().changes(weights)
        yield from self._other_values(
            ("-ub", "--ubatch-size"), (2048, 1024, 512) if profile.wants_gpu else (128, 512), 512
        )
        if profile.gpu_layers != "all" or _KEEP_ON_CPU & {flag.name for flag in self.flags}:
            allowed, cores = len(psutil.Process().cpu_affinity() or [0]), psutil.cpu_count(logical=False)
            most = min(allowed, cores or allowed)
            yield from self._other_values(("-t", "--threads"), (most, allowed, max(1, most // 2)), cores)

    def environment(self) -> dict[str, str]:
        return {"XDG_CONFIG_HOME": str(config_home())}  # newer builds read llama.cpp/config.ini there

    async def loaded_path(self, api: Api) -> str | None:
        return (await api.json("/props") or {}).get("model_path")

    async def inspect(self, api: Api, log: str) -> ServerInfo:
        revealed = await api.reveal(None)
        cached = re.search(r"prompt cache is (enabled|disabled)", log)
        facts = {
            **self._load_facts(log),
            **revealed.model_dump(exclude_none=True),  # a context that the log shows whole can be capped here
            "build": self.version,
            "model": None,  # the weights' hashes say it better
            "prompt_cache": cached and cached[1] == "enabled",
            "system_config": sha256(SYSTEM_CONFIG) if SYSTEM_CONFIG.is_file() else None,
        }
        return ServerInfo.model_validate(facts)


def _build(program: str, answer: str) -> str | None:
    """Like b9222. A build from a shallow clone, as conda-forge's are, miscounts its own number."""
    found = re.search(r"version: (?:\S+ \(build (\d+), commit |(\d+) \()(\w+)", answer)
    packages = Path(program).resolve().parent.parent.glob("conda-meta/llama.cpp-*.json")
    numbers = [int(found[1] or found[2])] if found else []
    numbers += [int(match[1]) for each in packages if (match := re.match(r"llama.cpp-(\d+)-", each.name))]
    return next((f"b{number}" for number in numbers if number >= _FIRST_BUILD), found and f"commit {found[3]}")


def _cache_bytes(footprint: Footprint) -> int:
    """A cache too small for both speakers makes the server process every prompt again."""
    spare = psutil.virtual_memory().available // 2
    return max(DEFAULT_CACHE_BYTES, min(footprint.prompt_cache, spare))
