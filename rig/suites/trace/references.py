"""Refuses names of tools and arguments that a task does not offer. A misspelt `never_calls` would always pass."""

from collections.abc import Mapping
from typing import Any

from rig.schema.errors import choices
from rig.suites.trace.calls import ANY_TOOL
from rig.suites.trace.documents import Flaw, Place
from rig.suites.trace.endings import REPORT, EndingTool
from rig.suites.trace.predicates import Predicate
from rig.suites.trace.task import TraceTask
from rig.suites.trace.tools import ASK_USER, Tool
from rig.suites.trace.values import Operators, shown

Tools = Mapping[str, Tool]
_WITH_SPECS = "calls succeeds never_calls only_calls arg_equals calls_each parallel_in_one_turn order".split()  # noqa: SIM905


def verify(task: TraceTask, place: Place) -> None:
    if not task.checks:
        raise Flaw((*place, "checks"), 'with no checks, every reply would pass. Add one, like {"calls": "search"}.')
    for index, check in enumerate(task.checks):
        _verify_check(check, task.tools, (*place, "checks", index))
    for name, rules in task.mocks.items():
        where = (*place, "mocks", name)
        if name == ASK_USER or task.is_ended_by(name) or task.is_one_reply:
            reason = (
                f"{name} is never answered"
                if name == ASK_USER or task.is_ended_by(name)
                else "no call runs when max_turns is 1"
            )
            raise Flaw(where, f"{reason}. Remove this mock.")
        for index, rule in enumerate(rules):
            verify_call(name, {}, task.tools, where)
            verify_call(name, rule.when, task.tools, (*where, index, "when"))
            if not rule.when and not rule.call and index < len(rules) - 1:
                raise Flaw((*where, index), "this rule answers every call, and hides those after it. Put it last.")
    for kind, examples in (("must_pass", task.must_pass), ("must_fail", task.must_fail)):
        for label, turns in examples.items():
            _verify_calls(turns, task.tools, (*place, kind, label), text_is_tool=False)


def _verify_check(check: Predicate, tools: Tools, place: Place) -> None:
    kind, body = check.condition
    place = (*place, kind)
    if kind in _WITH_SPECS:
        _verify_calls(body, tools, place)
    elif kind == "call_count":
        _verify_calls(body.of, tools, (*place, "of"))
    elif kind == "arg_from":
        verify_call(body.tool, {body.arg: None}, tools, place)
    elif kind in ("reports", "asks"):
        needed = [REPORT] if kind == "reports" else [REPORT, ASK_USER]
        if not all(isinstance(tools.get(name), EndingTool) for name in needed):
            raise Flaw(place, f"this check needs built-in tools. Name {' and '.join(map(shown, needed))} in tools.")
    elif kind == "not":
        _verify_check(body, tools, place)
    elif kind in ("all", "any"):
        for index, inner in enumerate(body):
            _verify_check(inner, tools, (*place, index))


def _verify_calls(written: Any, tools: Tools, place: Place, text_is_tool: bool = True) -> None:
    """Specs and turns have one shape, but for what a bare text means."""
    if isinstance(written, list):
        for index, inner in enumerate(written):
            _verify_calls(inner, tools, (*place, index), text_is_tool)
    elif isinstance(written, dict):
        [(name, arguments)] = written.items()
        if text_is_tool and arguments and name == REPORT and isinstance(tools.get(name), EndingTool):
            raise Flaw(place, 'check a report with "reports". Its message is never graded.')
        verify_call(name, arguments, tools, place)
    elif text_is_tool and written != ANY_TOOL:
        verify_call(written, {}, tools, place)


def verify_call(name: str, arguments: Mapping[str, Any], tools: Tools, place: Place) -> None:
    if name not in tools:
        raise Flaw(place, f"the task offers no tool '{name}'. {choices(name, tools)}")
    _verify_fields(arguments, {"properties": tools[name].properties}, name, place)


def _in_case_of(schema: Any, value: Any) -> Any:
    """The value, with its keys spelt as the schema spells them."""
    if isinstance(schema, dict) and isinstance(value, list):
        return [_in_case_of(schema.get("items"), inner) for inner in value]
    if isinstance(schema, dict) and isinstance(value, dict) and isinstance(known := schema.get("properties"), dict):
        spelt = {key.casefold(): key for key in known}
        fields = ((spelt.get(key.casefold(), key), inner) for key, inner in value.items())
        return {key: _in_case_of(known.get(key), inner) for key, inner in fields}
    return value


def _verify_fields(matcher: Any, schema: Any, owner: str, place: Place) -> None:
    if not isinstance(schema, dict):
        return
    if isinstance(matcher, Operators):
        for inner in (matcher.exact, matcher.negated, matcher.includes, *(matcher.any_of or [])):
            _verify_fields(inner, schema, owner, place)
        _verify_fields(_in_case_of(schema, matcher.strict), schema, owner, place)
    elif isinstance(matcher, list):
        for inner in matcher:
            _verify_fields(inner, schema.get("items"), owner, place)
    elif isinstance(matcher, dict) and isinstance(known := schema.get("properties"), dict):
        for key, inner in matcher.items():
            if key not in known and not schema.get("additionalProperties"):
                raise Flaw(place, f"{owner} has no argument '{key}'. {choices(key, known)}")
            _verify_fields(inner, known.get(key), f"{owner}.{key}", place)
