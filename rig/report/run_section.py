"""One run's part of a report."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rig.analysis.account import Exercise, where_time_went
from rig.analysis.score import ratio
from rig.report import text
from rig.report.depths import Depths
from rig.report.doctor import describe_gpu
from rig.schema.chat import ROLES, Role
from rig.schema.episode import Episode
from rig.schema.hardware import Machine, Sample
from rig.schema.pins import Lock
from rig.schema.record import Json
from rig.schema.run import Run


class RunSection:
    """`exercise` and `depths` fill as the conversations are seen, so that the journal is read once."""

    def __init__(self, profile: str, run: Run, summary: Json, samples: Sequence[Sample]) -> None:
        self.profile, self.benchmark = profile, run.pins.benchmark.domain
        self.run, self.summary, self.samples = run, summary, samples
        self.time = where_time_went(run)
        self.exercise, self.depths = Exercise(run), Depths()

    def see(self, episode: Episode) -> None:
        self.exercise.see(episode)
        self.depths.see(episode)

    def key(self, episode: Episode) -> str:
        """An episode's name in the page's address. It stays the same when the page is written again."""
        return f"{self.profile}/{self.benchmark}/{episode.task}/{episode.trial}"

    def tiles(self) -> list[tuple[str, str]]:
        """The costs that lead the page: those that were measured."""
        summary, agent, hardware = self.summary, self.summary["agent"], self.summary["hardware"]
        tiles = {
            "in episodes": text.duration(summary["seconds"]),
            "for each pass": text.duration(ratio(summary["seconds"], summary["passed"])),
            "tokens written a second": text.figure(agent["decode_tps"]),
            "tokens written": text.count(agent["completion_tokens"]),
            "of them reasoning": text.count(agent["reasoning_tokens"]),
            "watt-hours on the GPU": text.figure(hardware["energy_wh"]),
            "peak memory": text.size(hardware["peak_gpu_memory_bytes"] or hardware["peak_server_rss_bytes"]),
        }
        return [(label, value) for label, value in tiles.items() if value != text.UNKNOWN]

    def pins(self) -> Iterator[tuple[str, str]]:
        pins, machine = self.run.pins, self.run.manifest.machine
        yield "series", pins.series
        for role, lock in pins.locks().items():
            if role != "agent" and lock.profile == pins.agent.profile:
                yield role, f"the agent's model, with {_listed(lock.settings.get(role) or {}) or 'its settings'}"
                continue
            yield role, describe_lock(lock, role)
        for label, each in (("benchmark", pins.benchmark), ("re-scored under", pins.grader)):
            if each:
                yield label, f"{each.domain}; {Path(each.source).name}; {each.engine}; data {each.data_hash[:12]}"
        yield "limits", _listed({"steps": pins.max_steps, "concurrency": pins.concurrency})
        if machine:
            yield "machine", describe_machine(machine)


def describe_lock(lock: Lock, role: Role) -> str:
    stated = {key: value for key, value in lock.settings.items() if key not in ROLES}
    proven = lock.effective.model_dump(include={"build", "version", "backend"})
    weights = {"weights": " ".join(each[:12] for each in lock.weights or ()) or "unverified"}
    return _listed(stated | proven | weights | (lock.settings.get(role) or {}))


def describe_machine(machine: Machine) -> str:
    cards = "; ".join(describe_gpu(gpu.model_dump()) for gpu in machine.gpus)
    return "a server on another box" if machine.remote else f"{machine.cpu}, {machine.cores} cores; {cards or 'no GPU'}"


def _listed(settings: Json) -> str:
    return ", ".join(f"{key} {value}" for key, value in settings.items() if value not in (None, [], {}))
