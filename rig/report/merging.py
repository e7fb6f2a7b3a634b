"""The notes of many runs as a few lines. Notes that differ only in their figures become one, and none is lost."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from rig.schema.run import Member

K = TypeVar("K")
_NUMBER = re.compile(r"(?<![\w.-])(\d+(?:,\d{3})*(?:\.\d+)?)(?![\w-]|\.\d)")
# What only the owner of the run can use, and details that would keep alike notes apart.
_CUT = re.compile(
    r" ?(Continue with|To go further|Play again with|Try again with): rig .*"
    r"|, (the )?first because.*|(?<=would end): .*| Add a \[price\] table.*| --user P holds one fixed\.",
    re.DOTALL,
)
# Other notes, or the table, say the same.
_SAID_ELSEWHERE = re.compile(
    r"^The scores? (is an|are) upper bound|^A score marked ≤|has episodes without a result|runs? had warnings"
    r"|the best script with no skill scores|count as one task, passed if|hard tasks? would not fit the context"
    r"|^The box was shared or throttled while it played|^This box's speed"
)
_REWORDED = {
    "A precise score": "A precise score: there are too few episodes, as the wide intervals show.",
    "The verdict leaves out": "A verdict leaves out the episodes that only one of its two profiles has run.",
}


def merged(by_run: Mapping[Member, Sequence[str]], shared: Iterable[str]) -> list[str]:
    """Each line names the runs that it holds for, unless it holds for all."""
    kept = {member: _kept(notes) for member, notes in by_run.items()}
    lines = [line + _whose(members, list(by_run)) for line, members in alike(kept)]
    return list(dict.fromkeys([*_kept(shared), *lines]))


def alike(notes: Mapping[K, Iterable[str]]) -> Iterator[tuple[str, list[K]]]:
    """Each kind of note as one, with a range for each figure that differs, and whose it is."""
    kinds: dict[str, dict[K, list[str]]] = {}
    for owner, own in notes.items():
        for note in own:
            kinds.setdefault(re.sub(r"s\b", "", _NUMBER.sub("#", note)), {}).setdefault(owner, []).append(note)
    return ((_with_ranges([note for own in kind.values() for note in own]), list(kind)) for kind in kinds.values())


def _kept(notes: Iterable[str]) -> Iterator[str]:
    for note in notes:
        if not _SAID_ELSEWHERE.search(note):
            shorter = _CUT.sub("", next((new for old, new in _REWORDED.items() if note.startswith(old)), note))
            yield shorter if shorter == note or shorter.endswith(".") else f"{shorter}."


def _with_ranges(notes: Sequence[str]) -> str:
    """The longest wording has the plurals."""
    parts = [_NUMBER.split(note) for note in notes]
    words = max(parts, key=lambda each: len("".join(each[::2])))[:]
    for place in range(1, len(words), 2):
        figures = sorted(
            (each[place] for each in parts if len(each) == len(words)), key=lambda each: float(each.replace(",", ""))
        )
        words[place] = "\N{EN DASH}".join(dict.fromkeys([figures[0], figures[-1]]))
    return "".join(words)


def _whose(some: Sequence[Member], everyone: Sequence[Member]) -> str:
    if len(some) == len(everyone):
        return ""
    profiles, benchmarks = (list(dict.fromkeys(column)) for column in zip(*some, strict=True))
    whole = [name for name in benchmarks if all(each in some for each in everyone if each.benchmark == name)]
    if whole == benchmarks:
        return f" (On {', '.join(benchmarks)}.)"
    if sum(each.profile in profiles for each in everyone) == len(some):
        return f" (For {', '.join(profiles)}.)"
    named = (
        f"{'all' if name in whole else ', '.join(each.profile for each in some if each.benchmark == name)} on {name}"
        for name in benchmarks
    )
    return f" (For {'; '.join(named)}.)"
