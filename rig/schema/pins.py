"""Proof of what ran: a lock for each role, the benchmark, and the series that they add up to."""

from rig.schema.chat import ROLES, Role
from rig.schema.record import Json, Record, digest

# What the first release hashed. Changing either list would change the series of every stored run.
_FIRST_FACTS = (
    "engine", "version", "backend", "model", "context", "slots", "kv_type", "flash_attention", "gpu_layers", "layers",
    "template", "template_has_tools", "prompt_cache", "default_sampling", "system_config",
)  # fmt: skip
_FIRST_BENCHMARK = ("suite", "domain", "engine_hash", "data_hash", "retrieval")


class ServerInfo(Record):
    """What a running server says of itself. None is unverified."""

    engine: str | None = None
    version: str | None = None
    backend: str | None = None
    model: str | None = None
    context: int | None = None
    slots: int | None = None
    kv_type: str | None = None
    flash_attention: bool | None = None
    gpu_layers: int | None = None
    layers: int | None = None
    template: str | None = None  # its SHA-256
    template_has_tools: bool | None = None
    prompt_cache: bool | None = None
    default_sampling: Json | None = None
    system_config: str | None = None  # the SHA-256 of a settings file that rig cannot keep from the server
    build: str | None = None  # the version as people know it, like b9222; only a label
    swaps: bool | None = None  # it is reached through a router that loads models on demand; only a label
    driver: str | None = None  # under Vulkan, where one card has several to choose from
    files: tuple[str, ...] | None = None  # the SHA-256 of each file that `args` and `env` name, and of a wrapper script

    def identity(self) -> Json:
        return self.pinned(_FIRST_FACTS, labels=["build", "swaps"])


class Lock(Record):
    format: int = 1
    profile: str
    weights: tuple[str, ...] | None  # the SHA-256 of each file
    settings: Json
    effective: ServerInfo

    def identity(self) -> Json:
        weights = None if self.weights is None else list(self.weights)
        return {"weights": weights, "settings": self.settings, "effective": self.effective.identity()}

    def as_known_to(self, earlier: "Lock") -> "Lock":
        """This lock without the facts that the rig which wrote an earlier one did not record."""
        unrecorded = ServerInfo.model_fields.keys() - {*_FIRST_FACTS, *earlier.effective.model_fields_set}
        if (
            self.effective.swaps and "swaps" in unrecorded
        ):  # that rig asked the router, and learned nothing of the model
            return self.model_copy(update={"effective": earlier.effective})
        return self.model_copy(update={"effective": self.effective.model_copy(update=dict.fromkeys(unrecorded))})

    def unverified(self) -> list[str]:
        optional = ("model", "layers", "template_has_tools", "system_config")
        facts = {"weights": self.weights, **self.effective.identity()}
        return [name for name, value in facts.items() if value is None and name not in optional]


class Benchmark(Record):
    suite: str
    domain: str
    source: str  # a pin's name or a path: a label, where the hashes are the identity
    engine: str
    engine_hash: str
    data_hash: str
    retrieval: str | None = None
    split: str | None = None  # unless it is tau2's `base`
    pad_tools: int | None = None
    caveats: tuple[str, ...] = ()
    writes: tuple[str, ...] | None = None  # the tools that change something

    def identity(self) -> Json:
        return self.pinned(_FIRST_BENCHMARK, labels=("source", "engine", "caveats", "writes"))


class Pins(Record):
    agent: Lock
    user: Lock | None
    judge: Lock | None
    benchmark: Benchmark
    max_steps: int
    loop_guard: int | None
    concurrency: int = 1
    grader: Benchmark | None = None  # if it was re-scored
    origin: str | None = None  # if it was imported: a digest of what the results say of their benchmark

    @property
    def graded_by(self) -> Benchmark:
        return self.grader or self.benchmark

    def locks(self) -> dict[Role, Lock]:
        return {role: lock for role in ROLES if (lock := getattr(self, role))}

    def as_known_to(self, earlier: "Pins") -> "Pins":
        before = earlier.locks()
        return self.model_copy(
            update={role: lock.as_known_to(before[role]) for role, lock in self.locks().items() if role in before}
        )

    def identity(self) -> Json:
        return {
            **self.model_dump(include={"max_steps", "loop_guard", "concurrency", "origin"}),
            **{role: lock.identity() for role, lock in self.locks().items()},
            "benchmark": self.benchmark.identity(),
            **({} if self.graded_by.identity() == self.benchmark.identity() else {"grader": self.graded_by.identity()}),
        }

    @property
    def series(self) -> str:
        return digest(self.identity())[:8]
