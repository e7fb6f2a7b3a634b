"""Maximum bipartite matching. Taking the first fit would fail a reply whose calls can serve two wishes."""

from collections.abc import Callable, Sequence
from typing import TypeVar

Wanted = TypeVar("Wanted")
Given = TypeVar("Given")


def unmatched(wanted: Sequence[Wanted], given: Sequence[Given], fits: Callable[[Wanted, Given], bool]) -> list[Wanted]:
    """What is left when as many as possible of `wanted` each get one of `given` to themselves."""
    options = [[index for index, each in enumerate(given) if fits(wish, each)] for wish in wanted]
    holders: dict[int, int] = {}
    return [wish for index, wish in enumerate(wanted) if not _seat(index, options, holders)]


def _seat(newcomer: int, options: list[list[int]], holders: dict[int, int]) -> bool:
    """Search breadth first for a chain of moves that frees an option, and make them."""
    queue: list[tuple[int, dict[int, int]]] = [(newcomer, {})]
    seen: set[int] = set()
    for wish, moves in queue:
        for option in options[wish]:
            if option not in holders:
                holders.update({**moves, option: wish})
                return True
            if option not in seen:
                seen.add(option)
                queue.append((holders[option], {**moves, option: wish}))
    return False
