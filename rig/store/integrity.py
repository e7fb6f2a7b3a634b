"""Finding the episodes that have lost a line of the journal, so that the others stand and those are played again."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import takewhile

from rig.schema.episode import Key, Outcome
from rig.schema.events import (
    Ended,
    EpisodeEvent,
    Event,
    MessageEvent,
    ModelCallEvent,
    Planned,
    Regraded,
    Restarted,
    ServersStarted,
    Started,
)
from rig.schema.run import DAMAGED, Manifest
from rig.store.encoding import Line, Seq

MAX_TRIALS = 1000


def damaged_end(key: Key, at: float) -> Ended:
    """An error keeps the episode in the denominator, and leaves its verdict open."""
    return Ended(at=at, task=key[0], trial=key[1], outcome=Outcome.GRADER_ERROR, detail=DAMAGED, resumable=True)


class Integrity:
    """Follows one journal's numbering: while it is read, and then while it is added to."""

    def __init__(self, manifest: Manifest) -> None:
        self.gaps = 0  # places where lines are damaged or missing
        self.damaged: set[Key] = set()  # lines are missing from their midst, so they must be restarted
        self._manifest, self._catalogue = manifest, {task.id: task for task in manifest.catalogue}
        self._lines, self._own_lines = 0, Counter[Key]()
        self._tasks: dict[str, None] = {}
        self._trials = 0
        self._last_at: dict[Key, float] = {}
        self._playing: set[Key] = set()  # started since the servers last came up, and not ended
        self._unfinished: set[Key] = set()  # those, and the ones that a stop interrupted
        self._suspects: set[Key] = set()  # unfinished at a gap; an episode's next line tells whether it lost one
        self._unstarted: list[Key] = []  # at the last gap, which may have held all their lines

    def next_seq(self, event: Event) -> Seq:
        return Seq(self._lines, self._own_lines[event.task, event.trial] if isinstance(event, EpisodeEvent) else 0)

    def count(self, event: Event, seq: Seq) -> None:
        self._lines = seq.journal + 1
        if isinstance(event, EpisodeEvent):
            self._own_lines[event.task, event.trial] = seq.episode + 1
        if isinstance(event, Restarted):
            self.damaged.discard((event.task, event.trial))

    def checked(self, lines: Iterable[Line | None]) -> Iterator[Event]:
        """The events, with a plan for each episode, and an error in place of the end of each damaged one."""
        unreadable = False
        for line in lines:
            if line and not unreadable and self._takes_as_next_step(line):
                yield line.event
                continue
            if line is None or not self._is_plausible(line):
                unreadable = True
                continue
            event, seq = line
            if seq.journal != self._lines if seq else unreadable or self._skips_a_line(event):
                self._note_gap()
            unreadable = False
            if isinstance(event, EpisodeEvent):
                yield from self._before(event, seq)
            self.count(event, seq or self.next_seq(event))
            yield self._followed(event)
        if unreadable:
            self._note_gap()
            self._lines += 1  # so that the gap still shows once lines are added
        # A suspect with no later line lost only its last ones, so it can continue from the rest.
        yield from (damaged_end(key, self._last_at.get(key, 0)) for key in sorted(self.damaged | self._suspects))

    def _takes_as_next_step(self, line: Line) -> bool:
        """A quick way for nearly every line: a call or message of an episode in play, in a journal with no gap."""
        event, seq = line
        if self.gaps or not (type(event) is ModelCallEvent or type(event) is MessageEvent):
            return False
        key = event.task, event.trial
        if key not in self._playing or (seq and seq != (self._lines, self._own_lines[key])):
            return False
        self._lines += 1
        self._own_lines[key] += 1
        self._last_at[key] = event.at
        return True

    def _is_planned(self, event: EpisodeEvent) -> bool:
        return event.task in self._tasks and 0 <= event.trial < self._trials

    def _is_plausible(self, line: Line) -> bool:
        """An episode that no plan names is real only if its plan may have been lost."""
        event, seq = line
        if isinstance(event, Regraded):
            return all(verdict.task in self._catalogue or self._is_planned(verdict) for verdict in event.verdicts)
        if not isinstance(event, EpisodeEvent) or self._is_planned(event):
            return True
        is_after_gap = not seq or self.gaps > 0 or seq.journal != self._lines
        return is_after_gap and event.task in self._catalogue and 0 <= event.trial < MAX_TRIALS

    def _skips_a_line(self, event: Event) -> bool:
        """What shows a missing `planned`, `started` or `ended` where the lines have no numbers."""
        if not isinstance(event, EpisodeEvent) or self._manifest.is_imported:
            return False
        if not isinstance(event, Started):
            return (event.task, event.trial) not in self._playing
        is_alone = self._manifest.pins.concurrency == 1 and event.node is None
        never_ended = self._playing - self._suspects - self.damaged
        return (is_alone and bool(never_ended)) or (not self.gaps and not self._is_planned(event))

    def _note_gap(self) -> None:
        self.gaps += 1
        self._suspects |= self._unfinished
        planned = ((task, trial) for trial in range(self._trials) for task in self._tasks)
        self._unstarted = [key for key in planned if key not in self._last_at]

    def _before(self, event: EpisodeEvent, seq: Seq | None) -> Iterator[Event]:
        key = (event.task, event.trial)
        if not self._is_planned(event):
            tasks = () if event.task in self._tasks else (self._catalogue[event.task],)
            yield self._followed(Planned(at=event.at, tasks=tasks, trials=event.trial + 1))
        is_first_after_gap = key in self._unstarted
        if is_first_after_gap:  # episodes start in the plan's order, so those ahead of this one were played
            self._suspects.update(takewhile(key.__ne__, self._unstarted))
            self._unstarted = []
        is_suspect = key in self._suspects
        self._suspects.discard(key)
        if seq:
            has_lost = seq.episode != self._own_lines[key]
        else:
            has_lost = is_suspect or (is_first_after_gap and not isinstance(event, Started))
        if has_lost or (isinstance(event, Ended) and event.detail == DAMAGED):
            self.damaged.add(key)
        if (is_suspect or key in self.damaged) and isinstance(event, Started | Restarted):
            yield damaged_end(key, self._last_at.get(key, 0))  # as the resume that wrote this line found it

    def _followed(self, event: Event) -> Event:
        if isinstance(event, Planned):
            self._tasks |= dict.fromkeys(task.id for task in event.tasks)
            self._trials = max(self._trials, event.trials)
        elif isinstance(event, ServersStarted):
            self._playing.clear()
        elif isinstance(event, Regraded):
            sound = [each for each in event.verdicts if self._is_planned(each)]
            sound = [each for each in sound if (each.task, each.trial) not in self.damaged]
            return event.model_copy(update={"verdicts": tuple(sound)})
        elif isinstance(event, EpisodeEvent) and not isinstance(event, Restarted):
            key = (event.task, event.trial)
            self._last_at[key] = event.at
            self._playing.add(key)
            self._unfinished.add(key)
            if isinstance(event, Ended):
                self._playing.discard(key)
                if event.outcome is not Outcome.INTERRUPTED:
                    self._unfinished.discard(key)
                return damaged_end(key, event.at) if key in self.damaged else event
        return event
