"""The interface of a GPU sampler."""

from typing import Protocol

from rig.schema.hardware import GpuInfo, GpuReading


class Gpu(Protocol):
    info: GpuInfo
    ordinal: int | None  # its number to CUDA or ROCm; None if ROCm passes over it
    uuids: tuple[str, ...]  # its other names in a *_VISIBLE_DEVICES variable, with those of its MIG instances

    def read(self) -> GpuReading:
        """The sensors now. What cannot be read is None; this never raises."""

    def processes(self) -> set[int] | None:
        """The processes that compute on this card, or None if that cannot be told. May be slow."""
