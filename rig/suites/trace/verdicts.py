"""What each predicate means.

A verdict's detail says what the agent did, so it reads true under `not` as well. Its first sentence stands alone, as
the reason for a failure. Its position is that of the call which settled it, whether for a pass or a failure.
"""

import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, pairwise
from typing import Any

from rig.schema.units import plural
from rig.schema.wording import joined
from rig.suites.trace.calls import ANY_TOOL, Made, Position, Spec, Trace, alternatives, fits, fitting
from rig.suites.trace.endings import REPORT, Question, Report, label
from rig.suites.trace.matching import unmatched
from rig.suites.trace.misses import Evidence, first_fitting, first_stray, miss, wrong_call
from rig.suites.trace.patterns import found
from rig.suites.trace.phrases import MOST_LISTED, call_words, either, keyword_words, pattern_words, spec_words
from rig.suites.trace.predicates import Count, Origin, Predicate
from rig.suites.trace.prose import finder, mentions, normalised
from rig.suites.trace.tools import ASK_USER
from rig.suites.trace.values import Keywords, as_text, groups, leaves, shown

# For each way to end: the arguments that hold its label and its ids.
_STATED = {REPORT: ("outcome", "problem_ids"), ASK_USER: ("reason", "item_ids")}


@dataclass(frozen=True)
class Verdict:
    wanted: str
    passed: bool
    detail: str
    position: Position | None = None
    calls_needed: int = 0
    partly_matched: bool = False  # a fan-out got some of its calls, and not all


def decide(predicate: Predicate, trace: Trace) -> Verdict:
    kind, body = predicate.condition
    verdict = _MEANINGS[kind](body, trace)
    return replace(verdict, wanted=predicate.name or verdict.wanted)


def _led_by_first(calls: Sequence[Made], spec: Spec = ANY_TOOL) -> Evidence:
    """The first call is told by the arguments that the spec names."""
    named = dict.fromkeys(name for tool, wanted in alternatives(spec) if tool == calls[0].tool for name in wanted)
    return Evidence(call_words(calls, named), calls[0].position)


def _nearest(spec: Spec, trace: Trace) -> str:
    """The calls that fit, or else those of the right tool, or else all."""
    tools: Spec = [tool for tool, _ in alternatives(spec)]
    return call_words(fitting(spec, trace.attempts) or fitting(tools, trace.attempts) or trace.attempts)


def _calls(spec: Spec, trace: Trace) -> Verdict:
    made = fitting(spec, trace.calls)
    evidence = _led_by_first(made, spec) if made else miss([spec], trace)
    return Verdict(f"calls {spec_words(spec)}", bool(made), *evidence, calls_needed=1)


def _succeeds(spec: Spec, trace: Trace) -> Verdict:
    made = fitting(spec, trace.calls)
    worked = [call for call in made if not call.failed]
    evidence = _led_by_first(worked or made[::-1], spec) if made else miss([spec], trace)
    return Verdict(f"successfully calls {spec_words(spec)}", bool(worked), *evidence, calls_needed=1)


def _forbidding(wanted: str, forbidden: Sequence[Made], trace: Trace, spec: Spec = ANY_TOOL) -> Verdict:
    if forbidden:
        return Verdict(wanted, False, *_led_by_first(forbidden, spec))
    return Verdict(wanted, True, call_words(trace.attempts))


def _never_calls(spec: Spec, trace: Trace) -> Verdict:
    return _forbidding(f"never calls {spec_words(spec)}", fitting(spec, trace.attempts), trace, spec)


def _only_calls(spec: Spec, trace: Trace) -> Verdict:
    others = [call for call in trace.work if not fits(spec, call)]
    return _forbidding(f"calls only {spec_words(spec)}", others, trace, spec)


def _no_calls(_: bool, trace: Trace) -> Verdict:
    return _forbidding("calls no tool", trace.work, trace)


def _call_count(count: Count, trace: Trace) -> Verdict:
    made, of = fitting(count.of, trace.calls), "" if count.of == ANY_TOOL else f" of {spec_words(count.of)}"
    least, most = count.min, count.max
    if most is None or most == least:
        bounds = f"{'at least' if most is None else 'exactly'} {plural(least, 'call')}"
    else:
        bounds = f"{f'from {least} to' if least else 'at most'} {plural(most, 'call')}"
    is_over = most is not None and len(made) > most
    settling = made[least - 1] if 0 < least <= len(made) else None
    if is_over:
        settling = first_stray(made, trace) or made[most or 0]
    return Verdict(
        f"makes {bounds}{of}",
        least <= len(made) and not is_over,
        f"It made {plural(len(made), 'call')}{of}. {_nearest(count.of, trace)}",
        settling.position if settling else None,
        least,
    )


def _arg_equals(spec: Spec, trace: Trace) -> Verdict:
    [(tool, wanted)] = alternatives(spec)
    made = fitting(tool, trace.calls)
    wrong = [call for call in made if not fits(spec, call)]
    evidence = wrong_call(wrong[0], wanted) if wrong else _led_by_first(made, spec) if made else miss([spec], trace)
    return Verdict(
        f"calls {spec_words(spec)}, and never otherwise", bool(made) and not wrong, *evidence, calls_needed=1
    )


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
                given = f"It gave {call.tool} the {origin.arg} {shown(value, 60)} in turn {call.turn}"
                return Verdict(wanted, False, f"{given}, which had not come from {source}.", call.position)
    return Verdict(wanted, True, _nearest(origin.tool, trace))


def _unescaped(result: str) -> str:
    """A JSON result's own text, and its values as the agent would copy them."""
    try:
        return "\n".join([result, *map(as_text, leaves(json.loads(result)))])
    except (ValueError, RecursionError):
        return result


def _fan_out(specs: list[Spec], trace: Trace, in_one_turn: bool) -> Verdict:
    batches = [list(calls) for _, calls in groupby(trace.calls, lambda call: in_one_turn and call.turn)]
    tried = ((unmatched(specs, batch, fits), batch) for batch in batches)
    missing, best = min(tried, key=lambda each: len(each[0]), default=(specs, []))
    where = " in one turn" if in_one_turn else ""
    lacking = f", lacking {'; '.join(map(spec_words, missing))}" if missing else ""
    tally = f"It made {len(specs) - len(missing)} of the {plural(len(specs), 'call')}{where}{lacking}."
    position: Position | None
    if not missing:
        position = next(call for at, call in enumerate(best, 1) if not unmatched(specs, best[:at], fits)).position
        detail = f"{tally} {call_words(best)}"
    elif never_made := unmatched(specs, trace.calls, fits):
        instead, position = miss(never_made, trace)
        detail = f"{instead} {tally}" if position else f"{tally} {call_words(trace.attempts)}"
    else:
        made = [call for call in trace.calls if any(fits(spec, call) for spec in specs)]
        position = next(call for call in made if call.turn > made[0].turn).position
        detail = f"It spread the calls over {len({call.turn for call in made})} turns. {tally} {call_words(made)}"
    wanted = f"makes these calls{where}: {'; '.join(map(spec_words, specs))}"
    return Verdict(wanted, not missing, detail, position, len(specs), 0 < len(missing) < len(specs))


def _order(specs: list[Spec], trace: Trace) -> Verdict:
    wanted = f"calls {', and only in a later turn '.join(map(spec_words, specs))}"
    firsts: list[Made] = []
    for at, spec in enumerate(specs):
        if made := fitting(spec, trace.calls):
            firsts.append(made[0])
            continue
        instead = miss([spec], trace)
        if not instead.position and (early := first_fitting(specs[at + 1 :], trace)):
            detail = f"It called {early.tool} in turn {early.turn}, without having called {spec_words(spec)}."
            return Verdict(wanted, False, detail, early.position)
        return Verdict(wanted, False, *instead)
    for (first, earlier), (then, later) in pairwise(zip(firsts, specs, strict=True)):
        if then.turn <= first.turn:
            when = "in the same turn as" if then.turn == first.turn else "before"
            names = map(spec_words, (later, earlier)) if then.tool == first.tool else (then.tool, first.tool)
            return Verdict(wanted, False, f"It called {f' {when} '.join(names)}. {call_words(firsts)}", then.position)
    return Verdict(wanted, True, call_words(firsts), firsts[-1].position)


def ends_plainly(trace: Trace, is_needed: bool) -> Verdict:
    """Two endings would hedge, and one beside another call states a result that the agent has not seen."""
    passed = trace.ending is not None or not (is_needed or any(call.is_ending for call in trace.last_turn))
    return Verdict("ends with one report or question, and no other call in that turn", passed, *_ending(trace))


def _ending(trace: Trace, mistakes: str = "") -> Evidence:
    endings = [call for call in trace.last_turn if call.is_ending]
    if not endings:
        calls = f" {call_words(trace.last_turn)}" if trace.last_turn else ""
        return Evidence(f"It ended with {'a tool call' if calls else 'text'}, and made no report.{calls}")
    if trace.ending is None:
        together = joined((call.tool for call in trace.last_turn), most=MOST_LISTED)
        return Evidence(f"It called {together} in one turn.", endings[-1].position)
    stated, ids = (trace.ending.arguments.get(key) for key in _STATED[trace.ending.tool])
    verb = "reported" if trace.ending.tool == REPORT else "asked the user, for the reason"
    named = mistakes or f"naming {_ids(leaves(ids)) or 'no id'}"
    return Evidence(f"It {verb} {shown(stated, 60)}, {named}.", trace.ending.position)


def _ids(ids: Sequence[Any]) -> str:
    return joined((shown(each, 60) for each in ids), most=MOST_LISTED)


def _states(check: Report | Question, trace: Trace) -> Verdict:
    if isinstance(check, Report):
        verb, tool, labels = "reports", REPORT, [*map(str, check.outcome)]
    else:
        verb, tool, labels = "asks, for the reason", ASK_USER, [*map(str, check.reason)]
    key, ids = _STATED[tool]
    stated = trace.ending.arguments if trace.ending and trace.ending.tool == tool else {}
    is_labelled = label(stated.get(key)) in labels
    extra, left_out = check.mistakes(stated.get(ids)) if is_labelled else ([], [])
    faults = (("should not have named", extra), ("did not name", left_out))
    mistakes = ", and ".join(f"{words} {_ids(each)}" for words, each in faults if each)
    passed, evidence = is_labelled and not mistakes, _ending(trace, mistakes and f"but {mistakes}")
    named = "" if check.ids == "any" else f", naming {keyword_words(check.ids) or 'no id'}"
    return Verdict(f"{verb} {either(labels)}{named}", passed, *evidence, calls_needed=1)


def _quoted(trace: Trace) -> str:
    return f"It said {shown(trace.final)}." if trace.final else "It said nothing."


def _mentions(keywords: Keywords, trace: Trace) -> Verdict:
    wanted = f"mentions {keyword_words(keywords)}"
    if missing := [words for words in groups(keywords) if not mentions(trace.final, words)]:
        return Verdict(wanted, False, f"It left {either(missing[0])} out of its last message. {_quoted(trace)}")
    return Verdict(wanted, True, _quoted(trace), trace.final_position)


def _final_matches(pattern: str, trace: Trace) -> Verdict:
    passed = found(pattern, trace.final)
    wanted = f"ends with a message {pattern_words(pattern)}"
    return Verdict(wanted, passed, _quoted(trace), trace.final_position if passed else None)


def _joined_details(verdicts: list[Verdict], trace: Trace) -> str:
    """Each detail once, with the final message quoted only the first time."""
    details = " ".join(dict.fromkeys(verdict.detail for verdict in verdicts))
    before, quotation, after = details.partition(_quoted(trace))
    return before + quotation + after.replace(f" {quotation}", "") if quotation else details


def _moment(verdict: Verdict) -> tuple[int, float]:
    assert verdict.position
    message, call = verdict.position
    return message, math.inf if call is None else call


def _combined(predicates: list[Predicate], trace: Trace, needs_all: bool) -> Verdict:
    parts = [decide(predicate, trace) for predicate in predicates]
    passed = (all if needs_all else any)(part.passed for part in parts)
    deciding, needed = [part for part in parts if part.passed == passed], [part.calls_needed for part in parts]
    # Where one part is enough to settle it, the earliest did. Where it takes every part, the latest.
    settling = sorted((part for part in deciding if part.position), key=_moment, reverse=passed == needs_all)[:1]
    names = (
        f"({part.wanted})" if (each.all or each.any) and not each.name else part.wanted
        for each, part in zip(predicates, parts, strict=True)
    )
    return Verdict(
        ("; and " if needs_all else "; or ").join(names),
        passed,
        _joined_details([*settling, *deciding], trace),
        settling[0].position if settling else None,
        sum(needed) if needs_all else max(needed),
        any(part.partly_matched for part in deciding),
    )


def _not(predicate: Predicate, trace: Trace) -> Verdict:
    inner = decide(predicate, trace)
    verb = re.match(r"(call|make|take|report|ask|mention|end)s\b(?! no tool)", inner.wanted)
    is_simple = not (predicate.name or predicate.all or predicate.any)
    opposite = f"{verb[1]}{inner.wanted[verb.end() :]}" if verb and is_simple else f"pass this: {inner.wanted}"
    return Verdict(f"does not {opposite}", not inner.passed, inner.detail, inner.position)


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
