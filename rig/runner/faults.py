"""Whose fault a bad answer is, and so how it ends the episode."""

from rig.schema.chat import Call, Role
from rig.schema.episode import EpisodeOver, Outcome

_BLAME: dict[Role, tuple[str, Outcome]] = {
    "agent": ("agent", Outcome.BAD_REPLY),
    "user": ("simulator", Outcome.SIMULATOR_ERROR),
    "judge": ("judge", Outcome.GRADER_ERROR),
}
_CONTEXT_SLACK = 8  # servers stop a few tokens short of the end


def raise_for_fault(call: Call, context: int | None, max_tokens: int) -> None:
    who, outcome = _BLAME[call.role]
    reply = call.reply
    if _overflowed(call, context, max_tokens):
        raise EpisodeOver(
            Outcome.CONTEXT_OVERFLOW if call.role == "agent" else outcome, f"the {who}'s context overflowed"
        )
    cut = f", cut at its cap of {max_tokens:,} tokens" if reply.is_truncated else ""
    if call.fault or not reply.calls_are_whole:
        raise EpisodeOver(outcome, f"the {who}'s tool call could not be parsed{cut}")
    if reply.is_empty:
        raise EpisodeOver(outcome, f"the {who}'s reply was {'only thinking' if reply.reasoning else 'empty'}{cut}")


def _overflowed(call: Call, context: int | None, max_tokens: int) -> bool:
    """A context that fills during decoding looks like the token cap, but for the counts."""
    if call.fault:
        return call.fault.kind == "overflow"
    prompt, completion = call.meter.prompt_tokens, call.meter.completion_tokens
    if call.reply.is_empty and context and prompt and prompt >= context:  # LM Studio answers 200, with nothing
        return True
    if call.reply.finish_reason != "length" or completion is None or completion >= max_tokens - _CONTEXT_SLACK:
        return False
    if context and prompt:
        return prompt + completion >= context - _CONTEXT_SLACK
    # Of an unknown server, `length` below rig's cap may be a cap of its own; a full context will fail the next call.
    return bool(context) and completion < 0.9 * max_tokens  # a count of chunks can run a little short
