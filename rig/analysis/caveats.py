"""What a reader of a score must also know, derived from the run."""

from collections.abc import Iterator, Sequence

from rig.analysis.score import Score, repeated_trials, unjudged_tasks
from rig.analysis.usage import Usage
from rig.protocol.episode import Outcome
from rig.protocol.run import Run
from rig.protocol.tally import Tally
from rig.protocol.units import plural

REPEATED_PREFILL_SHARE = 0.5


def marks(total: Tally, usages: Sequence[Usage]) -> list[str]:
    found = {
        "shared": any(usage.shared for usage in usages),
        "throttled": any(usage.throttled for usage in usages),
        "leaked_markup": total.leaks > 0,
        "repeated_prefill": total.repeated_prefill > REPEATED_PREFILL_SHARE * total.prefill.tokens > 0,
    }
    return [mark for mark, holds in found.items() if holds]


def caveats(run: Run, score: Score, total: Tally, usages: Sequence[Usage]) -> Iterator[str]:
    yield from run.pins.benchmark.caveats
    if (grader := run.pins.grader) and grader.identity() != run.pins.benchmark.identity():
        yield f"It was played on {run.pins.benchmark.source}, and re-scored under {grader.source}."
    if score.scored < score.planned:
        yield (
            f"{score.scored} of {score.planned} episodes are scored, a random sample of the plan. "
            f"Continue with: rig resume {run.path}"
        )
    if unjudged := unjudged_tasks(run):
        yield (
            f"The score is an upper bound: {plural(unjudged, 'task')} had assertions that went unjudged. --judge P"
            " grades them."
        )
    if timeouts := run.outcomes[Outcome.TIMEOUT]:
        yield (
            f"{plural(timeouts, 'episode')} ran out of time. To go further: rig resume {run.path} --task-timeout"
            " DURATION"
        )
    if errors := [episode for episode in run.episodes.values() if episode.outcome.is_error]:
        yield (
            f"{plural(len(errors), 'episode')} broke through no fault of the agent's, first because"
            f" {errors[0].detail[:300]}"
        )
    repeats, later = repeated_trials(run.episodes.values())
    if repeats > later / 2:
        yield (
            f"{repeats} of {plural(later, 'later trial')} repeated an earlier one word for word, so more trials add "
            "little. Sampling (a temperature above 0) or another domain would add evidence."
        )
    if total.truncated:
        yield f"{total.truncated} of {plural(total.calls, 'call')} ended at the token cap or the context's end."
    if _forgot_its_reasoning(run):
        yield (
            "The agent's earlier reasoning was not sent back to it, as in tau2. Some models are trained to see it: set"
            " send_reasoning = true under [agent]."
        )
    found = marks(total, usages)
    if "leaked_markup" in found:
        yield f"{plural(total.leaks, 'call')} left tool or thinking markup in the text. Check the profile's parsers."
    if "repeated_prefill" in found:
        yield (
            f"{total.repeated_prefill / total.prefill.tokens:.0%} of prefill was prompts processed again: the prompt"
            " cache is being lost."
        )
    for mark, state in (("shared", "shared with other programs"), ("throttled", "throttled")):
        if count := sum(bool(getattr(usage, mark)) for usage in usages):
            yield f"The box was {state} during {plural(count, 'episode')}, so speeds there are low."
    if run.pins.concurrency > 1:
        yield f"{run.pins.concurrency} episodes ran at once: each one's speed and energy are shared with the others'."
    if run.server_restarts:
        yield (
            f"The server was restarted {plural(len(run.server_restarts), 'time')}, first because"
            f" {run.server_restarts[0].cause}."
        )
    if restarted := sum(bool(episode.restarts) for episode in run.episodes.values()):
        yield f"{plural(restarted, 'episode')} began again, because the journal no longer matched the requests."
    if any(sitting.preflight is None for sitting in run.sittings):
        yield "Preflight was skipped, so the server's settings were not checked against the profile."
    yield from dict.fromkeys(
        text for sitting in run.sittings if sitting.preflight for text in sitting.preflight.warnings
    )
    if run.profile.note:
        yield run.profile.note


def _forgot_its_reasoning(run: Run) -> bool:
    if run.profile.agent.send_reasoning or run.manifest.is_imported:
        return False
    agents = (episode.tally("agent") for episode in run.episodes.values())
    # Apart from a leak, a count is missing only where there was thinking to count.
    return any(each.answers > 1 and (each.reasoning.known or each.reasoning.missing > each.leaks) for each in agents)
