"""Which turns each round plays, and what brings a fresh server's cache to the state that a run's has."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, cycle, islice
from os.path import commonprefix

from rig.schema.chat import Request, Role
from rig.schema.record import digest
from rig.schema.traffic import Conversation

WINDOW = 4  # turns


@dataclass(frozen=True)
class Window:
    """Consecutive turns of one conversation."""

    conversation: Conversation
    places: range

    @property
    def lead_in(self) -> dict[Role, int]:
        """Each speaker's last turn before the window, which a run would have left in the cache."""
        before = self.conversation.turns[: self.places.start]
        return {turn.request.role: place for place, turn in enumerate(before)}


def windows_of_round(traffic: Sequence[Conversation], seed: int, number: int, turns: int, at_once: int) -> list[Window]:
    return next(islice(_rounds(traffic, seed, turns, at_once), number, None))


def _rounds(traffic: Sequence[Conversation], seed: int, turns: int, at_once: int) -> Iterator[list[Window]]:
    """Every turn is as likely as any other. A round takes one window of a conversation, or the cache would answer."""
    windows = [
        Window(each, range(start, min(start + WINDOW, len(each.turns))))
        for each in traffic
        for start in range(0, len(each.turns), WINDOW)
    ]
    supply = cycle(sorted(windows, key=lambda window: digest([seed, window.conversation.id, window.places.start])))
    for _ in count():
        taken: dict[str, Window] = {}
        for window in supply:
            taken.setdefault(window.conversation.id, window)
            is_enough = sum(len(each.places) for each in taken.values()) >= turns and len(taken) % at_once == 0
            if is_enough or len(taken) == len(traffic):
                break
        yield list(taken.values())


def warm_up(traffic: Sequence[Conversation], windows: Sequence[Window]) -> list[Request]:
    """What these conversations share with others: tools, and the start of a system prompt. A night reads that once."""
    systems: dict[tuple[Role, str], list[str]] = {}
    needed: dict[tuple[Role, str], Request] = {}
    for conversation in traffic:
        for request in {turn.request.role: turn.request for turn in conversation.turns}.values():
            key, first = (request.role, digest(request.tools)), request.messages[0]
            systems.setdefault(key, []).append(first["content"] if first["role"] == "system" else "")
            if any(window.conversation is conversation for window in windows):
                needed[key] = request
    found = []
    for key, request in needed.items():
        if len(systems[key]) > 1:
            text = commonprefix(systems[key])  # noqa: RUF071 (these are no paths)
            shared = [{"role": "system", "content": text}] if text else []
            found.append(Request(request.role, shared, request.tools))
    return found or [Request("agent", [])]
