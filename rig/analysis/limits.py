"""How long an episode may take. PROTOCOL.md has the rule, and docs/performance.md its back-test."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

from rig.schema.chat import Call
from rig.schema.episode import Episode, Limit, Outcome
from rig.schema.hardware import Speeds

MEDIANS = 4
MIN_GRADED = 5
MIN_SECONDS = 10
RECENT_EPISODES = 200
# Until enough episodes are graded. The calls bound a quick model, which could argue for long within the tokens.
GENERATED_TOKENS, PROMPT_TOKENS, CALLS = 100_000, 32_000, 80


@dataclass(frozen=True)
class Allowance:
    """The work after which a timeout counts as a failure. It is not a time, so speed has no part in it."""

    tokens: int = GENERATED_TOKENS  # by the agent
    calls: int = 2 * CALLS  # by both speakers; the only bound where a server gives no token counts

    @classmethod
    def shared_by(cls, episodes: Iterable[Episode]) -> "Allowance":
        """More than any pass needed, or a fast profile could pass where its slow twin is cut off."""
        passes = [episode for episode in episodes if episode.passed]
        return cls(
            tokens=max([cls.tokens, *(each.totals("agent").completion.known + 1 for each in passes)]),
            calls=max([cls.calls, *(each.turns + 1 for each in passes)]),
        )

    def share_used(self, episode: Episode) -> float:
        """Of an unfinished episode. A reply that was cut is generated again, so only whole ones count."""
        replies = (step for step in episode.steps if isinstance(step, Call) and step.is_answer)
        tokens = sum(call.meter.completion_tokens or 0 for call in replies if call.role == "agent")
        return max(tokens / self.tokens, episode.turns / self.calls)

    def leaves_open(self, episode: Episode) -> bool:
        """Whether a comparison must allow for either result of the episode."""
        return self.share_used(episode) < 1 if episode.outcome is Outcome.TIMEOUT else episode.outcome.is_open


def is_evidence(episode: Episode) -> bool:
    """An episode that broke early says nothing of how long one takes. One that was cut counts at its limit."""
    return episode.outcome.is_graded or episode.outcome is Outcome.TIMEOUT


def measured_limit(evidence: Sequence[Episode], speeds: Speeds, max_tokens: int) -> Limit:
    graded = sum(episode.outcome.is_graded for episode in evidence)
    decode = speeds.decode_tps
    if graded >= MIN_GRADED:
        seconds, source = max(
            (
                MEDIANS * median(each.charged_seconds for each in evidence),
                f"{MEDIANS} times the median of {len(evidence)} episodes",
            ),
            (max((each.charged_seconds for each in evidence if each.passed), default=0), "the longest pass so far"),
            (max_tokens / decode if decode else 0, "one reply of the full token cap"),
            (MIN_SECONDS, "the shortest limit"),
        )
        return Limit(seconds=seconds, source=source)
    if not decode:
        return Limit(seconds=None, calls=CALLS, source=f"{CALLS} calls, as no speed is measured yet")
    seconds = GENERATED_TOKENS / decode + PROMPT_TOKENS / (speeds.prefill_tps or decode)
    source = f"{GENERATED_TOKENS:,} tokens at {decode:.3g} tok/s, or {CALLS} calls"
    return Limit(seconds=max(seconds, MIN_SECONDS), calls=CALLS, source=source)


def is_spent(limit: Limit, seconds: float, calls: int) -> bool:
    return (limit.seconds is not None and seconds >= limit.seconds) or (
        limit.calls is not None and calls >= limit.calls
    )


def next_limit(episode: Episode, current: Limit) -> Limit | None:
    """The limit under which an episode starts or continues, or None if it has had all its time."""
    used = episode.charged_seconds, episode.turns
    if current.final:
        return None if is_spent(current, *used) else current
    if episode.limit is None:
        return current
    if not is_spent(episode.limit, *used):
        return episode.limit
    seconds = current.seconds and 2 * max(current.seconds, episode.charged_seconds)
    if not episode.limit.final:
        calls = current.calls and 2 * current.calls
        return Limit(seconds=seconds, calls=calls, source=f"twice {current.source}", final=True)
    if (allowance := Allowance()).share_used(episode) < 1:
        source = f"twice the time it had already used, or {allowance.calls} calls"
        return Limit(seconds=seconds, calls=allowance.calls, source=source, final=True)
    return None


def has_work(episode: Episode, task_timeout: float | None) -> bool:
    """Whether `rig resume` would play it."""
    if episode.outcome is Outcome.TIMEOUT:
        current = Limit.users(task_timeout) if task_timeout else Limit(seconds=None, source="")
        return next_limit(episode, current) is not None
    return episode.resumable or not episode.outcome.is_scored


class TimeLimits:
    """The limits of one series on one kind of hardware, which each episode refines."""

    def __init__(
        self, history: Iterable[Episode], max_tokens: int, task_timeout: float | None, earlier_speeds: Speeds
    ) -> None:
        self._evidence = deque(filter(is_evidence, history), maxlen=RECENT_EPISODES)
        self._max_tokens, self._task_timeout, self.earlier_speeds = max_tokens, task_timeout, earlier_speeds

    def current(self, speeds: Speeds) -> Limit:
        if self._task_timeout:
            return Limit.users(self._task_timeout)
        return measured_limit(self._evidence, speeds, self._max_tokens)

    def limit_for(self, episode: Episode, speeds: Speeds) -> Limit:
        current = self.current(speeds)
        # One that was stopped just as its time ran out is played only to be recorded as a timeout.
        return next_limit(episode, current) or (current if current.final else episode.limit or current)

    def learn(self, before: Episode, after: Episode) -> None:
        if before in self._evidence:  # it had timed out, and must not count twice
            self._evidence.remove(before)
        if is_evidence(after):
            self._evidence.append(after)
