"""Testing a suite's tasks against their own examples, over many draws."""

from collections.abc import AsyncIterator, Sequence

from rig.schema.episode import EpisodeOver
from rig.schema.record import Json
from rig.suites.trace.examples import play_scripted, play_turns
from rig.suites.trace.loading import TaskSet
from rig.suites.trace.scripted import AGENTS
from rig.suites.trace.task import TraceTask

SCRIPTED_DRAWS = 10  # at most. Over many more, even a guess would pass every task once


async def check_examples(suite: TaskSet, seeds: Sequence[int] = range(3)) -> Json:
    templates = suite.tasks.values()
    traps = {template.twin_of: template.id for template in templates if template.twin_of}
    problems: dict[tuple[str, str], Json] = {}  # each with the first seed that shows it
    scripted: dict[str, dict[str, set[int]]] = {name: {} for name in AGENTS}  # the seeds on which it passes each task
    for template in templates:
        for seed in seeds if template.variables else seeds[:1]:
            try:
                task = template.draw(seed)
                trap = suite.tasks[template.twin_of].draw(seed) if template.twin_of else None
            except EpisodeOver as over:
                found = [(template.id, "variables", f"{over.detail}.")]
            else:
                found = [problem async for problem in _problems(task, trap)]
                for name, passed in (await play_scripted(task)).items() if seed in seeds[:SCRIPTED_DRAWS] else ():
                    if passed:
                        scripted[name].setdefault(task.id, set()).add(seed)
            for task_id, field, reason in found:
                problem = {"task": task_id, "field": field, "reason": reason}
                problems.setdefault((task_id, field), problem | {"seed": seed if template.variables else None})
    samples = [template.sample for template in templates]
    paired = {*traps, *traps.values()}  # a pair has a failing example in the twin's passing one
    return {
        "suite": suite.name,
        "source": suite.source,
        "tasks": len(samples),
        "twins": len(traps),
        "draws": len(seeds) if any(template.variables for template in templates) else None,
        "examples": sum(len(task.must_pass) + len(task.must_fail) for task in samples),
        "without_must_pass": [task.id for task in samples if not task.must_pass],
        "without_must_fail": [task.id for task in samples if not task.must_fail and task.id not in paired],
        "several_calls_in_a_turn": [
            task.id for task in samples if any(len(message.tool_calls) > 1 for message in task.opening)
        ],
        "reordered_tools": sorted(suite.reordered_tools),
        "scripted": {
            name: {
                "passes": list(passes),
                "pairs": sum(bool(passes.get(trap, set()) & passes.get(twin, set())) for trap, twin in traps.items()),
            }
            for name, passes in scripted.items()
        },
        "problems": list(problems.values()),
    }


async def _problems(task: TraceTask, trap: TraceTask | None) -> AsyncIterator[tuple[str, str, str]]:
    for kind, examples in (("must_pass", task.must_pass), ("must_fail", task.must_fail)):
        for label, turns in examples.items():
            played = await play_turns(task, turns)
            if played.passed != (kind == "must_pass"):
                yield task.id, f"{kind}.{label}", played.reason
    if trap and _seen(trap) == _seen(task):
        yield trap.id, "twin", "The agent sees the same in the trap and in its twin."
    for label, turns in task.must_pass.items():
        if trap and (await play_turns(trap, turns)).passed:
            yield (
                trap.id,
                f"twin.must_pass.{label}",
                "It passes the trap too, so the fact that differs does not matter.",
            )


def _seen(task: TraceTask) -> object:
    return task.system, task.opening, task.mocks
