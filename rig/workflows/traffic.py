"""A seeded sample of agent traffic, from a run's conversations or from the built-in tasks. It needs no server."""

import json
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing, suppress
from functools import lru_cache
from pathlib import Path

from rig.runner.order import trial_seed
from rig.runner.replay import Replay
from rig.schema.chat import Call, Reply, Request
from rig.schema.episode import Episode, EpisodeOver, Outcome
from rig.schema.errors import BadInput, RigError
from rig.schema.profile import Profile
from rig.schema.record import digest
from rig.schema.run import Run
from rig.schema.traffic import Conversation, Turn
from rig.servers.model import STALL_SECONDS
from rig.store.folder import RunFolder
from rig.suites.base import Suite
from rig.suites.opening import open_suite
from rig.suites.trace.loading import load
from rig.suites.trace.playing import play
from rig.suites.trace.sizes import context_needed, tokens_in
from rig.suites.trace.task import TraceTask, agent_message
from rig.system.places import BUILT_IN
from rig.workflows.rescoring import grading_options

BUILT_IN_SUITES = ("tooltrap", "selection")
_BENCHMARK = {"domain", "suite", "tools", "pad_tools", "tau2", "retrieval", "split"}
REPLY_ROOM = 256  # tokens of context that a prompt must leave free
_tool_tokens = lru_cache(maxsize=16)(tokens_in)


async def sample_traffic(
    source: RunFolder | None, seed: int, count: int, profiles: Iterable[Profile], log_file: Path
) -> list[Conversation]:
    """Up to `count` conversations in a seeded order, each cut before any prompt that a profile has no room for."""
    context = min((profile.context for profile in profiles if profile.context), default=None)
    found: list[Conversation] = []
    async with aclosing(_of_run(source, seed, log_file) if source else _built_in(seed)) as conversations:
        async for conversation in conversations:
            fitting = within(conversation, context)
            if any(turn.request.role == "agent" for turn in fitting.turns):
                found.append(fitting)
            if len(found) == count:
                break
    if not found:
        fit = f" that fits a context of {context:,} tokens. Raise `context`, or" if context else "."
        where = f"{source.path} has" if source else "The built-in tasks have"
        raise BadInput(f"{where} no turn of an agent{fit} {'n' if context else 'N'}ame another run with --from.")
    return found


def benchmark_options(source: str | None) -> list[str]:
    """The options of `rig run` for the tasks that the traffic came from."""
    with suppress(RigError, OSError):  # that run may have gone
        if source:
            options = RunFolder(Path(source)).manifest().options
            named = options.model_dump(include=_BENCHMARK, exclude_none=True, exclude_defaults=True)
            return [word for key, value in named.items() for word in (f"--{key.replace('_', '-')}", str(value))]
    return [word for suite in BUILT_IN_SUITES for word in ("--suite", suite)]


def within(conversation: Conversation, context: int | None) -> Conversation:
    return conversation.within(context and context - REPLY_ROOM)


def _turn(request: Request, reply: Reply, completion_tokens: int | None = None) -> Turn:
    messages = [{key: message.get(key) or () for key in ("content", "tool_calls")} for message in request.messages]
    tool_tokens = _tool_tokens(json.dumps(request.tools)) if request.tools else 0
    tokens = context_needed(Request(request.role, messages), tool_tokens)
    return Turn(request, reply, tokens, completion_tokens)


async def _built_in(seed: int) -> AsyncGenerator[Conversation]:
    suites = {name: load(str(BUILT_IN / "tasks" / name), None) for name in BUILT_IN_SUITES}
    tasks = {f"{name}/{task.id}": task for name, suite in suites.items() for task in suite.tasks.values()}
    for name in sorted(tasks, key=lambda name: digest([seed, name])):
        yield Conversation(name, await _example(tasks[name].draw(trial_seed(seed, 0))))


async def _example(task: TraceTask) -> list[Turn]:
    script, turns = deque(next(iter(task.must_pass.values()), ())), list[Turn]()

    async def ask(request: Request) -> Reply:
        if not script:
            raise EpisodeOver(Outcome.INTERRUPTED, "")
        message = agent_message(script.popleft(), len(request.messages))
        turns.append(_turn(request, Reply(content=message.content, tool_calls=message.tool_calls)))
        return turns[-1].reply

    with suppress(EpisodeOver):
        await play(task, task.max_turns + 1, ask, lambda _: None)
    return turns


async def _of_run(folder: RunFolder, seed: int, log_file: Path) -> AsyncGenerator[Conversation]:
    """Every task comes once before any comes again, as trials of one task are much alike."""
    run = folder.read()
    episodes = sorted(folder.conversations(run), key=lambda each: (each.trial, digest([seed, each.task])))
    async with open_suite(grading_options(run, {}), log_file, STALL_SECONDS, rescoring=True) as suite:
        known = {task.id for task in suite.catalogue}
        for episode in episodes:
            if episode.task in known and episode.outcome is not Outcome.LOOP:
                yield Conversation(f"{episode.task}/{episode.trial}", await _replayed(suite, run, episode))


async def _replayed(suite: Suite, run: Run, episode: Episode) -> Sequence[Turn]:
    """For as long as the suite asks what it asked then. An import has no fingerprints, so only its roles can tell."""
    calls = deque(step for step in episode.steps if isinstance(step, Call) and step.is_answer)
    replay, turns = Replay(episode, run.manifest.profiles), list[Turn]()

    async def ask(request: Request) -> Reply:
        call = calls.popleft() if calls else None
        if (
            not call
            or call.role != request.role
            or (call.request and call.request != replay.as_sent(request).fingerprint)
            or call.fault
            or call.reply.is_empty
            or not call.reply.calls_are_whole
        ):
            raise EpisodeOver(Outcome.INTERRUPTED, "")
        replay.add_call(call)
        turns.append(_turn(request, call.reply, call.meter.completion_tokens))
        return call.reply

    options = run.manifest.options
    with suppress(EpisodeOver):
        seed = trial_seed(options.seed, episode.trial)
        await suite.play(episode.task, seed, options.max_steps, ask, replay.conversation.append)
    return turns
