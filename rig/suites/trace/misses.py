"""What the agent did in place of a call that a check wants. Nothing here decides a grade."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rig.schema.episode import EpisodeOver
from rig.schema.wording import joined
from rig.suites.trace.calls import Made, Position, Spec, Trace, alternatives
from rig.suites.trace.phrases import call_words, given_words, matcher_words, spec_words
from rig.suites.trace.predicates import Predicate
from rig.suites.trace.values import Matcher, matches

_ONE_LINE = 130


class Evidence(NamedTuple):
    """What the agent did, and where."""

    detail: str
    position: Position | None = None


def accepted_specs(checks: Sequence[Predicate]) -> Iterator[Spec]:
    """The calls that some check asks for or allows."""
    for check in checks:
        yield from filter(None, [check.calls, check.succeeds, check.only_calls, check.arg_equals])
        yield from check.calls_each or check.parallel_in_one_turn or check.order or []
        yield from [check.call_count.of] if check.call_count and check.call_count.max != 0 else []
        yield from accepted_specs(check.all or check.any or [])


def miss(specs: Sequence[Spec], trace: Trace) -> Evidence:
    """For specs that no call met: the nearest call of the right tool, or else what was left out."""
    options = [option for spec in specs for option in alternatives(spec)]
    near = [
        (wrong, call, wanted)
        for call in trace.attempts
        for tool, wanted in options
        if tool == call.tool
        and ((wrong := _wrong_arguments(wanted, call)) or call.rejected)
        and not _is_excused(call, wrong, trace)
    ]
    if near:
        _, call, wanted = min(near, key=lambda each: len(each[0]))
        return wrong_call(call, wanted)
    if not trace.attempts:
        return Evidence(call_words([]))
    tools = {tool for tool, _ in options}
    if any(call.tool in tools for call in trace.attempts):
        return Evidence(
            f"It made no {'further ' * bool(first_fitting(specs[:1], trace))}call of {spec_words(specs[0])}."
        )
    absent = spec_words([*dict.fromkeys(tool for tool, _ in alternatives(specs[0]))])
    if stray := first_stray(trace.attempts, trace):
        return Evidence(f"It called {stray.tool}, and not {absent}. {call_words(trace.attempts)}", stray.position)
    return Evidence(f"It never called {absent}. {call_words(trace.attempts)}")


def wrong_call(call: Made, wanted: Mapping[str, Matcher]) -> Evidence:
    if not (wrong := _wrong_arguments(wanted, call)):
        return Evidence(call_words([call]), call.position)
    given = joined(given_words(name, call.arguments.get(name), 160) for name in wrong)
    right = "; ".join(f"{name} {matcher_words(wanted[name])}" for name in wrong)
    detail = f"It called {call.tool} with {given}, where the check has {right}."
    if len(detail) > _ONE_LINE:
        detail = f"It called {call.tool} with the wrong {joined(wrong)}. It gave {given}, where the check has {right}."
    return Evidence(detail, call.position)


def _wrong_arguments(wanted: Mapping[str, Matcher], call: Made) -> list[str]:
    def holds(name: str) -> bool:
        try:
            return matches(wanted[name], call.arguments.get(name))
        except EpisodeOver:  # a slow pattern that the verdict never reached must not cost the episode its grade
            return False

    return [name for name in wanted if not holds(name)]


def first_stray(calls: Sequence[Made], trace: Trace) -> Made | None:
    """One that no check names. Over several turns, such a call may have been a fair step on the way."""
    return next((call for call in calls if not _is_named(call, trace.accepted)), None) if trace.is_one_reply else None


def first_fitting(specs: Sequence[Spec], trace: Trace) -> Made | None:
    return next((call for call in trace.calls if _is_named(call, specs)), None)


def _is_named(call: Made, specs: Sequence[Spec]) -> bool:
    """Whether a spec names its tool and accepts its arguments."""
    options = (option for spec in specs for option in alternatives(spec))
    return any(tool == call.tool and not _wrong_arguments(wanted, call) for tool, wanted in options)


def _is_excused(call: Made, wrong: list[str], trace: Trace) -> bool:
    """Another check accepts those very values, or the call came to nothing and the agent tried again."""
    is_accepted = any(
        tool == call.tool and wanted.keys() & wrong and not _wrong_arguments(wanted, call)
        for spec in trace.accepted
        for tool, wanted in alternatives(spec)
    )
    return is_accepted or (call.failed and any(each.tool == call.tool and each.turn > call.turn for each in trace.work))
