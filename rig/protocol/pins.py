"""Proof of what ran: a lock for each role, the benchmark, and the series that they add up to."""

from rig.protocol.chat import ROLES, Role
from rig.protocol.record import Json, Record, digest


class Effective(Record):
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


class Lock(Record):
    format: int = 1
    profile: str
    weights: tuple[str, ...] | None  # the SHA-256 of each file
    settings: Json
    effective: Effective

    def identity(self) -> Json:
        return self.model_dump(mode="json", exclude={"format", "profile"})

    def unverified(self) -> list[str]:
        facts = {
            "weights": self.weights,
            **self.effective.model_dump(exclude={"model", "layers", "template_has_tools", "system_config"}),
        }
        return [name for name, value in facts.items() if value is None]


class Benchmark(Record):
    suite: str
    domain: str
    source: str  # a pin's name or a path: a label, where the hashes are the identity
    engine: str
    engine_hash: str
    data_hash: str
    retrieval: str | None = None
    caveats: tuple[str, ...] = ()
    writes: tuple[str, ...] | None = None  # the tools that change something

    def identity(self) -> Json:
        return self.model_dump(mode="json", exclude={"source", "engine", "caveats", "writes"})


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
