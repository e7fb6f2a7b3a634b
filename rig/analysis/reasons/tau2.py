"""Why tau2 failed a conversation. The failed checks decide which calls can be to blame."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from rig.analysis.facts import is_transfer, stops_agreeing
from rig.analysis.reasons.causes import WIDTH, Cause, cut, line, speaker
from rig.analysis.reasons.reference_calls import MadeCall, Row, agrees, arguments_of, subject
from rig.analysis.reasons.write_effects import suspects
from rig.schema.chat import Message, ToolCall
from rig.schema.episode import Check
from rig.schema.record import Json
from rig.schema.wording import joined

Basis = Literal["database", "state", "action", "communicate", "judged"]
# A stored check has only its words to say what kind it is.
_WITH_ARGUMENTS = re.compile(r"It (did not hold for|was not called with) (\{.*\})\.", re.DOTALL)
_AGREED = "agreed and left in one message, before the agent could act"
_DATABASE = "The database ended up unlike the reference solution's"


def _read(check: Check) -> tuple[Basis, Json]:
    if check.name in ("database", "communicate"):
        return "database" if check.name == "database" else "communicate", {}
    if found := _WITH_ARGUMENTS.fullmatch(check.detail):
        arguments = ToolCall(id="", name=check.name, arguments=found[2])
        return "state" if found[1] == "did not hold for" else "action", arguments_of(arguments)
    return "judged", {}


def problem(check: Check) -> str:
    basis, arguments = _read(check)
    given = joined(f"{name} {_shown(value)}" for name, value in arguments.items())
    if basis == "state":
        return f"The final state failed the check {_state_name(check)}{f', with {given}' if given else ''}."
    if basis == "action":
        return f"No call matched the required {check.name}{f', whose reference has {given}' if given else ''}."
    if basis == "judged":
        return f'The judge found this unmet: "{check.name}" {check.detail}'.rstrip()
    return check.detail or f"The {check.name} check failed."


def cause(
    failed: Sequence[Check], rows: list[Row], conversation: Sequence[Message], made: Sequence[MadeCall]
) -> tuple[Cause, list[Row]]:
    """With the rows, in which a difference of order is now marked if nothing else explains the failure."""
    by_basis: dict[Basis, list[Check]] = {}
    for check in failed:
        by_basis.setdefault(_read(check)[0], []).append(check)
    unsaid = _unsaid(by_basis.get("communicate", []), by_basis.get("judged", []))
    state = [f"The final state failed {_state_name(check)}." for check in by_basis.get("state", [])[:1]]
    required = [row for row in rows if any(_is_required(row, check) for check in by_basis.get("action", []))]
    writes = suspects(rows, made, is_exact="database" in by_basis) if "database" in by_basis or state else []
    if "database" not in by_basis and len(writes) > 1 and all(row.status == "extra" for row in writes):
        state, writes = [*state, _listed("Extra", writes)], []  # nothing says which of them an assertion noticed
    if not (blamed := [row for row in rows if row in writes or row in required]):
        database = [_unexplained(rows)] if "database" in by_basis else []
        return Cause(line(*database, *state, *map(problem, by_basis.get("action", [])), *unsaid)), rows
    ordered = {row: replace(row, differing=row.reordered) for row in blamed if row.status == "matched"}
    blamed, rows = ([ordered.get(row, row) for row in each] for each in (blamed, rows))
    return _blaming(blamed, rows, conversation, made, [*state, *unsaid]), rows


def _is_required(row: Row, check: Check) -> bool:
    """tau2 counts a required call even if the tool refused it."""
    is_unmet = row.made is None or bool(row.differing or row.reordered)
    if not is_unmet or row.reference is None or row.reference.name != check.name:
        return False
    return agrees(arguments_of(row.reference), _read(check)[1])


def _blaming(
    blamed: list[Row], rows: list[Row], conversation: Sequence[Message], made: Sequence[MadeCall], also: list[str]
) -> Cause:
    done = [(row, row.made) for row in blamed if row.made and not row.made.is_refused]
    refused = [(row, row.made) for row in blamed if row.made and row.made.is_refused]
    if not done and (left := _left_early(conversation)):
        reason = _with_missing(f"The customer {left}.", blamed, *also)
        return Cause(reason, message=len(conversation) - 1, stopped_as_it_confirmed=left == _AGREED)
    missing = [row for row in blamed if row.made is None]
    if done or refused:
        (row, call), *others = done + refused
        kind = "refused" if call.is_refused else "wrong" if row.reference else "extra"
        more = f"It is one of {len(others) + 1} calls unlike the reference." if others else ""
        reason = _with_missing(_made_words(row, call, rows, _room_beside(missing)), missing, *also, more)
        return Cause.at(call, f"{kind} {'write' if row.is_write else 'call'}", reason)
    transfers = [each for each in made if is_transfer(each.call) and not each.is_refused]
    if transfers and not any(row.reference and is_transfer(row.reference) for row in rows):
        return Cause.at(transfers[0], "transfer", _with_missing("The agent transferred to a human.", missing, *also))
    return Cause(line(_listed("Missing", missing), *also))


def _left_early(conversation: Sequence[Message]) -> str | None:
    if [message.speaker for message in conversation] == ["agent", "user"]:  # the greeting is scripted
        return "left before the agent's first reply"
    return _AGREED if stops_agreeing(conversation) else None


def _with_missing(lead: str, missing: Sequence[Row], *more: str) -> str:
    """The missing calls are always named, in as many words as there is room for."""
    if not missing:
        return line(lead, *more)
    brief = _listed("Missing", missing, is_brief=True)
    lead, full = cut(lead, _room_beside(missing)), _listed("Missing", missing)
    return line(f"{lead} {full if len(lead) + len(full) < WIDTH else brief}", *more)


def _room_beside(missing: Sequence[Row]) -> int:
    return max(WIDTH - len(_listed("Missing", missing, is_brief=True)) - 1, WIDTH // 2) if missing else WIDTH


def _made_words(row: Row, made: MadeCall, rows: Sequence[Row], width: int) -> str:
    called = f"{speaker(made.by)} called {made.call.name}"
    if made.is_refused:
        error = ((made.result and made.result.content) or "").removeprefix("Error: ").strip().partition("\n")[0]
        return f"{called}, but the tool refused: {error.rstrip('.')}."
    if row.reference is None:
        matched = (each.made.call.canonical() for each in rows if each.made and each.status == "matched")
        did = "repeated a write" if made.call.canonical() in matched else "made an extra write"
        return f"{speaker(made.by)} {did}: {made.call.name}{_subject_words(made.arguments)}."
    wanted = arguments_of(row.reference)
    if all(_is_reordered(wanted[name], made.arguments.get(name)) for name in row.differing):
        return f"{called} with {joined(row.differing)} in another order than the reference's."
    wrong = f"{called} with the wrong {joined(row.differing, most=4)}"
    given, right = made.arguments.get(row.differing[0]), wanted[row.differing[0]]
    values = f"{wrong}: {_shown(given)}, not {_shown(right)}."
    is_plain = len(row.differing) == 1 and not any(isinstance(each, dict | list) for each in (given, right))
    return values if is_plain and len(values) <= width else f"{wrong}."


def _is_reordered(wanted: Any, given: Any) -> bool:
    if not isinstance(wanted, list) or not isinstance(given, list) or len(wanted) != len(given):
        return False
    return all(sum(agrees(each, other) for other in given) == wanted.count(each) for each in wanted)


def _subject_words(arguments: Json) -> str:
    name = subject(arguments)
    return f" for {arguments[name]}" if name and name.endswith(("_id", "tool_name")) else ""


def _listed(heading: str, rows: Sequence[Row], is_brief: bool = False) -> str:
    noun = "write" if all(row.is_write for row in rows) else "call"
    if len(rows) == 1:
        record = "" if is_brief else _subject_words(arguments_of(rows[0].call))
        return f"{heading} {noun}: {rows[0].call.name}{record}."
    counts = Counter(row.call.name for row in rows)
    first, *rest = (name if count == 1 else f"{name} ({count} times)" for name, count in counts.items())
    names = f"{first} and {len(rest)} more" if is_brief and rest else joined([first, *rest], most=3)
    return f"{heading} {noun}s: {names}."


def _unexplained(rows: Sequence[Row]) -> str:
    if any(row.is_write is None for row in rows):
        unmet = dict.fromkeys(row.call.name for row in rows if row.reference and row.status != "matched")
        known = f"Unmatched: {joined(unmet, most=2)}." if unmet else ""
        return line(f"{_DATABASE}.", known, "The run does not say which tools write.")
    return f"{_DATABASE}, though no single write differs. Their order may matter."


def _unsaid(communicate: Sequence[Check], judged: Sequence[Check]) -> list[str]:
    lead = "The agent never said "
    words = joined((check.detail.removeprefix(lead).removesuffix(".") for check in communicate), "or")
    return [*([f"{lead}{words}."] if words else []), *(f"The judge found this unmet: {each.name}" for each in judged)]


def _state_name(check: Check) -> str:
    return '"' + check.name.removeprefix("assert_").replace("_", " ") + '"'


def _shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
