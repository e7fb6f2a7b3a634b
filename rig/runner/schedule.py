"""Which episode is played next, and under what limit."""

import heapq
from collections import deque
from collections.abc import Iterable

from rig.analysis.limits import is_evidence, measured_limit, next_limit
from rig.protocol.episode import Episode, Key, Limit, Outcome
from rig.protocol.hardware import Speeds
from rig.protocol.run import Run

RECENT_EPISODES = 200


class Pace:
    """The limits of one series on one kind of hardware."""

    def __init__(self, history: Iterable[Episode], max_tokens: int, task_timeout: float | None) -> None:
        self._evidence = deque(filter(is_evidence, history), maxlen=RECENT_EPISODES)
        self._max_tokens, self._task_timeout = max_tokens, task_timeout

    def limit(self, speeds: Speeds) -> Limit:
        if self._task_timeout:
            return Limit.users(self._task_timeout)
        return measured_limit(self._evidence, speeds, self._max_tokens)

    def learn(self, before: Episode, after: Episode) -> None:
        if before in self._evidence:  # it was parked, and must not count twice
            self._evidence.remove(before)
        if is_evidence(after):
            self._evidence.append(after)


def has_work(episode: Episode, task_timeout: float | None) -> bool:
    if episode.outcome is Outcome.TIMEOUT:
        current = Limit.users(task_timeout) if task_timeout else Limit(seconds=None, source="")
        return next_limit(episode, current) is not None
    return episode.resumable or not episode.outcome.is_scored


class Schedule:
    """Stopped episodes first. Then trial by trial: every task has its turn, and then the parked ones continue."""

    def __init__(self, run: Run, keys: Iterable[Key], task_timeout: float | None) -> None:
        self._run, self._task_timeout = run, task_timeout
        self._place = {task: place for place, task in enumerate(run.tasks)}
        self._queue: list[tuple[int, bool, int, Key]] = []
        for key in keys:
            self.add(key)

    def __len__(self) -> int:
        return len(self._queue)

    def add(self, key: Key) -> None:
        episode = self._run.episodes[key]
        if has_work(episode, self._task_timeout):
            is_parked = episode.outcome is Outcome.TIMEOUT
            trial = episode.trial if is_parked or episode.outcome is Outcome.NOT_RUN else -1
            heapq.heappush(self._queue, (trial, is_parked, self._place[episode.task], key))

    def take(self) -> Episode:
        return self._run.episodes[heapq.heappop(self._queue)[-1]]
