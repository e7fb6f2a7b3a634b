"""What the hardware spent on an episode or a run, from the telemetry."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from rig.schema.episode import Episode
from rig.schema.hardware import SAMPLE_SECONDS, GpuReading, Sample

MAX_GAP_SECONDS = 15 * SAMPLE_SECONDS  # across more than this, rig was not running
MIN_COVERAGE = 0.9  # of a span, below which its energy is unknown
MARKED_SHARE = 0.1  # of its samples, from which an episode counts as shared or throttled


@dataclass(frozen=True)
class Usage:
    energy_wh: float | None = None
    joules_per_token: float | None = None
    mean_power_w: float | None = None
    peak_power_w: float | None = None
    peak_temperature_c: float | None = None
    peak_gpu_memory_bytes: float | None = None
    peak_server_rss_bytes: float | None = None
    peak_host_memory_bytes: float | None = None
    mean_cpu_percent: float | None = None
    shared: bool | None = None
    throttled: bool | None = None


class Telemetry:
    def __init__(self, samples: Iterable[Sample]) -> None:
        self._samples: dict[str | None, list[Sample]] = defaultdict(list)
        for sample in samples:
            self._samples[sample.node].append(sample)
        self._times = {node: [sample.at for sample in each] for node, each in self._samples.items()}

    def usage(self, episodes: Sequence[Episode]) -> Usage:
        """Over the time in which any of these episodes was being played."""
        counts = [episode.total.completion.total for episode in episodes if episode.role_totals]
        spans = [(span.node, span.start, span.end) for episode in episodes for span in episode.spans]
        return self.during(spans, None if None in counts else sum(filter(None, counts)))

    def during(self, spans: Iterable[tuple[str | None, float, float]], tokens: int | None = None) -> Usage:
        """Each span is a node, a start and an end."""
        seen: list[Sample] = []
        joules = covered = seconds = 0.0
        for node, start, end in _merged(spans):
            times = self._times.get(node, [])
            around = self._samples[node][max(bisect_right(times, start) - 1, 0) : bisect_left(times, end) + 1]
            seen += [sample for sample in around if start - 2 * SAMPLE_SECONDS <= sample.at <= end + 2 * SAMPLE_SECONDS]
            seconds += end - start
            for before, after in pairwise(around):
                if (watts := _mean_watts(before, after)) is not None:
                    overlap = max(0, min(end, after.at) - max(start, before.at))
                    joules, covered = joules + watts * overlap, covered + overlap
        power = joules / covered if covered and covered >= MIN_COVERAGE * seconds else None
        energy = None if power is None else power * seconds
        cpu = [sample.cpu_percent for sample in seen if sample.cpu_percent is not None]
        return Usage(
            energy_wh=None if energy is None else energy / 3600,
            joules_per_token=energy / tokens if energy is not None and tokens else None,
            mean_power_w=power,
            peak_power_w=peak(total_power(sample) for sample in seen),
            peak_temperature_c=peak(gpu.temperature_c for sample in seen for gpu in sample.gpus),
            peak_gpu_memory_bytes=peak(gpu_memory(sample) for sample in seen),
            peak_server_rss_bytes=peak(sample.server_rss_bytes for sample in seen),
            peak_host_memory_bytes=peak(sample.memory_bytes for sample in seen),
            mean_cpu_percent=sum(cpu) / len(cpu) if cpu else None,
            shared=_marked(sample.shared for sample in seen),
            throttled=_marked(sample.throttled for sample in seen),
        )


def total_power(sample: Sample) -> float | None:
    return total([gpu.power_w for gpu in sample.gpus])


def gpu_memory(sample: Sample) -> float | None:
    return total([None if gpu.memory_bytes is None else gpu.memory_bytes + (gpu.gtt_bytes or 0) for gpu in sample.gpus])


def _merged(spans: Iterable[tuple[str | None, float, float]]) -> list[tuple[str | None, float, float]]:
    """Episodes played at once must not count the same second twice."""
    merged: list[tuple[str | None, float, float]] = []
    for node, start, end in sorted(spans, key=lambda span: (span[0] or "", span[1])):
        if merged and merged[-1][0] == node and start <= merged[-1][2]:
            merged[-1] = (node, merged[-1][1], max(end, merged[-1][2]))
        else:
            merged.append((node, start, end))
    return merged


def _mean_watts(before: Sample, after: Sample) -> float | None:
    seconds = after.at - before.at
    if not 0 < seconds <= MAX_GAP_SECONDS or len(before.gpus) != len(after.gpus):
        return None

    def watts(first: GpuReading, second: GpuReading) -> float | None:
        # A counter that stands still or runs back has wrapped, been reset, or does not work.
        if first.energy_j is not None and second.energy_j is not None and second.energy_j > first.energy_j:
            return (second.energy_j - first.energy_j) / seconds
        return None if first.power_w is None or second.power_w is None else (first.power_w + second.power_w) / 2

    return total([watts(*pair) for pair in zip(before.gpus, after.gpus, strict=True)])


def total(values: Sequence[float | None]) -> float | None:
    return None if not values or None in values else sum(filter(None, values))


def peak(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def _marked(flags: Iterable[bool | None]) -> bool | None:
    known = [flag for flag in flags if flag is not None]
    return sum(known) >= MARKED_SHARE * len(known) if known else None
