"""Why tau2 failed a conversation. The failed checks decide which calls can be to blame."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from rig.analysis.facts import is_transfer, stops_agreeing
from rig.analysis.reasons.causes import WIDTH, Cause, line, speaker
from rig.analysis.reasons.reference_calls import MadeCall, Row, agrees, arguments_of, subject
from rig.analysis.reasons.write_effects import suspects
from rig.schema.chat import Message, ToolCall
from rig.schema.episode import Check
from rig.schema.record import Json
from rig.schema.wording import joined

Basis = Literal["database", "state", "action", "communicate", "judged"]
# A stored check has only its words to say what kind it is.
_WITH_ARGUMENTS = re.compile(r"It (did not hold for|was not called with) (\{.*\})\.", re.DOTALL)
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
    blamed = [row for row in rows if any(_is_required(row, check) for check in by_basis.get("action", []))]
    if "database" in by_basis or state:
        writes = suspects(rows, made, is_exact="database" in by_basis)
        blamed = [row for row in rows if row in writes or row in blamed]
    if not blamed:
        others = [problem(check) for check in by_basis.get("action", [])]
        return Cause(line(*([_unexplained(rows)] if "database" in by_basis else []), *state, *others, *unsaid)), rows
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
    missing = _missing([row for row in blamed if row.made is None])
    done = [(row, row.made) for row in blamed if row.made]
    if done:
        row, call = min(done, key=lambda each: each[1].is_refused)  # the first that changed something
        kind = f"{'refused' if call.is_refused else 'wrong' if row.reference else 'extra'} "
        more = f"{len(done) - 1} more {'call is' if len(done) == 2 else 'calls are'} unlike the reference." * (
            len(done) > 1
        )
        reason = line(_made_words(row, call, rows), missing, more, *also)
        return Cause.at(call, kind + ("write" if row.is_write else "call"), reason)
    if stops_agreeing(conversation):
        reason = line(f"The customer agreed and left in one message, before the agent could act. {missing}", *also)
        return Cause(reason, message=len(conversation) - 1, stopped_as_it_confirmed=True)
    transfers = [each for each in made if is_transfer(each.call) and not each.is_refused]
    if transfers and not any(row.reference and is_transfer(row.reference) for row in rows):
        return Cause.at(transfers[0], "transfer", line(f"The agent transferred to a human. {missing}", *also))
    return Cause(line(missing, *also))


def _made_words(row: Row, made: MadeCall, rows: Sequence[Row]) -> str:
    called = f"{speaker(made.by)} called {made.call.name}"
    if made.is_refused:
        error = ((made.result and made.result.content) or "").removeprefix("Error: ").rstrip(".")
        return f"{called}, but the tool refused: {error}."
    if row.reference is None:
        is_again = any(
            each.reference and each.made and each.made.call.canonical() == made.call.canonical() for each in rows
        )
        ending = (
            " more often than the reference solution does" if is_again else ", a write that is not in the reference"
        )
        return f"{called}{_subject_words(made.arguments)}{ending}."
    wanted = arguments_of(row.reference)
    if all(_is_reordered(wanted[name], made.arguments.get(name)) for name in row.differing):
        return f"{called} with {joined(row.differing)} in another order than the reference's."
    wrong = f"{called} with the wrong {joined(row.differing, most=4)}"
    given, right = made.arguments.get(row.differing[0]), wanted[row.differing[0]]
    values = f"{wrong}: {_shown(given)}, not {_shown(right)}."
    is_plain = len(row.differing) == 1 and not any(isinstance(each, dict | list) for each in (given, right))
    return values if is_plain and len(values) <= WIDTH else f"{wrong}."


def _is_reordered(wanted: Any, given: Any) -> bool:
    if not isinstance(wanted, list) or not isinstance(given, list) or len(wanted) != len(given):
        return False
    return all(sum(agrees(each, other) for other in given) == wanted.count(each) for each in wanted)


def _subject_words(arguments: Json) -> str:
    name = subject(arguments)
    return f" for {arguments[name]}" if name and name.endswith(("_id", "tool_name")) else ""


def _missing(rows: Sequence[Row]) -> str:
    if not rows:
        return ""
    noun = "write" if all(row.is_write for row in rows) else "call"
    if len(rows) == 1:
        return f"Missing {noun}: {rows[0].call.name}{_subject_words(arguments_of(rows[0].call))}."
    counts = Counter(row.call.name for row in rows)
    names = (name if count == 1 else f"{name} ({count} times)" for name, count in counts.items())
    return f"Missing {noun}s: {joined(names, most=2)}."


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
