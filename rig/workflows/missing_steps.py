"""Noticing a line that has gone from a conversation, where the journal's lines have no numbers to show it."""

from collections import deque
from contextlib import suppress
from itertools import pairwise

from rig.runner.order import trial_seed
from rig.schema.chat import Call, Message, Reply, Request
from rig.schema.episode import Episode, EpisodeOver
from rig.schema.profile import RunOptions
from rig.schema.run import Run
from rig.suites.base import Suite


class _OutOfTurn(Exception):
    pass


async def lacks_a_step(suite: Suite, run: Run, episode: Episode) -> bool:
    """The benchmark that played an episode can replay it. Any other can only find a result that answers no call."""
    if run.manifest.is_imported:
        return False
    if suite.benchmark.identity() == run.manifest.pins.benchmark.identity():
        return not await _replays(suite, episode, run.manifest.options)
    pairs = pairwise(episode.conversation())
    return any(after.speaker == "tool" != before.speaker and not before.tool_calls for before, after in pairs)


async def _replays(suite: Suite, episode: Episode, options: RunOptions) -> bool:
    steps = deque(
        step for step in episode.steps if isinstance(step, Message) or (step.is_answer and step.role != "judge")
    )

    async def ask(request: Request) -> Reply:
        if steps and isinstance(step := steps.popleft(), Call) and step.role == request.role:
            return step.reply
        raise _OutOfTurn

    def note(message: Message) -> None:
        if not (steps and isinstance(step := steps.popleft(), Message) and step.speaker == message.speaker):
            raise _OutOfTurn

    with suppress(_OutOfTurn):
        try:
            await suite.play(episode.task, trial_seed(options.seed, episode.trial), options.max_steps, ask, note)
        except EpisodeOver:  # the suite's own trouble says nothing of the journal
            return True
        return not steps
    return False
