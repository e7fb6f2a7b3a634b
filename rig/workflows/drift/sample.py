"""Which turns the baseline answers, and how much they may cost each profile."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

from rig.analysis.drift import DEPTHS
from rig.schema.drift import Answer
from rig.schema.traffic import Conversation

# For each forced token. With 6,000 of those, at 210 and 20 tokens a second, a profile takes under 15 minutes.
PREFILL_TOKENS, GENERATED_TOKENS = 18, 3.5
LONGEST_REPLY = 2048
TURNS_A_VISIT = 2  # an interval narrows with conversations, far more than with turns
VISITS_A_PREFIX = 6


@dataclass(frozen=True)
class Budget:
    """What is left. Generated tokens cost only the baseline."""

    forced: int
    prefill: int
    generated: float

    @classmethod
    def after(cls, tokens: int, answers: Sequence[Answer]) -> "Budget":
        return cls(
            tokens - sum(len(each.tops) for each in answers),
            PREFILL_TOKENS * tokens - sum(each.prefill_tokens for each in answers),
            GENERATED_TOKENS * tokens - sum(len(each.reply) for each in answers),
        )

    @property
    def is_spent(self) -> bool:
        return min(self.forced, self.prefill, self.generated) <= 0


@dataclass(frozen=True, eq=False)
class _Visit:
    conversation: Conversation
    turns: list[int]
    prefix: str
    prefix_tokens: int

    @property
    def tokens(self) -> int:
        return self.conversation.turns[self.turns[-1]].tokens

    @property
    def band(self) -> int:
        return max(depth for depth in DEPTHS if depth <= self.tokens)


def turn_order(traffic: Sequence[Conversation], seed: int) -> Iterator[tuple[Conversation, int]]:
    """Any start of it is a sample of every depth. No conversation comes again until all have come."""
    visits = [list(_visits(conversation, seed)) for conversation in traffic]
    for number in count():
        if not (waiting := [each[number] for each in visits if number < len(each)]):
            return
        spent, prefix = dict.fromkeys(sorted(visit.band for visit in waiting), 0), ""
        while waiting:  # each band of depth gets a like share of the prefill, however few of the turns it has
            first = min(waiting, key=lambda visit: spent[visit.band])
            alike = [each for each in waiting if (each.prefix, each.band) == (first.prefix, first.band)]
            for place, visit in enumerate(alike[:VISITS_A_PREFIX]):
                new = visit.tokens - visit.prefix_tokens * (visit.prefix == prefix)
                if place and new > visit.prefix_tokens:  # too little is shared to be worth the other bands' wait
                    break
                waiting.remove(visit)
                spent[visit.band], prefix = spent[visit.band] + new, visit.prefix
                yield from ((visit.conversation, turn) for turn in visit.turns)


def _visits(conversation: Conversation, seed: int) -> Iterator[_Visit]:
    """The first has a turn that was answered by a call, if there is one."""
    own = [place for place, turn in enumerate(conversation.turns) if turn.request.role == "agent"]
    opening = conversation.turns[own[0]]
    system = [message for message in opening.request.messages[:1] if message["role"] == "system"]
    shared = replace(opening.request, messages=system)
    prefix_tokens = opening.tokens * shared.characters // opening.request.characters
    random.Random(f"{seed} {conversation.id}").shuffle(own)
    calling = next((place for place in own if conversation.turns[place].reply.tool_calls), own[0])
    own.sort(key=lambda place: place != calling)
    for start in range(0, len(own), TURNS_A_VISIT):
        yield _Visit(conversation, sorted(own[start : start + TURNS_A_VISIT]), shared.fingerprint, prefix_tokens)
