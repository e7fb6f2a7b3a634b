"""Trace-graded tasks behind the suite interface."""

from collections.abc import Sequence

from rig.schema.chat import Message
from rig.schema.episode import Grade, Task
from rig.schema.pins import Benchmark
from rig.schema.record import digest
from rig.suites.base import Ask, Note
from rig.suites.trace import grading, playing
from rig.suites.trace.examples import play_turns
from rig.suites.trace.loading import TaskSet
from rig.suites.trace.task import TraceTask, agent_message

_IDLE_REPLY = "Okay."


class TraceSuite:
    def __init__(self, loaded: TaskSet) -> None:
        self._tasks, self.default_trials = loaded.tasks, loaded.trials
        # By id, so that a seed picks the same tasks however they are spread over files.
        self.catalogue: Sequence[Task] = [_listing(loaded.tasks[task_id]) for task_id in sorted(loaded.tasks)]
        engine = f"rig trace grader {grading.VERSION}"
        self.benchmark = Benchmark(
            suite="trace",
            domain=loaded.name,
            source=loaded.source,
            engine=engine,
            engine_hash=digest(engine),
            data_hash=digest(sorted(task.fingerprint() for task in loaded.tasks.values())),
        )

    async def describe(self, task_ids: Sequence[str]) -> list[Task]:
        tasks = [self._tasks[task_id] for task_id in task_ids]
        return [_listing(task, (await play_turns(task, [_IDLE_REPLY])).passed) for task in tasks]

    async def play(self, task_id: str, max_steps: int, ask: Ask, note: Note) -> None:
        await playing.play(self._tasks[task_id], max_steps, ask, note)

    async def grade(self, task_id: str, conversation: Sequence[Message], judge: Ask | None) -> Grade:
        return grading.grade(self._tasks[task_id], conversation)


def _listing(task: TraceTask, passes_idle: bool | None = None) -> Task:
    calls = (sum(len(agent_message(turn, 0).tool_calls) for turn in turns) for turns in task.must_pass.values())
    return Task(id=task.id, passes_idle=passes_idle, actions=min(calls, default=None), groups=task.groups)
