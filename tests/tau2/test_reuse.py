"""Telecom's worker keeps its forks and its tasks, and no episode shows it."""

import asyncio
import resource

import psutil

from rig.schema.chat import Message, Reply, ToolCall
from rig.schema.profile import RunOptions
from rig.schema.record import digest
from rig.suites.tau2.suite import open_tau2
from rig.system.places import cache

TELECOM = RunOptions(domain="telecom", tau2="tau2-nvidia-26.3")
TOGGLE = Reply(tool_calls=(ToolCall(id="a", name="toggle_airplane_mode", arguments="{}"),))
SUSPEND = '{"customer_id": "C1001", "line_id": "L1001", "reason": "lost"}'


async def episode(suite, task):
    """Both speakers change their database. Returns all that was asked, all that was said, and the grade."""
    suspend = Reply(tool_calls=(ToolCall(id="b", name="suspend_line", arguments=SUSPEND),))
    replies = iter([TOGGLE, Reply(content="Help"), suspend, Reply(content="Done"), Reply(content="###STOP###")])
    asked, said = [], []

    async def ask(request):
        asked.append(request.fingerprint)
        reply = next(replies)
        said.append(Message(speaker=request.role, content=reply.content, tool_calls=reply.tool_calls))
        return reply

    await suite.play(task, 0, 20, ask, said.append)
    assert not any(message.is_error for message in said)
    return asked, said, await suite.grade(task, 0, said, None)


def forks(log):
    """The worker's children, but for the shell that watches it."""
    workers = (each for each in psutil.Process().children() if str(log) in (file.path for file in each.open_files()))
    return [fork for worker in workers for fork in worker.children() if fork.name() == worker.name()]


def test_a_used_fork_plays_and_grades_as_a_new_one_does_and_its_cpu_time_is_counted(tmp_path):
    log, before = tmp_path / "log", resource.getrusage(resource.RUSAGE_CHILDREN)

    async def main():
        async with open_tau2(TELECOM, log, 60) as suite:
            tasks = [task.id for task in suite.catalogue[::10]]
            first = {task: await episode(suite, task) for task in tasks}
            (used,) = forks(log)
            used.kill()
            while used.is_running():
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.01)  # for the end of its socket to be read
            for _ in range(5):
                assert {task: await episode(suite, task) for task in reversed(tasks)} == first
            (last,) = forks(log)
            return sum(last.cpu_times()[:2]) + sum(last.parent().cpu_times()[:4])

    spent, after = asyncio.run(main()), resource.getrusage(resource.RUSAGE_CHILDREN)
    assert sum(after[:2]) - sum(before[:2]) >= spent - 1e-6


def test_remembered_tasks_are_tau2s_own_even_if_their_file_was_cut_short(tmp_path):
    async def tasks(split="base"):
        async with open_tau2(TELECOM.model_copy(update={"split": split}), tmp_path / "log", 60) as suite:
            folder = cache("states", digest(suite.benchmark.model_copy(update={"split": None}).identity())[:16])
            return folder, (await suite.export([task.id for task in suite.catalogue], judged=False))["tasks"]

    folder, small = asyncio.run(tasks("small"))
    (folder / "base.json").write_text('[{"id": "')
    loaded = asyncio.run(tasks())[1]
    assert (folder / "base.json").stat().st_size > 1000
    assert asyncio.run(tasks())[1] == loaded and (len(loaded), len(small)) == (114, 20)
