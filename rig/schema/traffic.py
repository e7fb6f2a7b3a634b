"""Agent traffic: the requests of whole conversations, with the replies that were recorded for them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from rig.schema.chat import Reply, Request, Role
from rig.schema.profile import Profile
from rig.schema.record import Json, Record


@dataclass(frozen=True)
class Turn:
    request: Request  # without earlier reasoning: see `Conversation.as_sent`
    reply: Reply
    tokens: int  # a high estimate of the prompt's, the same for every model
    completion_tokens: int | None = None  # as recorded, thinking included


@dataclass(frozen=True)
class Conversation:
    id: str
    turns: Sequence[Turn]  # of the agent and the simulator, in the order that they spoke

    def as_sent(self, place: int, profile: Profile) -> Request:
        """A turn's request, with the role's earlier reasoning if this profile sends that back."""
        request = self.turns[place].request
        if not profile.sampling(request.role).send_reasoning:
            return request
        earlier = [turn.reply.reasoning for turn in self.turns[:place] if turn.request.role == request.role]
        return request.with_reasoning(earlier)

    def within(self, tokens: int | None) -> "Conversation":
        """Up to the first prompt that may be longer than that."""
        too_long = (place for place, turn in enumerate(self.turns) if tokens is not None and turn.tokens > tokens)
        return Conversation(self.id, self.turns[: next(too_long, len(self.turns))])


class _StoredTurn(Record):
    role: Role
    kept: int  # messages of the role's previous request
    added: list[Json]
    tools: list[Json] | None  # None if they are the previous request's
    reply: Reply
    tokens: int
    completion_tokens: int | None


class StoredConversation(Record):
    """Each request is stored as what it adds to the last, or the file would grow with the square of the turns."""

    id: str
    turns: list[_StoredTurn]

    @classmethod
    def of(cls, conversation: Conversation) -> Self:
        last, turns = dict[Role, Request](), []
        for turn in conversation.turns:
            request = turn.request
            before, last[request.role] = last.get(request.role, Request(request.role, [])), request
            kept = len(before.messages) if request.messages[: len(before.messages)] == before.messages else 0
            turns.append(
                _StoredTurn(
                    role=request.role,
                    kept=kept,
                    added=request.messages[kept:],
                    tools=None if request.tools == before.tools else request.tools or [],
                    reply=turn.reply,
                    tokens=turn.tokens,
                    completion_tokens=turn.completion_tokens,
                )
            )
        return cls(id=conversation.id, turns=turns)

    def restored(self) -> Conversation:
        return Conversation(self.id, list(self._turns()))

    def _turns(self) -> Iterator[Turn]:
        last = dict[Role, Request]()
        for turn in self.turns:
            before = last.get(turn.role, Request(turn.role, []))
            tools = before.tools if turn.tools is None else turn.tools or None
            last[turn.role] = Request(turn.role, before.messages[: turn.kept] + turn.added, tools)
            yield Turn(last[turn.role], turn.reply, turn.tokens, turn.completion_tokens)
