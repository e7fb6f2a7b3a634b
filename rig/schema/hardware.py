"""The machine, and what its sensors read. None is unknown, never zero."""

from dataclasses import dataclass
from typing import Literal

from rig.schema.record import Json, Record

SAMPLE_SECONDS = 2


class GpuInfo(Record):
    vendor: Literal["nvidia", "amd"]
    index: int  # the number that a profile's `devices` uses
    id: str  # stable on this box, and fit for a file name
    name: str
    sampler: str
    memory_bytes: int | None = None
    gtt_bytes: int | None = None
    unified: bool = False  # the model lives in system memory, as on Strix Halo or DGX Spark
    driver: str | None = None
    runtime: str | None = None  # like "CUDA 12.9" or "ROCm 7.1.0"
    power_cap_w: float | None = None
    compute_capability: float | None = None  # of an NVIDIA card, like 8.9

    @property
    def address(self) -> str:
        """On the PCI bus, like 0000:03:00.0."""
        return self.id.partition("-")[2].replace("-", ":")

    @property
    def label(self) -> str:
        return f"GPU {self.index} ({self.name})"


class Machine(Record):
    system: str
    cpu: str
    cores: int | None
    memory_bytes: int
    gpus: tuple[GpuInfo, ...] = ()  # those that the servers use
    remote: str | None = None  # the host of an attached server that runs elsewhere

    def kind(self) -> Json:
        """What two runs must share for their timings to compare."""
        if self.remote:
            return {"remote": self.remote}
        gpus = [
            gpu.model_dump(include={"name", "memory_bytes", "driver", "runtime", "power_cap_w"}) for gpu in self.gpus
        ]
        return {"cpu": self.cpu, "cores": self.cores, "gpus": gpus}

    def includes(self, other: "Machine") -> bool:
        """Whether the other is this box, or this box with some of its cards."""
        ours, theirs = self.kind(), other.kind()
        return ours | {"gpus": None} == theirs | {"gpus": None} and all(
            gpu in ours["gpus"] for gpu in theirs.get("gpus", ())
        )


@dataclass(frozen=True, slots=True)
class GpuReading:
    id: str
    power_w: float | None = None
    energy_j: float | None = None  # a counter with an arbitrary zero
    memory_bytes: int | None = None
    gtt_bytes: int | None = None
    utilisation_percent: float | None = None
    temperature_c: float | None = None
    clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    throttled: bool | None = None  # slowed by heat or a power brake; running at the set power cap is normal
    other_processes: int | None = None


@dataclass(frozen=True, slots=True)
class Sample:
    at: float
    cpu_percent: float | None = None
    memory_bytes: int | None = None
    server_cpu_cores: float | None = None
    server_rss_bytes: int | None = None
    shared: bool | None = None  # other programs were using the GPUs or much of the CPU
    gpus: tuple[GpuReading, ...] = ()
    node: str | None = None

    @property
    def throttled(self) -> bool | None:
        known = [gpu.throttled for gpu in self.gpus if gpu.throttled is not None]
        return any(known) if known else None


class Speeds(Record):
    prefill_tps: float | None = None
    decode_tps: float | None = None
