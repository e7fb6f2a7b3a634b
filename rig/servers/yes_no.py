"""Asking a yes-or-no question, and reading the probability of yes from the reply."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from rig.schema.chat import THINKING_MARKUP, Call, Request
from rig.schema.profile import Profile
from rig.servers.model import CallFailed, ModelClient

log = logging.getLogger(__name__)
ANSWER_TOKENS = 4  # room for a line break, a label or bold type before the word
ALTERNATIVES = (20, 5, 0)  # the most that vLLM and OpenAI list, the most that some others do, and none
_ENDS_THINKING = re.compile(r"/|<channel|end|suffix|close|final", re.IGNORECASE)
# "No idea" and "yes or no" are no answers.
_ANSWER = re.compile(
    r"[\W_]*(?:(?:the )?answer(?: is)?[\W_]+)?"
    r"(yes(?![\W_]*(?:or|and)\W+no\b)|no(?! +(?!(?:it|the|they|this|because)\b)\w))(?![^\W_]|/)",
    re.IGNORECASE,
)
_AROUND_A_WORD = re.compile(r"^[\W_ĠĊ]+|[\W_Ċ]+$")  # some servers spell a space or a line break as their tokenizer does


class YesOrNo:
    """Of one server. It learns whether the model thinks, and how many log-probabilities the server will list."""

    def __init__(self, client: ModelClient, profile: Profile) -> None:
        self._client, self._profile, self._alternatives = client, profile, list(ALTERNATIVES)
        self._thinks = bool(profile.reasoning_parser) if profile.judge.thinking is None else profile.judge.thinking

    async def ask(self, request: Request) -> tuple[float | None, Call]:
        if not self._thinks:
            call = await self._send(request, min(ANSWER_TOKENS, self._profile.judge.max_tokens))
            probability = probability_of_yes(call)
            if probability is not None or not (call.reply.is_truncated and (_thought(call) or call.reply.is_empty)):
                return probability, call
            if not self._thinks:
                log.warning("'%s' thinks before it answers, which makes every question slower.", self._profile.name)
            self._thinks = True
        call = await self._send(request, self._profile.judge.max_tokens)
        # Where the template opens the thinking and no parser takes it out, nothing marks one that was cut short.
        return None if call.reply.is_truncated and not _thought(call) else probability_of_yes(call), call

    async def _send(self, request: Request, cap: int) -> Call:
        """Once the server has answered, a failure is no reason to ask it for less."""
        sampling = self._profile.judge.model_copy(update={"max_tokens": cap})

        async def listing(count: int) -> Call:
            call = await self._client.generate(replace(request, logprobs=count), sampling, may_split=False)
            self._alternatives = self._alternatives if call.fault else [count]
            return call

        *more, fewest = self._alternatives
        for count in more:
            with suppress(CallFailed):
                return await listing(count)
        return await listing(fewest)


def probability_of_yes(call: Call) -> float | None:
    """From the alternatives to the answer's token, or else 1 or 0 from its word. None if there is no answer."""
    text = call.reply.content or ""
    marks = list(THINKING_MARKUP.finditer(text))
    if call.fault or (marks and not _ENDS_THINKING.search(marks[-1][0])):
        return None
    if not (found := _ANSWER.match(text := text[marks[-1].end() :] if marks else text)):
        # Another word can be drawn, though yes and no are likelier together.
        is_plain = call.tokens and not _thought(call) and _word(call.tokens[0].text) not in ("yes", "no")
        return _share_of_yes(call.tokens[0].alternatives, least=0.5) if is_plain else None
    said = found[1].lower()
    # Counted from the end, since the tokens may include the thinking.
    times = re.findall(r"[^\W_]+", text.lower()).count(said)
    tokens = [token for token in call.tokens if _word(token.text) == said]
    listed = tokens[-times].alternatives if len(tokens) >= times else ()
    share = _share_of_yes(listed) if any(_word(each) == said for each, _ in listed) else None
    return float(said == "yes") if share is None else share


def _share_of_yes(alternatives: Sequence[tuple[str, float]], least: float = 0) -> float | None:
    yes, no = (sum(chance for text, chance in alternatives if _word(text) == word) for word in ("yes", "no"))
    return float(f"{yes / (yes + no):.6g}") if yes + no > least else None


def _word(token: str) -> str:
    return _AROUND_A_WORD.sub("", token).lower()


def _thought(call: Call) -> bool:
    return bool(call.reply.reasoning or THINKING_MARKUP.search(call.reply.content or ""))
