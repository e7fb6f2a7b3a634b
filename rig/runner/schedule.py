"""Which episode is played next, and under what limit."""

from bisect import insort
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from rig.analysis.limits import has_work as has_work
from rig.analysis.limits import is_evidence, measured_limit
from rig.schema.episode import Episode, Key, Limit, Outcome
from rig.schema.hardware import Speeds
from rig.schema.run import Run

RECENT_EPISODES = 200


class TimeLimits:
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


class Schedule:
    """Stopped episodes first. Then trial by trial: every task has its turn, and then the parked ones continue."""

    def __init__(self, runs: Callable[[], Sequence[Run]], task_timeout: float | None) -> None:
        self._runs, self._task_timeout = runs, task_timeout
        self._places: dict[str, int] = {}
        self._queue: list[tuple[int, bool, int, Key]] = []

    def add(self, keys: Iterable[Key], only_parked: bool = False) -> None:
        for key in keys:
            episodes = [run.episodes[key] for run in self._runs()]
            due = [each for each in episodes if has_work(each, self._task_timeout)]
            parked = [each.outcome is Outcome.TIMEOUT for each in due]
            place = self._places.setdefault(key[0], len(self._places))
            if any(parked) if only_parked else due:
                is_parked = only_parked or all(parked)
                is_begun = not is_parked and any(each.outcome is not Outcome.NOT_RUN for each in episodes)
                insort(self._queue, (-1 if is_begun else key[1], is_parked, place, key))

    def peek(self, suits: Callable[[Key], bool]) -> Key | None:
        return next((key for *_, key in self._queue if suits(key)), None)

    def take(self, suits: Callable[[Key], bool]) -> Key | None:
        found = next((index for index, (*_, key) in enumerate(self._queue) if suits(key)), None)
        return None if found is None else self._queue.pop(found)[-1]
