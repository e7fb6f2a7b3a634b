"""Trace-graded tasks behind the suite interface."""

from collections.abc import Sequence
from functools import lru_cache

from rig.schema.chat import Message
from rig.schema.episode import IDLE_SCRIPT, EpisodeOver, Grade, Task
from rig.schema.pins import Benchmark
from rig.schema.record import Json, digest
from rig.suites.base import Ask, Note
from rig.suites.trace import grading, playing
from rig.suites.trace.examples import play_scripted, play_turns
from rig.suites.trace.loading import TaskSet
from rig.suites.trace.sizes import context_needed
from rig.suites.trace.task import TraceTask, agent_message
from rig.suites.trace.template import Template

_DESCRIBED_SEEDS = range(3)  # fixed, so that a task is described alike in every run

_problem = lru_cache(maxsize=32)(Template.for_trial)  # not in the suite, which is pickled for a cluster's nodes


class TraceSuite:
    def __init__(self, loaded: TaskSet, pad_tools: int | None = None) -> None:
        self._tasks, self.default_trials = loaded.tasks, loaded.trials
        self._descriptions: dict[str, Task] = {}
        # By id, so that a seed picks the same tasks however they are spread over files.
        self.catalogue: Sequence[Task] = [_listing(loaded.tasks[task_id]) for task_id in sorted(loaded.tasks)]
        engine = f"rig trace grader {grading.VERSION}"
        self.benchmark = Benchmark(
            suite="trace",
            domain=loaded.name,
            source=loaded.source,
            pad_tools=pad_tools,
            engine=engine,
            engine_hash=digest(engine),
            data_hash=digest(sorted(task.fingerprint() for task in loaded.tasks.values())),
        )

    async def describe(self, task_ids: Sequence[str]) -> list[Task]:
        for task_id in set(task_ids) - self._descriptions.keys():
            self._descriptions[task_id] = await _described(self._tasks[task_id])
        return [self._descriptions[task_id] for task_id in task_ids]

    def drawn(self, task_id: str, seed: int) -> Json:
        try:
            return _problem(self._tasks[task_id], seed).drawn
        except EpisodeOver:
            return {}  # playing it will show the fault

    async def play(self, task_id: str, seed: int, max_steps: int, ask: Ask, note: Note) -> None:
        await playing.play(_problem(self._tasks[task_id], seed), max_steps, ask, note)

    async def grade(self, task_id: str, seed: int, conversation: Sequence[Message], judge: Ask | None) -> Grade:
        return grading.grade(_problem(self._tasks[task_id], seed), conversation)


def _listing(template: Template) -> Task:
    examples = template.sample.must_pass.values()
    calls = (sum(len(agent_message(turn, 0).tool_calls) for turn in turns) for turns in examples)
    return Task(
        id=template.id,
        actions=min(calls, default=None),
        groups=template.groups,
        twin_of=template.twin_of,
        varies=template.varies,
        prefix=template.prefix,
    )


async def _described(template: Template) -> Task:
    """Only a hard task is measured, as no other is left out for its size."""
    task = _listing(template)
    try:
        problems = [template.draw(seed) for seed in (_DESCRIBED_SEEDS if task.is_hard and task.varies else [0])]
    except EpisodeOver:
        return task  # the rest stays unknown, and playing the task will show the fault
    scripted = await play_scripted(problems[0])
    found = {
        "passes_idle": scripted[IDLE_SCRIPT],
        "scripted_passes": tuple(name for name, passed in scripted.items() if passed),
        "context_tokens": await _context_tokens(problems) if task.is_hard else None,
    }
    return task.model_copy(update=found)


async def _context_tokens(problems: Sequence[TraceTask]) -> int:
    """With no passing example, only the opening is known."""
    requests = [
        (await play_turns(task, turns)).last_request for task in problems for turns in task.must_pass.values() or [[]]
    ]
    longest = max(requests, key=lambda request: request.text_characters)
    return context_needed(longest, sum(tool.tokens for tool in problems[0].tools.values()))
