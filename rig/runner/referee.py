"""Plays one episode. The journal answers first, so an episode that was stopped continues where it was."""

import asyncio
import logging
from collections import deque
from dataclasses import dataclass
from typing import Any, Protocol

from rig.analysis.limits import is_spent
from rig.runner.caller import Caller
from rig.runner.faults import raise_for_fault
from rig.runner.order import trial_seed
from rig.runner.repetition import RepetitionGuard
from rig.schema.chat import Call, Message, Reply, Request
from rig.schema.episode import Episode, EpisodeOver, Grade, Key, Limit, Outcome, as_message
from rig.schema.events import Ended, Event, MessageEvent, ModelCallEvent, Restarted, Started
from rig.schema.hardware import Sample
from rig.schema.profile import RunOptions
from rig.schema.units import duration
from rig.servers.server import ServerDown
from rig.servers.stream import Stream
from rig.suites.base import Suite
from rig.system.clock import now

log = logging.getLogger(__name__)


class Recorder(Protocol):
    def record(self, event: Event) -> None: ...

    def sample(self, sample: Sample) -> None: ...

    async def flush(self) -> None:
        """Returns once all that was recorded is in the journal."""

    def streaming(self, key: Key, role: str, stream: Stream) -> None: ...


class _Diverged(Exception):
    pass


@dataclass(frozen=True)
class Table:
    """Where episodes are played: a suite, its servers, and someone to write it all down."""

    suite: Suite
    caller: Caller
    options: RunOptions
    recorder: Recorder
    node: str | None = None

    async def play(self, episode: Episode, limit: Limit) -> None:
        await _Referee(self, episode, limit).play()


class _Referee:
    def __init__(self, table: Table, episode: Episode, limit: Limit) -> None:
        self._table, self._episode, self._limit = table, episode, limit
        self._seed = trial_seed(table.options.seed, episode.trial)
        self._begin(
            [step for step in episode.steps if isinstance(step, Message) or step.is_answer], episode.charged_seconds
        )

    def _begin(self, journalled: list[Message | Call], charged: float) -> None:
        self._replay, self._charged, self._turns = deque(journalled), charged, 0
        self._conversation: list[Message] = []
        self._loops, self._is_whole = RepetitionGuard(), False

    def _record(self, kind: type[Started | MessageEvent | ModelCallEvent | Restarted | Ended], **fields: Any) -> None:
        self._table.recorder.record(kind(at=now(), task=self._episode.task, trial=self._episode.trial, **fields))

    def _open_span(self) -> None:
        self._record(Started, limit=self._limit, node=self._table.node)

    async def play(self) -> None:
        for server in self._table.caller.fleet.servers:
            await server.confirm_unchanged()
        self._open_span()
        try:
            try:
                grade = await self._play_and_grade()
            except _Diverged as divergence:
                log.warning("Task %s begins again: %s", self._episode.task, divergence)
                self._record(Restarted, reason=str(divergence))
                self._begin([], 0)
                grade = await self._play_and_grade()
        except EpisodeOver as over:
            timed_out = over.outcome is Outcome.TIMEOUT
            self._record(
                Ended,
                outcome=over.outcome,
                detail=self._limit_reached() if timed_out else over.detail,
                resumable=over.resumable,
                is_whole=self._is_whole,
            )
            for server in self._table.caller.fleet.servers if timed_out else ():
                await self._table.caller.recover(server)  # the cancelled call must have left its slot
        except ServerDown as error:
            self._record(Ended, outcome=Outcome.SERVER_ERROR, detail=f"the server stayed down: {error}", resumable=True)
            raise
        except asyncio.CancelledError:
            self._record(Ended, outcome=Outcome.INTERRUPTED)
            raise
        else:
            self._record(Ended, outcome=grade.outcome, grade=grade, is_whole=True)

    async def _play_and_grade(self) -> Grade:
        table, task = self._table, self._episode.task
        await table.suite.play(task, table.options.max_steps, self._ask, self._note)
        self._is_whole = True
        return await table.suite.grade(
            task, self._conversation, self._ask if "judge" in table.caller.fleet.by_role else None
        )

    def _limit_reached(self) -> str:
        return (
            f"it was stopped after {duration(self._charged)} and {self._turns} calls; the limit was"
            f" {self._limit.source}"
        )

    def _note(self, message: Message) -> None:
        if not self._replay:
            self._record(MessageEvent, message=message)
        elif self._replay.popleft() != message:
            raise _Diverged(f"message {len(self._conversation) + 1} differs from the journal's")
        self._conversation.append(message)
        if message.speaker == "tool":
            self._loops.hear_result(message.content)

    async def _ask(self, request: Request) -> Reply:
        fleet, role = self._table.caller.fleet, request.role
        if fleet.profiles[role].sampling(role).send_reasoning:
            request = request.with_reasoning([each.reasoning for each in self._conversation if each.speaker == role])
        if self._replay:
            call = self._replay.popleft()
            if not isinstance(call, Call) or call.request != request.fingerprint:
                raise _Diverged(f"request {self._turns + 1} differs from the journal's")
            fleet.by_role[role].prompts.remember(request, call.meter.prompt_tokens)
        else:
            call = await self._ask_the_server(request)
        raise_for_fault(call, fleet.by_role[role].context, fleet.profiles[role].sampling(role).max_tokens)
        if message := as_message(call):
            self._conversation.append(message)
            self._loops.hear(role, call.reply)
            self._turns += 1
        return call.reply

    async def _ask_the_server(self, request: Request) -> Call:
        limit, seconds = self._limit, None
        if request.role != "judge":  # a finished conversation is always graded
            self._loops.check()
            if is_spent(limit, self._charged, self._turns):
                raise EpisodeOver(Outcome.TIMEOUT, "")
            seconds = limit.seconds and limit.seconds - self._charged

        def keep(call: Call, charged: float) -> None:
            self._charged += charged
            self._record(ModelCallEvent, call=call, charged_seconds=charged)

        def watch(stream: Stream) -> None:
            self._table.recorder.streaming(self._episode.key, request.role, stream)

        await self._table.recorder.flush()
        return await self._table.caller.answer(
            request, self._seed, seconds, limit.is_users, keep, watch, self._open_span
        )
