"""One run's part of a report."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from rig.analysis.account import Exercise, where_time_went
from rig.analysis.compare import Conversations
from rig.analysis.score import ratio
from rig.analysis.traces import decisive
from rig.report import charts, text
from rig.report.conversation import step_label
from rig.report.doctor import describe_gpu
from rig.report.traces import explain
from rig.schema.chat import ROLES, Call, Role
from rig.schema.episode import Episode, as_message
from rig.schema.hardware import Machine, Sample
from rig.schema.pins import Lock
from rig.schema.record import Json
from rig.schema.run import Run
from rig.schema.units import plural


class RunSection:
    """One run's part. `exercise` and `depths` fill as `episodes` is read, so that the journal is read once."""

    def __init__(
        self, name: str, run: Run, summary: Json, samples: Sequence[Sample], conversations: Conversations
    ) -> None:
        self.name, self.run, self.summary, self.samples, self._conversations = (
            name,
            run,
            summary,
            samples,
            conversations,
        )
        self.time = where_time_went(run)
        self.exercise, self.depths = Exercise(run), charts.Depths()

    def episodes(self) -> Iterator[Json]:
        for episode in self._conversations(self.run):
            self.exercise.see(episode)
            self.depths.see(episode)
            yield self._told(episode)

    def _told(self, episode: Episode) -> Json:
        point, steps, place = decisive(self.run, episode), [], -1
        for step in episode.steps:
            is_message = as_message(step) is not None
            place += is_message
            said = step.reply if isinstance(step, Call) else step
            steps.append(
                {
                    "speaker": step.role if isinstance(step, Call) else step.speaker,
                    "label": step_label(step),
                    "content": said.content,
                    "reasoning": said.reasoning,
                    "calls": [f"{call.name}({call.arguments})" for call in said.tool_calls],
                    "fault": step.fault.detail if isinstance(step, Call) and step.fault else None,
                    "decisive": explain(asdict(point)) if point and is_message and place == point.message else None,
                }
            )
        checks = (
            [f"{check.name}: {check.detail}" for check in episode.grade.checks if not check.passed]
            if episode.grade
            else []
        )
        return {
            "run": self.name,
            "task": episode.task,
            "trial": episode.trial,
            "outcome": episode.outcome.value,
            "cost": f"{plural(episode.turns, 'turn')}, {text.duration(episode.seconds)}",
            "problems": [episode.detail, *checks] if episode.detail else checks,
            "steps": steps,
        }

    def tiles(self) -> list[tuple[str, str]]:
        """The costs that lead the page: those that were measured."""
        summary, agent, hardware = self.summary, self.summary["agent"], self.summary["hardware"]
        tiles = {
            "in episodes": text.duration(summary["seconds"]),
            "per correct task": text.duration(ratio(summary["seconds"], summary["passed"])),
            "tok/s decoding": text.figure(agent["decode_tps"]),
            "tokens generated": text.count(agent["completion_tokens"]),
            "of them reasoning": text.count(agent["reasoning_tokens"]),
            "Wh on the GPU": text.figure(hardware["energy_wh"]),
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
