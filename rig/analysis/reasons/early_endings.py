"""Why an episode ended without a grade."""

from collections import defaultdict
from collections.abc import Sequence

from rig.analysis.reasons.causes import Cause, line, speaker
from rig.analysis.reasons.reference_calls import MadeCall
from rig.schema.chat import Call, Message
from rig.schema.episode import Episode, Outcome

MIN_REPEATS = 3
CYCLE = 6  # a call that comes again within so many of its speaker's turns is a repeat

_HAPPENED = {
    Outcome.BAD_REPLY: "The agent's reply could not be used",
    Outcome.LOOP: "The conversation kept repeating itself",
    Outcome.STEP_LIMIT: "The episode reached its step limit",
    Outcome.CONTEXT_OVERFLOW: "The conversation outgrew the agent's context",
    Outcome.TIMEOUT: "The episode reached its time limit",
    Outcome.SIMULATOR_ERROR: "The simulated customer failed",
    Outcome.SERVER_ERROR: "The episode ended in a server error",
    Outcome.GRADER_ERROR: "The episode could not be graded",
    Outcome.INTERRUPTED: "The episode has not ended: it was stopped, or is still being played",
}
_RAN_ON = (Outcome.LOOP, Outcome.STEP_LIMIT, Outcome.CONTEXT_OVERFLOW, Outcome.TIMEOUT)
_REPLIES = {Outcome.BAD_REPLY: "agent", Outcome.SIMULATOR_ERROR: "user"}
_IMPORTED = "tau2 ended it with "


def problem(episode: Episode) -> str:
    detail, happened = episode.detail.rstrip("."), _HAPPENED[episode.outcome]
    if detail.endswith(("too many tool errors", "too_many_errors")):
        return "The episode was stopped after too many tool errors."
    if detail.startswith(_IMPORTED) and not episode.outcome.is_error:
        return f"{happened}."
    if detail.startswith("the ") and episode.outcome not in (Outcome.GRADER_ERROR, Outcome.CONTEXT_OVERFLOW):
        return f"T{detail[1:]}."
    return f"{happened}: {detail}." if detail and episode.outcome is not Outcome.CONTEXT_OVERFLOW else f"{happened}."


def cause(episode: Episode, conversation: Sequence[Message], made: Sequence[MadeCall]) -> Cause:
    happened = problem(episode)
    if episode.outcome in _RAN_ON and (repeats := _repeats(conversation, made)):
        first = repeats[0]
        refused = "refused " if first.is_refused else ""
        repeated = f"{speaker(first.by)} made the same {refused}call of {first.call.name} {len(repeats)} times."
        reason = line(repeated) if episode.outcome is Outcome.LOOP else line(repeated, _brief(episode, happened))
        return Cause.at(repeats[1], "repeated call", reason)
    last = episode.steps[-1] if episode.steps else None
    # A call that failed has no message, so the conversation's last is not the one at fault.
    if isinstance(last, Call) and not last.fault and last.role == _REPLIES.get(episode.outcome):
        broken = (at for at, call in enumerate(last.reply.tool_calls) if not call.name or call.parsed() is None)
        if (call := next(broken, None)) is not None or last.reply.is_empty:
            if episode.detail.startswith(_IMPORTED):  # tau2 does not say what was wrong with it
                happened = f"{speaker(last.role)}'s {'reply was empty' if call is None else 'tool call was broken'}."
            return Cause(line(happened), "bad reply", len(conversation) - 1, call)
    return Cause(line(happened))


def _brief(episode: Episode, happened: str) -> str:
    return happened if "tool errors" in happened else f"{_HAPPENED[episode.outcome]}."


def _repeats(conversation: Sequence[Message], made: Sequence[MadeCall]) -> list[MadeCall]:
    """The longest run of one call with one result, among those that last to the end."""
    turns, counts = [], defaultdict[str, int](int)
    for message in conversation:
        counts[message.speaker] += 1
        turns.append(counts[message.speaker])
    runs: dict[tuple[str, str, str | None], list[MadeCall]] = defaultdict(list)
    results: dict[str, str | None] = {}
    for each in made:
        text = each.call.canonical()
        if each.result:  # the last call may have been stopped before its result
            results[text] = each.result.content
        run = runs[each.by, text, results.get(text)]
        if run and turns[each.message] - turns[run[-1].message] > CYCLE:
            run.clear()
        run.append(each)
    lasting = (run for run in runs.values() if counts[run[-1].by] - turns[run[-1].message] < CYCLE)
    return max((run for run in lasting if len(run) >= MIN_REPEATS), key=len, default=[])
