"""Forcing each profile through the baseline's answers, one model at a time, until their order is clear."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from rig.analysis.divergence import prediction
from rig.analysis.drift import (
    LEAST_CONVERSATIONS,
    LEAST_SHARE,
    WORST_CALLS,
    Compared,
    changed_calls,
    compared_by_profile,
    figures,
    is_settled,
)
from rig.schema.drift import Answer, BaselineDone, Failed, Forced, Tokenized
from rig.schema.errors import BadInput, RigError
from rig.schema.profile import Profile, Sampling
from rig.schema.units import duration, plural
from rig.servers.engines import engine_for
from rig.servers.engines.forcing import Rejected
from rig.servers.forcing import UNSUPPORTED, TokenClient
from rig.workflows.drift.baseline import CONTEXT_SLACK, BaselinePass
from rig.workflows.drift.progress import Progress, pass_seconds
from rig.workflows.measuring import Measuring

log = logging.getLogger(__name__)
OWN_CALLS, OWN_CALL_TOKENS = 10, 96  # the most that a profile writes, to show beside the baseline's


class Drift:
    def __init__(self, session: Measuring, tokens: int, stops_early: bool) -> None:
        self._session, self._tokens, self._stops_early = session, tokens, stops_early
        self._baseline, *self._profiles = session.spec.profiles
        self._traffic = {conversation.id: conversation for conversation in session.traffic}
        self._failures: dict[str, RigError] = {}

    async def run(self) -> None:
        """A profile that fails costs only its row. The failures are raised at the end."""
        session = self._session
        await self._check_profiles()
        await self._measure_baseline()
        while profile := next(filter(self._needs_more, self._profiles), None):
            with self._failing_alone(profile):
                await self._measure(profile)
        session.finish()
        if failures := self._failures:
            kind = BadInput if all(isinstance(error, BadInput) for error in failures.values()) else RigError
            raise kind("\n".join(f"'{name}' was not measured. {error}" for name, error in failures.items()))

    async def _check_profiles(self) -> None:
        """What can be refused before the baseline's pass, which is the longest."""
        session = self._session
        for profile in session.spec.profiles:
            if not profile.is_attached and not engine_for(profile).forcer:
                raise BadInput(f"{UNSUPPORTED}. Give '{profile.name}' one of those engines.")
            if profile.name not in session.stored.loads:
                await session.pool.find([profile])

    async def _measure_baseline(self) -> None:
        session, client = self._session, None
        if not session.stored.results(BaselineDone):
            client = await self._load(self._baseline)
            with client.checking_answers():
                await BaselinePass(session, client, self._baseline, self._tokens).run()
        self._answers = session.stored.results(Answer)
        self._total = sum(len(answer.tops) for answer in self._answers)
        self._compared = compared_by_profile(self._answers, session.stored.results(Forced))
        if waiting := [profile for profile in self._profiles if profile.name not in self._compared]:
            log.info(
                "The baseline has answered %s. Forecast for %s: up to %s, besides loading.",
                plural(len(self._answers), "turn"),
                plural(len(waiting), "profile"),
                duration(pass_seconds(self._answers) * (len(waiting) + LEAST_SHARE * (None not in self._compared))),
            )
        progress = Progress("noise floor", self._total)
        for answer in self._left(None):
            so_far = figures(self._compared.get(None, ()))
            if so_far["tokens"] >= LEAST_SHARE * self._total and so_far["conversations"] >= LEAST_CONVERSATIONS:
                break
            progress.forced(so_far)
            client = client or await self._load(self._baseline)
            with client.checking_answers():
                await self._record(client, answer, await self._force(client, None, answer))

    async def _load(self, profile: Profile) -> TokenClient:
        return TokenClient((await self._session.load(profile)).server)

    def _left(self, name: str | None) -> list[Answer]:
        done = {each.answer.id for each in self._compared.get(name, ())}
        return [answer for answer in self._answers if answer.id not in done]

    def _needs_more(self, profile: Profile) -> bool:
        """One that had stopped early can need more, once a later one has come close to it."""
        if profile.name in self._failures or not self._left(profile.name):
            return False
        found = {name: figures(each) for name, each in self._compared.items() if name}
        floor = figures(self._compared.get(None, ()))
        return not (self._stops_early and profile.name in found and is_settled(profile.name, found, floor, self._total))

    @contextmanager
    def _failing_alone(self, profile: Profile) -> Iterator[None]:
        if any(each.profile == profile.name for each in self._session.stored.results(Failed)):
            self._session.record(Failed(profile=profile.name, reason=None))
        try:
            yield
        except RigError as error:
            log.warning("'%s' failed, and is left out.", profile.name)
            self._failures[profile.name] = error
            self._session.record(Failed(profile=profile.name, reason=str(error)))

    async def _measure(self, profile: Profile) -> None:
        client, progress, conversation = await self._load(profile), Progress(profile.name, self._total), None
        with client.checking_answers():
            for expected in self._session.stored.results(Tokenized)[-1:]:
                if not await _shares_vocabulary(client, expected):
                    raise BadInput(
                        f"Its tokenizer is not that of '{self._baseline.name}', so their probabilities are of different"
                        " things. Compare different models with `rig run`."
                    )
            for answer in self._left(profile.name):
                if answer.conversation != conversation and not self._needs_more(profile):
                    break
                conversation = answer.conversation
                await self._record(client, answer, await self._force(client, profile, answer))
                progress.forced(figures(self._compared[profile.name]))

    async def _force(self, client: TokenClient, profile: Profile | None, answer: Answer) -> Forced:
        """With no profile, it is the baseline's own pass for the noise floor."""
        forced = Forced(profile=profile and profile.name, answer=answer.id, predictions=[])
        room = (client.server.context or 2**30) - len(answer.prompt) - CONTEXT_SLACK
        if room < answer.windows[-1].end:
            return forced
        tops = await client.forcer.force(answer.prompt, answer.reply, answer.pieces, answer.windows, not profile)
        forced = forced.model_copy(update={"predictions": list(map(prediction, answer.tops, tops))})
        if not profile:
            return forced
        own_prompt = None
        with suppress(Rejected):
            request = self._traffic[answer.conversation].as_sent(answer.turn, profile)
            own_prompt = await client.prompt(request, profile.agent)
        own_call = await self._own_call(client, Compared.of(answer, forced), room)
        return forced.model_copy(update={"same_prompt": own_prompt == answer.prompt, "own_call": own_call})

    async def _own_call(self, client: TokenClient, new: Compared, room: int) -> str | None:
        """Written now, while its prompt is in the cache, if it is among the worst so far."""
        shown = _with_own_call(self._compared.get(new.forced.profile, ()))
        is_among_worst = len(shown) < WORST_CALLS or new.call_kl > shown[WORST_CALLS - 1].call_kl
        if (change := new.first_change) is None or not is_among_worst or len(shown) >= OWN_CALLS:
            return None
        answer, forcer = new.answer, client.forcer
        reply = [*answer.reply[: answer.positions[change]]]
        with suppress(Rejected):
            greedy = Sampling(max_tokens=min(OWN_CALL_TOKENS, room - len(reply)))
            reply += await forcer.generate([*answer.prompt, *reply], greedy, 0)
            return await forcer.detokenize(reply[answer.windows[-1].start :])
        return None

    async def _record(self, client: TokenClient, answer: Answer, forced: Forced) -> None:
        await client.server.confirm_unchanged()
        self._session.record(forced := forced.model_copy(update={"cost": client.spent()}))
        self._compared.setdefault(forced.profile, []).append(Compared.of(answer, forced))


async def _shares_vocabulary(client: TokenClient, expected: Tokenized) -> bool:
    """Engines split a few texts differently with one vocabulary. What matters is that a token means the same."""
    own = await client.forcer.tokenize(expected.text)
    if own == expected.tokens:
        return True
    is_close = len({*own} & {*expected.tokens}) > 0.8 * len({*expected.tokens})  # or it may not even have such tokens
    return is_close and await client.forcer.detokenize(expected.tokens) == await client.forcer.detokenize(own)


def _with_own_call(compared: Sequence[Compared]) -> list[Compared]:
    return changed_calls(each for each in compared if each.forced.own_call is not None)
