"""tau2 behind the suite interface."""

import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from rig.schema.chat import Message, Reply, Request
from rig.schema.episode import EpisodeOver, Grade, Outcome, Task
from rig.schema.errors import BadInput
from rig.schema.pins import Benchmark
from rig.schema.profile import RunOptions
from rig.schema.record import Json, digest
from rig.suites.base import Ask, Note
from rig.suites.tau2.grading import checked_verdict, listing, read_grade, read_task
from rig.suites.tau2.process import Worker
from rig.suites.tau2.sources import resolve
from rig.suites.tau2.tools import known_tool_types, writes_among
from rig.system.files import write_text
from rig.system.places import cache

_STEP_LIMITS = {"max_steps": "it used all {} steps", "too_many_errors": "it made too many tool errors"}


@asynccontextmanager
async def open_tau2(
    options: RunOptions, log: Path, timeout: float, lenient: bool = False
) -> AsyncIterator["Tau2Suite"]:
    assert options.domain
    source = await resolve(options.tau2, options.domain)
    worker = Worker(source, options, log, timeout)
    try:
        summary = await worker.start()
        if options.retrieval and not summary["retrieval"]:
            raise BadInput(
                f"Only banking_knowledge has retrieval variants. Leave out --retrieval for {options.domain}."
            )
        split = None if options.split == "base" else options.split
        found = {"retrieval": summary["retrieval"], "writes": writes_among(summary["tool_types"]), "split": split}
        benchmark = source.benchmark.model_copy(update=found)
        # v1.0.1's reference solutions call a tool that the built-in engine lacks.
        tool_types = known_tool_types(options.domain) | summary["tool_types"]
        yield Tau2Suite(benchmark, [read_task(**task) for task in summary["tasks"]], tool_types, worker, lenient)
    finally:
        await worker.stop()


class Tau2Suite:
    default_trials = 1

    def __init__(
        self, benchmark: Benchmark, tasks: list[Task], tool_types: dict[str, str], worker: Worker, lenient: bool
    ) -> None:
        self.benchmark, self._tool_types, self._worker, self._lenient = benchmark, tool_types, worker, lenient
        self._tasks = {task.id: task for task in tasks}
        self.catalogue: Sequence[Task] = [listing(task) for task in tasks]

    async def describe(self, task_ids: Sequence[str]) -> list[Task]:
        memo = cache("do-nothing") / f"{digest(self.benchmark.identity())}.json"
        passes: dict[str, bool] = json.loads(memo.read_bytes()) if memo.exists() else {}
        if missing := [task_id for task_id in task_ids if task_id not in passes]:
            for task_id in missing:
                try:
                    reward = await self._worker.run({"job": "describe", "task_id": task_id})
                except EpisodeOver:
                    continue  # it stays unknown, and playing the task will show the fault
                passes[task_id] = Grade(reward=reward["reward"]).outcome is Outcome.PASSED
            write_text(memo, json.dumps(passes))
        return [self._tasks[each].model_copy(update={"passes_idle": passes.get(each)}) for each in task_ids]

    def drawn(self, task_id: str, seed: int) -> Json:
        return {}

    async def play(self, task_id: str, seed: int, max_steps: int, ask: Ask, note: Note) -> None:
        ending = await self._worker.run({"job": "play", "task_id": task_id, "max_steps": max_steps}, ask, note)
        if ending in _STEP_LIMITS:
            raise EpisodeOver(Outcome.STEP_LIMIT, _STEP_LIMITS[ending].format(max_steps))
        if ending == "user_stop_at_once":
            raise EpisodeOver(Outcome.SIMULATOR_ERROR, "the simulator stopped before the agent's first reply")
        if ending not in ("user_stop", "agent_stop"):
            raise EpisodeOver(Outcome.GRADER_ERROR, f"tau2 ended the episode with '{ending}'")

    async def grade(self, task_id: str, seed: int, conversation: Sequence[Message], judge: Ask | None) -> Grade:
        async def verdict(request: Request) -> Reply:
            assert judge
            return checked_verdict(await judge(request), self._tasks[task_id].assertions)

        messages = [message.model_dump(exclude={"reasoning"}) for message in conversation]
        job = {"job": "grade", "task_id": task_id, "conversation": messages, "judged": judge is not None}
        reward = await self._worker.run(job | {"lenient": self._lenient}, verdict)
        return read_grade(reward, self._tasks[task_id], self._tool_types)

    async def export(self, task_ids: Sequence[str], judged: bool) -> Json:
        """The policy, and the tasks in tau2's own form, with the reward basis that graded them."""
        return dict(await self._worker.run({"job": "export", "task_ids": list(task_ids), "judged": judged}))
