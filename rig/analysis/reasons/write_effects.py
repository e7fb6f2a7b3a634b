"""Which of the writes that are unlike the reference's can have left the wrong state behind."""

from collections.abc import Sequence
from enum import IntEnum

from rig.analysis.reasons.reference_calls import MadeCall, Row, arguments_of, subject


class Effect(IntEnum):
    NONE = 0
    POSSIBLE = 1  # to blame only where nothing is likelier
    LIKELY = 2


def suspects(rows: Sequence[Row], made: Sequence[MadeCall], is_exact: bool) -> list[Row]:
    """`is_exact` if the whole database is compared. Assertions on the state leave most extra writes unnoticed."""
    effects = {row: _effect(row, rows, made, is_exact) for row in rows if row.is_write}
    strongest = max(effects.values(), default=Effect.NONE)
    return [row for row, effect in effects.items() if effect is strongest and effect is not Effect.NONE]


def _effect(row: Row, rows: Sequence[Row], made: Sequence[MadeCall], is_exact: bool) -> Effect:
    if row.made is None:
        return Effect.POSSIBLE if _is_overwritten(row, rows) else Effect.LIKELY
    if row.made.is_refused:
        # The tool may refuse the reference's own call too.
        return Effect.NONE if row.reference is None else Effect.LIKELY if row.differing else Effect.POSSIBLE
    if row.reference is None:
        if _is_undone(row.made, made):
            return Effect.NONE
        return Effect.POSSIBLE if not is_exact or _is_overwritten(row, rows) else Effect.LIKELY
    if row.differing:
        return Effect.POSSIBLE if _went_unused(row.made, row.differing) else Effect.LIKELY
    return Effect.POSSIBLE if row.reordered else Effect.NONE


def _record(row: Row) -> tuple[str, object]:
    arguments = arguments_of(row.call)
    return row.call.name, arguments.get(subject(arguments) or "")


def _is_overwritten(row: Row, rows: Sequence[Row]) -> bool:
    """The same tool then made one of the reference's writes to the same record."""
    later = rows[rows.index(row) + 1 :]
    return any(each.status in ("matched", "differs") and _record(each) == _record(row) for each in later)


def _state(made: MadeCall) -> str | None:
    """A result that is a whole record."""
    content = (made.result and made.result.content) or ""
    return content if content.startswith("{") and not made.is_refused else None


def _is_undone(write: MadeCall, made: Sequence[MadeCall]) -> bool:
    """This write, or a later one, returned its record just as the conversation had last seen it."""
    key = subject(write.arguments)
    on_record = [each for each in made if key and each.arguments.get(key) == write.arguments[key] and _state(each)]
    before = [each for each in on_record if each.place < write.place]
    if write not in on_record or not before:
        return False
    after = [each for each in on_record if each.place >= write.place and each.call.name == write.call.name]
    states = {_state(each) for each in before if each.call.name != write.call.name}
    return _state(write) == _state(before[-1]) or _state(after[-1]) in states


def _went_unused(made: MadeCall, differing: Sequence[str]) -> bool:
    """The record came back without the values that differ, as when a free change names another means of payment."""
    values, state = [made.arguments.get(name) for name in differing], _state(made)
    return state is not None and all(isinstance(value, str) and value not in state for value in values)
