"""Loading each profile afresh for each round, in alternating order."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from rig.analysis.bench import timings_of
from rig.runner.worker import check_slots
from rig.schema.bench import Change, Failure, Plan, Stage, Timing
from rig.schema.errors import BadInput, RigError
from rig.schema.profile import Profile
from rig.schema.units import duration, plural
from rig.workflows.bench.playing import Player
from rig.workflows.bench.rounds import warm_up, windows_of_round
from rig.workflows.measuring import Measuring

log = logging.getLogger(__name__)


@dataclass
class Bench:
    session: Measuring
    rounds: int
    turns: int
    reply_tokens: int
    deadline: float | None
    offered: tuple[Change, ...] | None = None  # set by a search

    @property
    def first(self) -> Profile:
        return self.session.spec.profiles[0]

    def timings(self, profile: Profile, *stages: Stage) -> list[Timing]:
        return timings_of(self.session.stored.results(Timing), profile.name, *stages)

    def has_failed(self, profile: Profile) -> bool:
        return any(each.profile == profile.name for each in self.session.stored.results(Failure))

    def seconds_a_round(self, profile: Profile) -> float:
        """A profile that has not played yet is taken to be like the first."""
        known = self.timings(profile, "screen", "measure") or self.timings(self.first, "screen", "measure")
        return fmean(each.seconds for each in known) if known else 0

    async def compare(self, profiles: Sequence[Profile], first_round: int = 0) -> None:
        """A B C, then C B A: a box that slows steadily favours none of them."""
        at_once = max(profile.run.concurrency for profile in profiles)
        if at_once > (most := len(self.session.traffic)):
            raise BadInput(
                f"The traffic has {plural(most, 'conversation')}, too few to play {at_once} at once. Name a larger run"
                " with --from, or lower --concurrency."
            )
        left = [
            (profile, first_round + number)
            for number in range(self.rounds)
            for profile in (profiles[::-1] if number % 2 else profiles)
            if all(each.round != first_round + number for each in self.timings(profile, "measure"))
        ]
        while left := [job for job in left if not self.has_failed(job[0])]:
            self.forecast([profile for profile, _ in left])
            profile, number = left.pop(0)
            await self.time(profile, "measure", number, at_once)

    def forecast(self, left: Sequence[Profile]) -> None:
        seconds = sum(map(self.seconds_a_round, left))
        length = f", about {duration(seconds)}" if seconds else "; the first will tell how long they take"
        is_late = self.deadline and time.time() + seconds > self.deadline
        late = " That is past the deadline. The same command continues afterwards." if is_late else ""
        log.info("%s to go%s.%s", plural(len(left), "load"), length, late)

    async def time(self, profile: Profile, stage: Stage, number: int, at_once: int) -> None:
        """`at_once` is the most that any row plays, so that all get the same turns. A failure costs only this row."""
        session, began = self.session, time.monotonic()
        windows = windows_of_round(session.traffic, session.spec.seed, number, self.turns, at_once)
        try:
            await session.pool.load({}, session.folder.common.log)  # a new process has no cache, and no n-grams
            client = await session.load(profile, profile in session.spec.profiles, profile.run.concurrency)
            check_slots(profile, profile.run.concurrency, client.server.effective.slots)
            self._keep_plan()
            player = Player(client, profile, session.spec.seed + number, self.reply_tokens, stage == "greedy")
            turns = await player.play(warm_up(session.traffic, windows), windows)
            await client.server.confirm_unchanged()
        except RigError as error:
            if profile == self.first:  # every other row is measured against it
                raise
            log.warning("'%s' is left out. %s", profile.name, error)
            session.record(Failure(profile=profile.name, error=str(error)))
            return
        session.record(
            Timing(
                profile=profile.name,
                stage=stage,
                round=number,
                concurrency=profile.run.concurrency,
                seconds=time.monotonic() - began,
                turns=tuple(turns),
            )
        )

    def _keep_plan(self) -> None:
        if not self.session.stored.results(Plan):
            turns = fmean(len(conversation.turns) for conversation in self.session.traffic)
            self.session.record(Plan(turns_per_episode=turns, offered=self.offered))
