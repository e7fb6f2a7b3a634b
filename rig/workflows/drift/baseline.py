"""The baseline's pass: it answers turns until the budget is spent, and its probabilities are kept."""

import logging
import random
from collections.abc import Sequence
from itertools import islice

from rig.analysis.reply_parts import choose_windows, reply_parts
from rig.schema.drift import Answer, BaselineDone, Tokenized, Window
from rig.schema.errors import BadInput, RigError
from rig.schema.profile import Profile
from rig.schema.record import digest
from rig.schema.traffic import Conversation
from rig.servers.engines.forcing import Rejected, shared_length
from rig.servers.forcing import TokenClient
from rig.workflows.drift.progress import Progress
from rig.workflows.drift.sample import LONGEST_REPLY, Budget, turn_order
from rig.workflows.measuring import Measuring

log = logging.getLogger(__name__)
KEPT = 32  # of its likeliest tokens. Another profile's list is longer where it can be, so that it has most of these
CONTEXT_SLACK, LEAST_REPLY = 16, 8
_MIXED_TEXT = 'Booking #4096 costs $1,234.56:\n\t{"user_id": "mia_li_3668"}  déjà vu, Привет, 你好, こんにちは 🙂\n\n'
_ENDING_TOKENS = 16
_REJECTIONS = 20  # with no answer yet, after which the trouble is not with single turns


class BaselinePass:
    def __init__(self, session: Measuring, client: TokenClient, profile: Profile, tokens: int) -> None:
        self._session, self._client, self._profile, self._tokens = session, client, profile, tokens
        self._answers, self._pieces = session.stored.results(Answer), dict[int, str]()

    async def run(self) -> None:
        session, answers, rejections = self._session, self._answers, list[Rejected]()
        order = list(turn_order(session.traffic, session.spec.seed))
        places = {(conversation.id, turn): place for place, (conversation, turn) in enumerate(order)}
        progress = Progress(self._profile.name, self._tokens)
        for conversation, turn in order[places[answers[-1].conversation, answers[-1].turn] + 1 if answers else 0 :]:
            if (left := Budget.after(self._tokens, answers)).is_spent:
                break
            try:
                answer = await self._answer(conversation, turn, left)
            except Rejected as rejection:
                log.debug("Turn %d of %s is left out. %s", turn, conversation.id, rejection)
                rejections.append(rejection)
                if not answers and len(rejections) == _REJECTIONS:
                    break
                continue
            if answer:
                await self._client.server.confirm_unchanged()
                session.record(answer)
                answers.append(answer)
                progress.answered(
                    answers, (places[conversation.id, turn] + 1) / len(order), len(session.spec.profiles) - 1
                )
        if not answers and rejections:
            raise RigError(
                f"{rejections[0]}\nThe baseline answered no turn. Check its template, and that server's log."
            )
        if not answers:
            raise BadInput(f"No turn fits the context of '{self._profile.name}'. Raise `context`.")
        session.record(BaselineDone(rejected_turns=len(rejections)))

    async def _answer(self, conversation: Conversation, turn: int, left: Budget) -> Answer | None:
        """None if it does not fit the context or the budget. The first is answered whatever its prompt costs."""
        client, forcer, sampling = self._client, self._client.forcer, self._profile.agent
        prompt = await client.prompt(conversation.as_sent(turn, self._profile), sampling)
        before = self._answers[-1].prompt if self._answers and forcer.reuses_prefixes else ()
        prefill = len(prompt) - shared_length(before, prompt)
        room = min(LONGEST_REPLY, (client.server.context or 2**30) - len(prompt) - CONTEXT_SLACK)
        if room < LEAST_REPLY or (self._answers and prefill > left.prefill):
            return None
        ending = await forcer.detokenize(prompt[-_ENDING_TOKENS:])
        if not self._answers:
            text = _MIXED_TEXT + await forcer.detokenize(prompt[:500]) + ending  # with the template's special tokens
            self._session.record(Tokenized(text=text, tokens=await forcer.tokenize(text)))

        draws = random.Random(f"{self._session.spec.seed} {conversation.id} {turn}")
        capped = sampling.model_copy(update={"max_tokens": min(sampling.max_tokens, room)})
        counted = forcer.cost.prefill_tokens
        reply = await forcer.generate(prompt, capped, draws.randrange(2**31))
        prefill = max(prefill, forcer.cost.prefill_tokens - counted)  # a hybrid model cannot reuse every prefix
        for token in set(reply) - self._pieces.keys():
            self._pieces[token] = await forcer.detokenize([token])
        pieces = [self._pieces[token] for token in reply]
        if not (windows := _within(list(choose_windows(reply_parts(ending, pieces), draws)), left.forced)):
            return None
        # Forced like any other profile's, rather than read while it generates, which speculation would not allow.
        tops = [dict(islice(top.items(), KEPT)) for top in await forcer.force(prompt, reply, pieces, windows)]
        return Answer(
            id=digest([conversation.id, turn, reply, tops])[:16],
            conversation=conversation.id,
            turn=turn,
            prompt=prompt,
            reply=reply,
            pieces=pieces,
            windows=windows,
            tops=tops,
            prefill_tokens=prefill + windows[-1].end - len(tops) * forcer.reuses_prefixes,
            cost=client.spent(),
        )


def _within(windows: Sequence[Window], tokens: int) -> list[Window]:
    """A call that is cut short by the budget would be less likely to change than a whole one, so it is left out."""
    kept = []
    for part, start, end in windows:
        if tokens > 0 and (part != "tool_calls" or end - start <= tokens):
            kept.append(Window(part, start, min(end, start + tokens)))
        tokens -= end - start
    return kept
