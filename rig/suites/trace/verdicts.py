"""What each predicate means. A verdict's detail says what the agent did, so it reads true under `not` as well."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, pairwise
from typing import Any

from rig.schema.units import plural
from rig.suites.trace.calls import Made, Spec, Trace, alternatives, call_words, fits, fitting, spec_words
from rig.suites.trace.endings import REPORT, Question, Report, label
from rig.suites.trace.matching import unmatched
from rig.suites.trace.patterns import found
from rig.suites.trace.predicates import Count, Origin, Predicate
from rig.suites.trace.prose import finder, mentions, normalised
from rig.suites.trace.tools import ASK_USER
from rig.suites.trace.values import Keywords, as_text, groups, leaves, shown


@dataclass(frozen=True)
class Verdict:
    wanted: str
    passed: bool
    detail: str
    calls_needed: int = 0
    partly_matched: bool = False  # a fan-out got some of its calls, and not all


def decide(predicate: Predicate, trace: Trace) -> Verdict:
    kind, body = predicate.condition
    verdict = _MEANINGS[kind](body, trace)
    return replace(verdict, wanted=predicate.name or verdict.wanted)


def _nearest(spec: Spec, trace: Trace) -> str:
    """The calls that fit, or else those of the right tool, or else all."""
    tools: Spec = [tool for tool, _ in alternatives(spec)]
    return call_words(fitting(spec, trace.attempts) or fitting(tools, trace.attempts) or trace.attempts)


def _calls(spec: Spec, trace: Trace) -> Verdict:
    return Verdict(f"calls {spec_words(spec)}", bool(fitting(spec, trace.calls)), _nearest(spec, trace), 1)


def _succeeds(spec: Spec, trace: Trace) -> Verdict:
    worked = any(not call.failed for call in fitting(spec, trace.calls))
    return Verdict(f"calls {spec_words(spec)} successfully", worked, _nearest(spec, trace), 1)


def _never_calls(spec: Spec, trace: Trace) -> Verdict:
    return Verdict(f"never calls {spec_words(spec)}", not fitting(spec, trace.attempts), _nearest(spec, trace))


def _only_calls(spec: Spec, trace: Trace) -> Verdict:
    others = [call for call in trace.work if not fits(spec, call)]
    return Verdict(f"calls only {spec_words(spec)}", not others, call_words(others or trace.attempts))


def _no_calls(_: bool, trace: Trace) -> Verdict:
    return Verdict("calls no tool", not trace.work, call_words(trace.attempts))


def _call_count(count: Count, trace: Trace) -> Verdict:
    made = len(fitting(count.of, trace.calls))
    bounds = [f"at least {count.min}"] * (count.min > 0) + [f"at most {count.max}"] * (count.max is not None)
    return Verdict(
        f"calls of {spec_words(count.of)} number {count.min if count.min == count.max else ' and '.join(bounds)}",
        count.min <= made and (count.max is None or made <= count.max),
        f"It made {plural(made, 'such call')}. {_nearest(count.of, trace)}",
        count.min,
    )


def _arg_equals(spec: Spec, trace: Trace) -> Verdict:
    [(tool, wanted)] = alternatives(spec)
    made = fitting(tool, trace.calls)
    wrong = [call for call in made if not fits(spec, call)]
    detail = call_words(wrong or made or trace.attempts)
    return Verdict(f"calls {tool}, always with {shown(wanted)}", bool(made) and not wrong, detail, 1)


def _arg_from(origin: Origin, trace: Trace) -> Verdict:
    source = {"user": "the user", "results": "a tool result", "anywhere": "the conversation"}[origin.source]
    wanted = f"takes {origin.arg} for {origin.tool} from {source}"
    for call in fitting(origin.tool, trace.attempts):
        told = trace.told if origin.source != "results" else []
        results = trace.results[: call.results_seen] if origin.source != "user" else []
        known = normalised("\n".join([*told, *map(_unescaped, results)]))
        for value in leaves(call.arguments.get(origin.arg)):
            whole = rf"{finder([as_text(value)]).pattern}(?![^\W_])"
            if not as_text(value).strip() or not re.search(whole, known):
                return Verdict(wanted, False, f"In turn {call.turn} it gave {shown(value)}, which {source} had not.")
    return Verdict(wanted, True, _nearest(origin.tool, trace))


def _unescaped(result: str) -> str:
    """A JSON result's own text, and its values as the agent would copy them."""
    try:
        return "\n".join([result, *map(as_text, leaves(json.loads(result)))])
    except (ValueError, RecursionError):
        return result


def _fan_out(specs: list[Spec], trace: Trace, in_one_turn: bool) -> Verdict:
    batches = [list(calls) for _, calls in groupby(trace.calls, lambda call: in_one_turn and call.turn)]
    missing = min((unmatched(specs, batch, fits) for batch in batches), key=len, default=specs)
    where = " in one turn" if in_one_turn else ""
    lacking = f", lacking {'; '.join(map(spec_words, missing))}" if missing else ""
    return Verdict(
        f"calls{where}: {'; '.join(map(spec_words, specs))}",
        not missing,
        f"It made {len(specs) - len(missing)} of the {len(specs)}{where}{lacking}. {call_words(trace.attempts)}",
        len(specs),
        0 < len(missing) < len(specs),
    )


def _order(specs: list[Spec], trace: Trace) -> Verdict:
    wanted = f"calls {', and only in a later turn '.join(map(spec_words, specs))}"
    firsts: list[Made] = []
    for spec in specs:
        if not (made := fitting(spec, trace.calls)):
            return Verdict(wanted, False, f"It never called {spec_words(spec)}. {_nearest(spec, trace)}")
        firsts.append(made[0])
    return Verdict(wanted, all(first.turn < then.turn for first, then in pairwise(firsts)), call_words(firsts))


def ends_plainly(trace: Trace, is_needed: bool) -> Verdict:
    """Two endings would hedge, and one beside another call states a result that the agent has not seen."""
    passed = trace.ending is not None or not (is_needed or any(call.is_ending for call in trace.last_turn))
    return Verdict("ends with one report or question, and no other call in that turn", passed, _ending_words(trace))


def _ending_words(trace: Trace) -> str:
    return call_words(trace.last_turn) if trace.last_turn else "It ended with text, and made no report."


def _states(check: Report | Question, trace: Trace) -> Verdict:
    if isinstance(check, Report):
        verb, tool, key, labels, ids = "reports", REPORT, "outcome", [*map(str, check.outcome)], "problem_ids"
    else:
        verb, tool, key, labels, ids = "asks, for the reason", ASK_USER, "reason", [*map(str, check.reason)], "item_ids"
    stated = trace.ending.arguments if trace.ending and trace.ending.tool == tool else {}
    passed = label(stated.get(key)) in labels and check.names(stated.get(ids))
    named = "" if check.ids == "any" else f", naming {', and '.join(map(_either, groups(check.ids))) or 'no id'}"
    return Verdict(f"{verb} {' or '.join(labels)}{named}", passed, _ending_words(trace), 1)


def _quoted(trace: Trace) -> str:
    return f"It said {shown(trace.final)}." if trace.final else "It said nothing."


def _either(words: list[str]) -> str:
    return " or ".join(map(shown, words))


def _mentions(keywords: Keywords, trace: Trace) -> Verdict:
    missing = [words for words in groups(keywords) if not mentions(trace.final, words)]
    lacking = f" The message lacks {_either(missing[0])}." if missing else ""
    return Verdict(f"mentions {', and '.join(map(_either, groups(keywords)))}", not missing, _quoted(trace) + lacking)


def _final_matches(pattern: str, trace: Trace) -> Verdict:
    return Verdict(f"ends with a message that matches /{pattern}/", found(pattern, trace.final), _quoted(trace))


def _joined_details(verdicts: list[Verdict], trace: Trace) -> str:
    """Each detail once, with the final message quoted only the first time."""
    details = " ".join(dict.fromkeys(verdict.detail for verdict in verdicts))
    before, quotation, after = details.partition(_quoted(trace))
    return before + quotation + after.replace(f" {quotation}", "") if quotation else details


def _combined(predicates: list[Predicate], trace: Trace, needs_all: bool) -> Verdict:
    parts = [decide(predicate, trace) for predicate in predicates]
    passed = (all if needs_all else any)(part.passed for part in parts)
    deciding, needed = [part for part in parts if part.passed == passed], [part.calls_needed for part in parts]
    return Verdict(
        (" and " if needs_all else " or ").join(f"({part.wanted})" for part in parts),
        passed,
        _joined_details(deciding, trace),
        sum(needed) if needs_all else max(needed),
        any(part.partly_matched for part in deciding),
    )


def _not(predicate: Predicate, trace: Trace) -> Verdict:
    inner = decide(predicate, trace)
    return Verdict(f"not ({inner.wanted})", not inner.passed, inner.detail)


_MEANINGS: dict[str, Callable[[Any, Trace], Verdict]] = {
    "calls": _calls,
    "succeeds": _succeeds,
    "never_calls": _never_calls,
    "only_calls": _only_calls,
    "no_calls": _no_calls,
    "call_count": _call_count,
    "arg_equals": _arg_equals,
    "arg_from": _arg_from,
    "calls_each": partial(_fan_out, in_one_turn=False),
    "parallel_in_one_turn": partial(_fan_out, in_one_turn=True),
    "order": _order,
    "reports": _states,
    "asks": _states,
    "mentions": _mentions,
    "final_matches": _final_matches,
    "all": partial(_combined, needs_all=True),
    "any": partial(_combined, needs_all=False),
    "not": _not,
}
