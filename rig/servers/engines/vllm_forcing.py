"""vLLM gives the probabilities of a prompt, so a forced reply is only more prompt."""

import time
from collections.abc import Sequence

from rig.schema.drift import Cost, Top, Window
from rig.schema.profile import Sampling
from rig.schema.record import Json
from rig.servers.engines.forcing import Forcer, sampler_settings, top

LISTED = 20  # the most that it allows, unless it was started with --max-logprobs
OTHER_REQUEST, PADDING = 333, 5


class VllmForcer(Forcer):
    reuses_prefixes = False  # `prompt_logprobs` bypasses its prefix cache

    async def prompt(self, chat: Json) -> list[int]:
        rendered: Json = {
            key: chat[key] for key in ("model", "messages", "tools", "chat_template_kwargs") if key in chat
        }
        return list(map(int, (await self._post("/tokenize", rendered))["tokens"]))

    async def tokenize(self, text: str) -> list[int]:
        body = {"model": self._model, "prompt": text, "add_special_tokens": False}
        return list(map(int, (await self._post("/tokenize", body))["tokens"]))

    async def detokenize(self, tokens: Sequence[int]) -> str:
        return str((await self._post("/detokenize", {"model": self._model, "tokens": tokens}))["prompt"])

    async def generate(self, prompt: Sequence[int], sampling: Sampling, seed: int) -> list[int]:
        body = {"model": self._model, "prompt": prompt, "return_token_ids": True, **sampler_settings(sampling, seed)}
        answer = await self._post("/v1/completions", body, len(prompt), sampling.max_tokens)
        tokens = list(map(int, answer["choices"][0]["token_ids"]))
        self.cost += Cost(decode_tokens=len(tokens))  # its time is not known apart from the prompt's
        return tokens

    async def force(
        self,
        prompt: Sequence[int],
        reply: Sequence[int],
        pieces: Sequence[str],
        windows: Sequence[Window],
        rebatched: bool = False,
    ) -> list[Top]:
        whole, began = [*prompt, *reply[: windows[-1].end]], time.monotonic()
        prompts = [whole[:OTHER_REQUEST], whole + whole[:PADDING]] if rebatched else [whole]
        body = {"model": self._model, "prompt": prompts, "max_tokens": 1, "temperature": 0, "prompt_logprobs": LISTED}
        answer = await self._post("/v1/completions", body, sum(map(len, prompts)), 1)
        self.cost += Cost(prefill_tokens=answer["usage"]["prompt_tokens"], prefill_seconds=time.monotonic() - began)
        listed = max(answer["choices"], key=lambda choice: choice["index"])["prompt_logprobs"]
        return [_top(listed[len(prompt) + each]) for _, start, end in windows for each in range(start, end)]


def _top(listed: Json) -> Top:
    """It adds the prompt's own token however unlikely, which would pass for the end of the list."""
    return dict(list(top((int(token), each["logprob"]) for token, each in listed.items()).items())[:LISTED])
