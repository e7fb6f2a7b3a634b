"""llama-server gives no probabilities for a prompt, but a grammar can make it say given tokens."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress

from rig.schema.drift import Cost, Top, Window
from rig.schema.profile import Sampling
from rig.schema.record import Json
from rig.servers.engines.forcing import Forcer, Rejected, sampler_settings, shared_length, top

log = logging.getLogger(__name__)
LISTED = 128
OTHER_BATCH, LAST_BATCHES = 333, (5, 77)  # sizes that no server is set to. Small batches have kernels of their own
# A grammar forbids an end of generation and a piece that is empty or starts with NUL, and the server reports no
# probabilities for a token that leaves a character unfinished.
_CANNOT_BE_FORCED = re.compile(r"^$|[\0\ufffd]|^<.+>$|^\[.+\]$")


class LlamaCppForcer(Forcer):
    reuses_prefixes = True
    _is_stepwise = False
    _last: Sequence[int] = ()  # of the rebatched requests

    async def prompt(self, chat: Json) -> list[int]:
        return await self._tokens((await self._post("/apply-template", chat))["prompt"], add_special=True)

    async def tokenize(self, text: str) -> list[int]:
        return await self._tokens(text, add_special=False)

    async def _tokens(self, text: str, add_special: bool) -> list[int]:
        return list(map(int, (await self._post("/tokenize", {"content": text, "add_special": add_special}))["tokens"]))

    async def detokenize(self, tokens: Sequence[int]) -> str:
        return str((await self._post("/detokenize", {"tokens": tokens}))["content"])

    async def generate(self, prompt: Sequence[int], sampling: Sampling, seed: int) -> list[int]:
        answer = await self._complete(prompt, sampling.max_tokens, sampler_settings(sampling, seed))
        return list(map(int, answer["tokens"]))

    async def force(
        self,
        prompt: Sequence[int],
        reply: Sequence[int],
        pieces: Sequence[str],
        windows: Sequence[Window],
        rebatched: bool = False,
    ) -> list[Top]:
        """It only ever moves forward, since a hybrid model's cache cannot go back a token."""
        if rebatched:
            await self._prefill_in_other_batches([*prompt, *reply[: windows[0].start]])
        tops: list[Top] = []
        for _, position, end in windows:
            while position < end:
                last = next((each for each in range(position, end) if _CANNOT_BE_FORCED.search(pieces[each])), end - 1)
                found = await self._tops([*prompt, *reply[:position]], reply[position:last])
                tops, position = tops + found, position + len(found)
        return tops

    async def _tops(self, prompt: Sequence[int], forced: Sequence[int]) -> list[Top]:
        """Before each forced token and after the last, or failing that, only the first of those."""
        if forced and not self._is_stepwise:
            with suppress(Rejected):  # an older grammar has no rule for a token
                said = await self._said(prompt, forced)
                is_whole = len(said) == len(forced) + 1 and all(each.get("top_logprobs") for each in said)
                if is_whole and [each["id"] for each in said[:-1]] == list(forced):
                    return list(map(_top, said))
            self._is_stepwise = True
            log.info("This server leaves out probabilities, as it does when it speculates. Asking a token at a time.")
        return [_top((await self._said(prompt, ()))[0])]

    async def _said(self, prompt: Sequence[int], forced: Sequence[int]) -> list[Json]:
        """The last token is never read back in, so it need not be the reply's: a full stop stands in for it."""
        grammar = " ".join(["root ::=", *(f"<[{token}]>" for token in forced), '"."'])
        settings = {"grammar": grammar, "n_probs": LISTED, "post_sampling_probs": False, "temperature": 0}
        return list((await self._complete(prompt, len(forced) + 1, settings))["completion_probabilities"])

    async def _prefill_in_other_batches(self, prompt: Sequence[int]) -> None:
        kept, self._last = shared_length(self._last, prompt), prompt
        last = [len(prompt) - sum(LAST_BATCHES), len(prompt) - LAST_BATCHES[-1]]
        for end in (end for end in (*range(kept + OTHER_BATCH, last[0], OTHER_BATCH), *last) if end > 0):
            # A new prefix is not taken from the server's cache, which has it as it was first computed.
            await self._complete(prompt[:end], 1, {"grammar": 'root ::= "."', "cache_prompt": kept > 0})
            kept = end

    async def _complete(self, prompt: Sequence[int], count: int, settings: Json) -> Json:
        body = {"prompt": prompt, "n_predict": count, "cache_prompt": True, "return_tokens": True, **settings}
        answer: Json = await self._post("/completion", body, len(prompt), count)
        timings = answer["timings"]
        self.cost += Cost(
            prefill_tokens=timings["prompt_n"],
            prefill_seconds=timings["prompt_ms"] / 1000,
            decode_tokens=timings["predicted_n"],
            decode_seconds=timings["predicted_ms"] / 1000,
        )
        return answer


def _top(said: Json) -> Top:
    return top((each["id"], each["logprob"]) for each in said["top_logprobs"])
