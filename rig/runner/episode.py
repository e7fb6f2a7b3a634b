"""One episode. The journal answers first, so an episode that was stopped continues where it was."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Any

from rig.analysis.limits import is_spent
from rig.runner.context import RunContext
from rig.runner.faults import raise_for_fault
from rig.runner.order import trial_seed
from rig.runner.repetition import RepetitionGuard
from rig.runner.replay import Diverged, Replay
from rig.schema.chat import Call, Message, Reply, Request, Role
from rig.schema.episode import Episode, EpisodeOver, Grade, Limit, Outcome
from rig.schema.events import AnyEpisodeEvent, Ended, MessageEvent, ModelCallEvent, Restarted, ServerRestarted, Started
from rig.schema.record import Json
from rig.schema.units import duration
from rig.servers.model import CallFailed, ModelClient, Observer, OutOfTime, TimeLimit
from rig.servers.server import Server, ServerDown
from rig.servers.stream import Stream
from rig.system.clock import now

log = logging.getLogger(__name__)


async def run_episode(context: RunContext, clients: Mapping[Role, ModelClient], episode: Episode, limit: Limit) -> None:
    """Plays it and grades it. However that goes, the journal gets its outcome."""
    for client in set(clients.values()):
        await client.server.confirm_unchanged()
    state = _EpisodeState(context, clients, episode, limit)
    state.record(Started, limit=limit, node=context.node, drawn=state.drawn())
    try:
        try:
            grade = await state.play_and_grade()
        except Diverged as divergence:
            log.warning("Task %s begins again: %s", episode.task, divergence)
            state.record(Restarted, reason=str(divergence))
            state = _EpisodeState(context, clients, Episode(*episode.key), limit)
            grade = await state.play_and_grade()
    except EpisodeOver as over:
        state.record(Ended, outcome=over.outcome, detail=over.detail, resumable=over.resumable, is_whole=state.is_whole)
        for client in set(clients.values()) if over.outcome is Outcome.TIMEOUT else ():
            await client.recover(state)  # the cancelled call must have left its slot
    except ServerDown as error:
        state.record(Ended, outcome=Outcome.SERVER_ERROR, detail=f"the server stayed down: {error}", resumable=True)
        raise
    except asyncio.CancelledError:
        state.record(Ended, outcome=Outcome.INTERRUPTED)
        raise
    else:
        state.record(Ended, outcome=grade.outcome, grade=grade, is_whole=True)


class _EpisodeState(Observer):
    def __init__(
        self, context: RunContext, clients: Mapping[Role, ModelClient], episode: Episode, limit: Limit
    ) -> None:
        self._context, self._clients, self._episode, self._limit = context, clients, episode, limit
        self._seed = trial_seed(context.spec.options.seed, episode.trial)
        self._replay, self._repetition = Replay(episode, context.spec.profiles), RepetitionGuard()
        self._seconds, self._turns, self.is_whole = episode.charged_seconds, 0, False

    def drawn(self) -> Json:
        return self._context.suite.drawn(self._episode.task, self._seed)

    async def play_and_grade(self) -> Grade:
        suite, task = self._context.suite, self._episode.task
        await suite.play(task, self._seed, self._context.spec.options.max_steps, self._ask, self._note)
        self.is_whole = True
        judge = self._ask if "judge" in self._clients else None
        return await suite.grade(task, self._seed, self._replay.conversation, judge)

    async def _ask(self, request: Request) -> Reply:
        request, role = self._replay.as_sent(request), request.role
        client, sampling = self._clients[role], self._context.spec.profiles[role].sampling(role)
        if call := self._replay.stored_call(request):
            client.server.prompts.remember(request, call.meter.prompt_tokens)
        else:
            limit = TimeLimit() if role == "judge" else self._time_left()  # a finished conversation is always graded
            await self._context.sink.flush()
            try:
                call = await client.generate(request, sampling, self._seed, limit, self)
            except OutOfTime:
                raise self._timeout() from None
            except CallFailed as failure:
                detail = f"the {role}'s server failed a call: {str(failure)[:500]}"
                raise EpisodeOver(Outcome.SERVER_ERROR, detail, resumable=True) from None
        raise_for_fault(call, client.server.context, sampling.max_tokens)
        if role != "judge":
            self._replay.add_call(call)
            self._repetition.hear(role, call.reply)
            self._turns += 1
        return call.reply

    def _note(self, message: Message) -> None:
        if self._replay.add_message(message):
            self.record(MessageEvent, message=message)
        if message.speaker == "tool":
            self._repetition.hear_result(message.content)

    def _time_left(self) -> TimeLimit:
        """Ends the episode instead, if another call is not worth paying for."""
        self._repetition.check()
        if is_spent(self._limit, self._seconds, self._turns):
            raise self._timeout()
        return TimeLimit(self._limit.seconds and self._limit.seconds - self._seconds, is_strict=self._limit.is_users)

    def _timeout(self) -> EpisodeOver:
        used = f"{duration(self._seconds)} and {self._turns} calls"
        return EpisodeOver(Outcome.TIMEOUT, f"it was stopped after {used}; the limit was {self._limit.source}")

    def record(self, kind: type[AnyEpisodeEvent], **fields: Any) -> None:
        self._context.sink.record(kind(at=now(), task=self._episode.task, trial=self._episode.trial, **fields))

    def streaming(self, request: Request, stream: Stream) -> None:
        self._context.sink.streaming(self._episode.key, request.role, stream)

    def attempted(self, call: Call, seconds: float) -> None:
        self._seconds += seconds
        self.record(ModelCallEvent, call=call, charged_seconds=seconds)

    def waited(self) -> None:
        """Starting again leaves the wait out of the episode's time."""
        self.record(Started, limit=self._limit, node=self._context.node)

    def restarted(self, server: Server, cause: str) -> None:
        self._context.sink.record(ServerRestarted(at=now(), profile=server.profile.name, cause=cause))
