"""The interface of a GPU sampler."""

from typing import Protocol

from rig.protocol.hardware import GpuInfo, GpuReading


class Gpu(Protocol):
    info: GpuInfo

    def read(self) -> GpuReading:
        """The sensors now. What cannot be read is None; this never raises."""

    def processes(self) -> set[int] | None:
        """The processes that compute on this card, or None if that cannot be told. May be slow."""
