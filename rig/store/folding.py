"""Adding journal events up into a run. Reading a folder and playing a night both go through here."""

from collections.abc import Callable
from dataclasses import replace

from rig.protocol.chat import Call, Message, Role
from rig.protocol.episode import Episode, Key, Outcome
from rig.protocol.events import (
    AnyEpisodeEvent,
    Called,
    Ended,
    Event,
    Noted,
    Planned,
    Restarted,
    ServerRestarted,
    Sitting,
    Started,
)
from rig.protocol.record import digest
from rig.protocol.run import Run
from rig.protocol.tally import Tally

# Which finished episodes keep their conversation. Dropping the rest holds a long run's memory flat.
Keep = Callable[[Key], bool]


def fold(run: Run, event: Event, keep: Keep) -> None:
    match event:
        case Sitting():
            run.sittings.append(event)
        case ServerRestarted():
            run.server_restarts.append(event)
        case Planned():
            run.tasks |= {task.id: task for task in event.tasks}
            run.trials = max(run.trials, event.trials)
            keys = [(task, trial) for trial in range(run.trials) for task in run.tasks]
            run.outcomes[Outcome.NOT_RUN] += len(keys) - len(run.episodes)
            run.episodes = {key: run.episodes.get(key) or Episode(*key) for key in keys}
        case _:
            before = run.episodes[event.task, event.trial]
            after = run.episodes[before.key] = _advanced(before, event, keep)
            run.outcomes[before.outcome] -= 1
            run.outcomes[after.outcome] += 1


def _advanced(episode: Episode, event: AnyEpisodeEvent, keep: Keep) -> Episode:
    if isinstance(event, Started):
        # One that is already in the score stays there while it is continued; leaving it out would flatter.
        outcome = episode.outcome if episode.outcome.is_scored else Outcome.INTERRUPTED
        spans = (*episode.spans, (event.at, event.at))
        return replace(episode, outcome=outcome, spans=spans, limit=event.limit, node=event.node)
    spans = (*episode.spans[:-1], (episode.spans[-1][0], event.at)) if episode.spans else ()
    match event:
        case Noted():
            return replace(episode, spans=spans, steps=(*episode.steps, event.message))
        case Called(call=call):
            tally = Tally.of(call, _last_prompt_tokens(episode, call.role))
            return replace(
                episode,
                spans=spans,
                steps=(*episode.steps, call),
                tallies={**episode.tallies, call.role: episode.tally(call.role) + tally},
                charged_seconds=episode.charged_seconds + event.charged_seconds,
                turns=episode.turns + (call.role != "judge" and call.is_answer),
            )
        case Restarted():
            restarts = (*episode.restarts, event.reason)
            return replace(episode, spans=spans, steps=(), charged_seconds=0, turns=0, restarts=restarts)
        case Ended(outcome=Outcome.INTERRUPTED) if episode.outcome.is_scored:
            return replace(episode, spans=spans)
        case Ended():
            may_continue = event.resumable or event.outcome in (Outcome.TIMEOUT, Outcome.INTERRUPTED)
            return replace(
                episode,
                spans=spans,
                outcome=event.outcome,
                detail=event.detail,
                grade=event.grade,
                resumable=event.resumable,
                transcript=_transcript(episode.steps),
                steps=episode.steps if may_continue or keep(episode.key) else (),
            )


def _last_prompt_tokens(episode: Episode, role: Role) -> int | None:
    calls = (step for step in reversed(episode.steps) if isinstance(step, Call) and step.role == role)
    return next((call.meter.prompt_tokens for call in calls if call.fault is None), None)


def _transcript(steps: tuple[Message | Call, ...]) -> str:
    """Ids of tool calls are left out, since servers draw them at random."""
    replies = [step.reply for step in steps if isinstance(step, Call) and step.is_answer and step.role != "judge"]
    return digest([(reply.content, [(call.name, call.arguments) for call in reply.tool_calls]) for reply in replies])[
        :16
    ]
