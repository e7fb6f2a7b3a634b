"""How long an episode may take. PROTOCOL.md has the rule, and docs/performance.md its back-test."""

from collections.abc import Sequence
from statistics import median

from rig.protocol.episode import Episode, Limit, Outcome
from rig.protocol.hardware import Speeds

MEDIANS = 4
MIN_GRADED = 5
MIN_SECONDS = 10
# Until enough episodes are graded. The calls bound a quick model, which could argue for long within the tokens.
GENERATED_TOKENS, PROMPT_TOKENS, CALLS = 100_000, 32_000, 80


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
    if episode.limit.final:
        return None
    seconds = current.seconds and 2 * max(current.seconds, episode.charged_seconds)
    return Limit(
        seconds=seconds, calls=current.calls and 2 * current.calls, source=f"twice {current.source}", final=True
    )
