"""Matchers, specs and calls in plain words, for the names and details of checks."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from rig.schema.wording import joined
from rig.suites.trace.calls import ANY_TOOL, Made, Spec, alternatives
from rig.suites.trace.values import Keywords, Matcher, Operators, groups, shown

MOST_LISTED = 6
_LITERAL_PATTERN = re.compile(r"(?:(\^)|\\b)?([\w /:@#-]+)(?:(\$)|\\b)?")
_ANCHORS = {
    (True, True): "equal to",
    (True, False): "starting with",
    (False, True): "ending with",
    (False, False): "containing",
}


def matcher_words(matcher: Matcher) -> str:
    """What follows an argument's name, as in `limit at most 9`."""
    if isinstance(matcher, Operators):
        return " and ".join(_conditions(matcher))
    if matcher in (None, "", []):
        return "left out" if matcher is None else "empty"
    if isinstance(matcher, dict):
        return f"having {_wanted_arguments(matcher) or 'any fields'}"
    return f"listing {joined(map(matcher_words, matcher))}" if isinstance(matcher, list) else shown(matcher)


def _conditions(operators: Operators) -> Iterator[str]:
    stated = operators.model_fields_set
    for value in (getattr(operators, name) for name in ("exact", "strict") if name in stated):
        yield matcher_words(value)
    if operators.keywords:
        yield f"containing {keyword_words(operators.keywords)}"
    if operators.pattern:
        yield pattern_words(operators.pattern)
    for words, bound in (("at least", operators.least), ("at most", operators.most)):
        if bound is not None:
            yield f"{words} {bound:.15g}"
    if operators.includes:
        yield f"including {joined(map(matcher_words, operators.includes))}"
    if operators.any_of:
        yield joined(dict.fromkeys(map(matcher_words, operators.any_of)), "or", MOST_LISTED)
    if "negated" in stated:
        yield "given" if operators.negated is None else f"other than {matcher_words(operators.negated)}"


def pattern_words(pattern: str) -> str:
    if literal := _LITERAL_PATTERN.fullmatch(pattern):
        return f"{_ANCHORS[bool(literal[1]), bool(literal[3])]} {shown(literal[2])}"
    return "fitting the task's pattern"


def either(words: list[str]) -> str:
    return joined(map(shown, words), "or")


def keyword_words(keywords: Keywords) -> str:
    entries = groups(keywords)
    return joined(f"either {either(words)}" if len(words) > 1 < len(entries) else either(words) for words in entries)


def _wanted_arguments(wanted: Mapping[str, Matcher]) -> str:
    phrases = [f"{name} {matcher_words(matcher)}" for name, matcher in wanted.items()]
    return "; ".join(phrases) if any(" or " in each or " and " in each for each in phrases) else joined(phrases)


def spec_words(spec: Spec) -> str:
    options = alternatives(spec)
    phrases = [
        ("any tool" if tool == ANY_TOOL else tool) + (f" with {_wanted_arguments(wanted)}" if wanted else "")
        for tool, wanted in options
    ]
    return ", or ".join(phrases) if any(wanted for _, wanted in options) else joined(phrases, "or")


def given_words(name: str, value: Any, width: int = 60) -> str:
    return f"no {name}" if value is None else f"{name} {shown(value, width)}"


def call_words(calls: Sequence[Made], named: Collection[str] = ()) -> str:
    """What the agent called. The first call has a sentence to itself, with only the `named` arguments if any are."""
    if not calls:
        return "It called no tool."
    others = [_one_call(call, ()) for call in calls[1:MOST_LISTED]]
    others += [f"and {len(calls) - MOST_LISTED} more"] if len(calls) > MOST_LISTED else []
    return f"It called {_one_call(calls[0], named)}." + (f" It also called {'; '.join(others)}." if others else "")


def _one_call(call: Made, named: Collection[str]) -> str:
    given = joined((given_words(name, call.arguments.get(name)) for name in named or call.arguments), most=MOST_LISTED)
    fate = " (rejected as malformed)" if call.rejected else " (it failed)" if call.failed else ""
    return f"{call.tool} with {given or 'no arguments'} in turn {call.turn}{fate}"
