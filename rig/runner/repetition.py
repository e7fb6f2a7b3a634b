"""Notices a conversation that repeats itself: exactly, nearly, or in a short cycle."""

import re
from collections import Counter, defaultdict, deque
from typing import NamedTuple

from rig.schema.chat import Reply, Role
from rig.schema.episode import EpisodeOver, Outcome

VERSION = 1  # part of the series: raise it if anything more comes to count as a loop
REPEATS = 10
CYCLE = 6  # how far back a speaker's reply is compared
SHARED_WORDS = 0.8

# Calls must match exactly, since looking up ten records differs only in their ids. Text may match nearly.
Gist = str | frozenset[str]


class _Turn(NamedTuple):
    role: Role
    gist: Gist
    results: list[str | None]


class RepetitionGuard:
    def __init__(self) -> None:
        self._recent: dict[Role, deque[_Turn]] = defaultdict(lambda: deque(maxlen=CYCLE))
        self._streaks: Counter[Role] = Counter()
        self._open: _Turn | None = None  # the last turn, whose results may still come

    def hear(self, role: Role, reply: Reply) -> None:
        self._close_turn()
        self._open = _Turn(role, _gist(reply), [])

    def hear_result(self, content: str | None) -> None:
        """A call whose result has changed, as when a job is polled, is no repeat."""
        if self._open:
            self._open.results.append(content)

    def _close_turn(self) -> None:
        if not (turn := self._open):
            return
        if any(_alike(turn.gist, each.gist) and turn.results == each.results for each in self._recent[turn.role]):
            self._streaks[turn.role] += 1
        elif isinstance(turn.gist, str):
            self._streaks.clear()  # work is being done, so the other may fairly keep saying "go on"
        else:
            self._streaks[turn.role] = 0
        self._recent[turn.role].append(turn)
        self._open = None

    def check(self) -> None:
        """Before another call is paid for. A speaker whose last repeat ended the conversation is never stopped."""
        self._close_turn()
        if self._streaks["agent"] >= REPEATS:
            raise EpisodeOver(Outcome.LOOP, f"the agent repeated itself {REPEATS} times in a row")
        if self._streaks["user"] >= REPEATS:
            if self._streaks["agent"] >= REPEATS // 2:
                raise EpisodeOver(Outcome.LOOP, "the agent and the simulator kept repeating themselves")
            raise EpisodeOver(Outcome.SIMULATOR_ERROR, f"the simulator alone repeated itself {REPEATS} times in a row")


def _gist(reply: Reply) -> Gist:
    if reply.tool_calls:
        return "".join(call.canonical() for call in reply.tool_calls)
    text = (reply.content or "").lower()
    return frozenset(re.findall(r"\w+", text) or [text.strip()])


def _alike(first: Gist, second: Gist) -> bool:
    if isinstance(first, str) or isinstance(second, str):
        return first == second
    return len(first & second) >= SHARED_WORDS * len(first | second)
