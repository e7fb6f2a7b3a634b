"""Adding journal events up into a run. Reading a folder and playing a night both go through here."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from rig.schema.chat import Call, Message, Role
from rig.schema.episode import Episode, Key, Outcome, Span
from rig.schema.events import (
    Ended,
    Event,
    MessageEvent,
    ModelCallEvent,
    Planned,
    Regraded,
    Restarted,
    ServerRestarted,
    ServersStarted,
    Started,
)
from rig.schema.record import digest
from rig.schema.run import Run
from rig.schema.totals import UsageTotals

Progress = MessageEvent | ModelCallEvent


def fold_all(run: Run, events: Iterable[Event]) -> None:
    """Like `fold` for each event, but an episode's steps are added up in one go."""
    waiting: dict[Key, list[Progress]] = defaultdict(list)
    for event in events:
        if isinstance(event, Progress):
            waiting[event.task, event.trial].append(event)
            continue
        if isinstance(event, Started | Restarted | Ended) and (steps := waiting.pop((event.task, event.trial), None)):
            _put(run, _stepped(run.episodes[event.task, event.trial], steps))
        fold(run, event)
    for key, steps in waiting.items():
        _put(run, _stepped(run.episodes[key], steps))


def fold(run: Run, event: Event) -> None:
    match event:
        case ServersStarted():
            run.starts.append(event)
        case ServerRestarted():
            run.server_restarts.append(event)
        case Planned():
            run.tasks |= {task.id: task for task in event.tasks}
            run.trials = max(run.trials, event.trials)
            run.left_out = tuple(dict.fromkeys([*run.left_out, *event.left_out]))
            keys = [(task, trial) for trial in range(run.trials) for task in run.tasks]
            run.outcomes[Outcome.NOT_RUN] += len(keys) - len(run.episodes)
            run.episodes = {key: run.episodes.get(key) or Episode(*key) for key in keys}
        case Regraded():
            run.regrading = event.model_copy(update={"verdicts": (), "tasks": ()})
            run.tasks |= {task.id: task for task in event.tasks if task.id in run.tasks}
            for verdict in event.verdicts:
                before = run.episodes[verdict.task, verdict.trial]
                _put(run, replace(_judged(before, verdict), earlier_rewards=(*before.earlier_rewards, before.reward)))
        case MessageEvent() | ModelCallEvent():
            _put(run, _stepped(run.episodes[event.task, event.trial], [event]))
        case _:
            _put(run, _advanced(run.episodes[event.task, event.trial], event))


def conversations(run: Run, events: Iterable[Event]) -> Iterator[Episode]:
    """Each started episode with its steps, one at a time, so that a long run is never all in memory."""
    steps: dict[Key, list[Message | Call]] = {}
    restarts = Counter[Key]()
    for event in events:
        match event:
            case Started():
                steps.setdefault((event.task, event.trial), [])
            case MessageEvent() | ModelCallEvent():
                steps.setdefault((event.task, event.trial), []).append(_step(event))
            case Restarted():
                steps[event.task, event.trial] = []
                restarts[event.task, event.trial] += 1
            case Ended() if not _may_continue(event) and (key := (event.task, event.trial)) in run.episodes:
                if restarts[key] >= len(run.episodes[key].restarts):  # or it was found damaged, and played again
                    yield replace(run.episodes[key], steps=tuple(steps.pop(key, ())))
    yield from (replace(run.episodes[key], steps=tuple(rest)) for key, rest in steps.items() if key in run.episodes)


def _put(run: Run, episode: Episode) -> None:
    run.outcomes[run.episodes[episode.key].outcome] -= 1
    run.outcomes[episode.outcome] += 1
    run.episodes[episode.key] = episode


def _step(event: Progress) -> Message | Call:
    return event.message if isinstance(event, MessageEvent) else event.call


def _until(episode: Episode, at: float) -> tuple[Span, ...]:
    return (*episode.spans[:-1], episode.spans[-1]._replace(end=at)) if episode.spans else ()


def _last_prompt(episode: Episode, role: Role) -> int | None:
    calls = (step for step in reversed(episode.steps) if isinstance(step, Call))
    return next((call.meter.prompt_tokens for call in calls if call.role == role and not call.fault), None)


def _stepped(episode: Episode, events: Sequence[Progress]) -> Episode:
    called = [event for event in events if isinstance(event, ModelCallEvent)]
    prompts = {role: _last_prompt(episode, role) for role in {event.call.role for event in called}}
    added: dict[Role, list[UsageTotals]] = defaultdict(list)
    charged = episode.charged_seconds
    for event in called:
        call, charged = event.call, charged + event.charged_seconds
        added[call.role].append(UsageTotals.of(call, prompts[call.role]))
        prompts |= {} if call.fault else {call.role: call.meter.prompt_tokens}
    return replace(
        episode,
        spans=_until(episode, events[-1].at),
        steps=(*episode.steps, *map(_step, events)),
        role_totals=episode.role_totals
        | {role: UsageTotals.sum([episode.totals(role), *each]) for role, each in added.items()},
        charged_seconds=charged,
        turns=episode.turns + sum(event.call.role != "judge" and event.call.is_answer for event in called),
    )


def _advanced(episode: Episode, event: Started | Restarted | Ended) -> Episode:
    if isinstance(event, Started):
        # One that is already in the score stays there while it is continued; leaving it out would flatter.
        outcome = episode.outcome if episode.outcome.is_scored else Outcome.INTERRUPTED
        spans = (*episode.spans, Span(event.at, event.at, event.node))
        return replace(episode, outcome=outcome, spans=spans, limit=event.limit, drawn=event.drawn or episode.drawn)
    if isinstance(event, Restarted):
        return replace(episode, steps=(), charged_seconds=0, turns=0, restarts=(*episode.restarts, event.reason))
    episode = replace(episode, spans=_until(episode, event.at))
    if event.outcome is Outcome.INTERRUPTED and episode.outcome.is_scored:
        return episode
    # Dropping what is finished holds a long run's memory flat.
    steps = episode.steps if _may_continue(event) else ()
    return replace(_judged(episode, event), transcript=_transcript(episode.steps), steps=steps)


def _judged(episode: Episode, end: Ended) -> Episode:
    return replace(
        episode, outcome=end.outcome, detail=end.detail, grade=end.grade, resumable=end.resumable, is_whole=end.is_whole
    )


def _may_continue(end: Ended) -> bool:
    return end.resumable or end.outcome in (Outcome.TIMEOUT, Outcome.INTERRUPTED)


def _transcript(steps: tuple[Message | Call, ...]) -> str:
    """Ids of tool calls are left out, since servers draw them at random."""
    replies = [step.reply for step in steps if isinstance(step, Call) and step.is_answer and step.role != "judge"]
    return digest([(reply.content, [(call.name, call.arguments) for call in reply.tool_calls]) for reply in replies])[
        :16
    ]
