"""Finding this box's GPUs, and joining what several samplers know of one card."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, TypeVar

from rig.hardware.gpu import Gpu
from rig.schema.hardware import GpuInfo, GpuReading

# Modules of this package, each with `sources(root: Path) -> Iterable[Source]`. Where two know the
# same field of a card, the earlier one wins.
SAMPLERS = ("nvml", "amdgpu", "amd_smi")
ROOT = Path("/")

T = TypeVar("T")
Probes = Mapping[str, Callable[[], Any]]


@dataclass(frozen=True)
class Source:
    """One sampler's view of one card. A probe that has no answer returns None or raises."""

    vendor: Literal["nvidia", "amd"]
    address: str  # on the PCI bus, like 0000:03:00.0
    facts: Probes  # by field of GpuInfo
    sensors: Probes  # by field of GpuReading
    processes: Callable[[], set[int] | None]
    fallback_name: str = "unknown GPU"
    ordinal: int | None = None  # see Gpu
    uuids: tuple[str, ...] = ()


def first_known(*probes: Callable[[], T | None]) -> T | None:
    for probe in probes:
        # Vendor libraries raise anything from KeyError to their own types, and no sensor is worth a run.
        with suppress(Exception):
            if (value := probe()) is not None:
                return value
    return None


class Card:
    """A GPU that takes each field from the first of its sources that knows it."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._sources = list(sources.values())
        first = self._sources[0]
        self.ordinal, self.uuids = first.ordinal, first.uuids
        facts = {"name": first.fallback_name} | _known_fields([source.facts for source in self._sources])
        self.info = GpuInfo(
            vendor=first.vendor,
            index=0,  # until find_gpus has seen all cards
            id=f"{first.vendor}-{first.address.replace(':', '-')}",
            sampler="+".join(sources),
            **facts,
        )

    def read(self) -> GpuReading:
        return GpuReading(self.info.id, **_known_fields([source.sensors for source in self._sources]))

    def processes(self) -> set[int] | None:
        return first_known(*(source.processes for source in self._sources))


def find_gpus() -> list[Gpu]:
    cards: dict[tuple[str, str], dict[str, Source]] = {}
    for sampler in SAMPLERS:
        for source in _sources_of(sampler):
            cards.setdefault((source.vendor, source.address), {})[sampler] = source

    gpus = _in_order([Card(sources) for sources in cards.values()])
    for index, gpu in enumerate(gpus):
        gpu.info = gpu.info.model_copy(update={"index": index})
    return gpus


def _sources_of(sampler: str) -> list[Source]:
    return first_known(lambda: list(import_module(f"rig.hardware.{sampler}").sources(ROOT))) or []


def _in_order(gpus: Sequence[Gpu]) -> list[Gpu]:
    """Vendor by vendor, in PCI order. What is seldom meant comes last, so that it shifts no other card's number."""

    def rank(gpu: Gpu) -> tuple[object, ...]:
        siblings = [each for each in gpus if each.info.vendor == gpu.info.vendor]
        best_of_vendor = min((each.info.unified, each.ordinal is None) for each in siblings)
        return best_of_vendor, gpu.info.vendor, gpu.ordinal is None, gpu.info.id

    return sorted(gpus, key=rank)


def _known_fields(tables: Sequence[Probes]) -> dict[str, Any]:
    fields = {field for table in tables for field in table}
    values = {field: first_known(*(table[field] for table in tables if field in table)) for field in fields}
    return {field: value for field, value in values.items() if value is not None}
