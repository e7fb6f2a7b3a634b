"""What a reader of a score must also know, derived from the run."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from rig.analysis.closing import would_resume
from rig.analysis.score import Score, repeated_trials, unjudged_tasks
from rig.analysis.usage import Usage
from rig.schema.episode import Outcome
from rig.schema.run import DAMAGED, Run
from rig.schema.totals import UsageTotals
from rig.schema.units import plural

REPEATED_PREFILL_SHARE = 0.5


def marks(total: UsageTotals, usages: Sequence[Usage]) -> list[str]:
    found = {
        "shared": any(usage.shared for usage in usages),
        "throttled": any(usage.throttled for usage in usages),
        "leaked_markup": total.leaks > 0,
        "repeated_prefill": total.repeated_prefill > REPEATED_PREFILL_SHARE * total.prefill.tokens > 0,
    }
    return [mark for mark, holds in found.items() if holds]


def caveats(run: Run, score: Score, total: UsageTotals, usages: Sequence[Usage]) -> Iterator[str]:
    yield from run.pins.benchmark.caveats
    if (grader := run.pins.grader) and grader.identity() != run.pins.benchmark.identity():
        yield f"It was played on {run.pins.benchmark.source}, and re-scored under {grader.source}."
    yield from _damage(run)
    yield from _taken_over(run)
    if score.scored < score.planned:
        yield (
            f"{score.scored} of {score.planned} episodes are scored, a random sample of the plan. "
            f"Continue with: rig resume {run.path}"
        )
    if run.left_out:
        yield left_out_note(run.left_out)
    if unjudged := unjudged_tasks(run):
        yield (
            f"The score is an upper bound: {plural(unjudged, 'task')} had assertions that went unjudged. To have the"
            f" model of profile P grade them: rig rescore {run.path} --judge P"
        )
    if run.regrading and run.regrading.judge:
        yield f"Its assertions were judged afterwards, by '{run.regrading.judge.name}'."
    if timeouts := [episode for episode in run.episodes.values() if episode.outcome is Outcome.TIMEOUT]:
        longer = "" if any(would_resume(run, episode) for episode in timeouts) else " --task-timeout DURATION"
        yield f"{plural(len(timeouts), 'episode')} ran out of time. To go further: rig resume {run.path}{longer}"
    if errors := [
        episode for episode in run.episodes.values() if episode.outcome.is_error and episode.detail != DAMAGED
    ]:
        yield (
            f"{plural(len(errors), 'episode')} ended in an error that was not the agent's fault, the first because"
            f" {errors[0].detail[:300]}"
        )
    repeats, later = repeated_trials(each for each in run.episodes.values() if not run.tasks[each.task].varies)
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
            f"{total.repeated_prefill / total.prefill.tokens:.0%} of prefill was text that the server had already read:"
            " the prompt cache is being lost."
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
    if restarted := sum(bool({*episode.restarts} - {DAMAGED}) for episode in run.episodes.values()):
        yield f"{plural(restarted, 'episode')} began again, because the journal no longer matched the requests."
    if any(start.preflight is None for start in run.starts):
        yield "Preflight was skipped, so the server's settings were not checked against the profile."
    yield from dict.fromkeys(text for start in run.starts if start.preflight for text in start.preflight.warnings)
    if run.profile.note:
        yield run.profile.note


def left_out_note(tasks: Sequence[str]) -> str:
    return f"{plural(len(tasks), 'hard task')} would not fit the context, and went unplayed: {', '.join(tasks)}."


def _damage(run: Run) -> Iterator[str]:
    waiting = [episode for episode in run.episodes.values() if episode.detail == DAMAGED]
    again = sum(DAMAGED in episode.restarts and episode.detail != DAMAGED for episode in run.episodes.values())
    if waiting:
        remedy = "Import the results again." if run.manifest.is_imported else f"Play again with: rig resume {run.path}"
        yield (
            f"The journal has damaged or missing lines in {plural(len(waiting), 'episode')}, first in task"
            f" {waiting[0].task}. Such an episode counts as an error, and is never graded. {remedy}"
        )
    if again:
        yield f"{plural(again, 'episode')} had damaged or missing lines in the journal, and began again."
    if run.journal_gaps > len(waiting) + again:
        yield (
            f"The journal has damaged or missing lines in {plural(run.journal_gaps, 'place')}, and the rest was read."
            " Episodes that lost lines are played again. Any other lost line is left out."
        )


def _taken_over(run: Run) -> Iterator[str]:
    if run.manifest.probe or not any(start.command[1:2] == ("plan",) for start in run.starts):
        return
    created = datetime.fromisoformat(run.manifest.created).timestamp()
    count = sum(episode.spans[0].start < created for episode in run.episodes.values() if episode.spans)
    where = f" at {run.profile.url}" if run.profile.url else ""
    trust = "" if run.pins.agent.weights else " Its weights are unverified, so rig cannot tell if they changed since."
    yield f"{plural(count, 'episode')} came from the probe of `rig plan`, played by '{run.profile.name}'{where}.{trust}"


def _forgot_its_reasoning(run: Run) -> bool:
    if run.profile.agent.send_reasoning or run.manifest.is_imported:
        return False
    agents = (episode.totals("agent") for episode in run.episodes.values())
    # Apart from a leak, a count is missing only where there was thinking to count.
    return any(each.answers > 1 and (each.reasoning.known or each.reasoning.missing > each.leaks) for each in agents)
