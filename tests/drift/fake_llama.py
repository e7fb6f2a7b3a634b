"""llama-server's routes for tokens, over a model that says one thing with set probabilities."""

import math
import random
import re

from rig.servers.engines.forcing import shared_length

CALL = '<tool_call> {"name": "find", "id": "A17"} </tool_call> <|im_end|>'
WORDS, IDS, RIVALS = [], {}, 7


def tokens_of(text):
    for word in (words := re.findall(r" ?\S+|\s", text)):
        if word not in IDS:
            IDS[word] = 100 + len(WORDS)
            WORDS.append(word)
    return [IDS[word] for word in words]


def text_of(tokens):
    return "".join(WORDS[token - 100] if token >= 100 else "?" for token in tokens)


START = tokens_of("<|assistant|>")[0]


class FakeLlama:
    """`noise` moves its logits. `fault` is given each completion's number, and may answer in its place."""

    def __init__(self, rig, name, noise=0.0, says=f"I will look. {CALL}", template="plain", context=32768):
        self.noise, self.script, self.template, self.name = noise, tokens_of(says), template, name
        self.fault, self.shift, self.completions, self.prefilled, self.decoded = lambda _: None, 0, 0, 0, 0
        self._cache, self.context = [], context
        pages = {
            "/props": lambda: {"default_generation_settings": {"n_ctx": self.context}, "chat_template": self.template},
            "/apply-template": lambda: {"prompt": self._rendered()},
            "/tokenize": lambda: {"tokens": [each + self.shift for each in tokens_of(self.server.posted["content"])]},
            "/detokenize": lambda: {"content": text_of(self.server.posted["tokens"])},
            "/completion": self._complete,
        }
        self.server = rig.serve(lambda _: "Hello.", name, pages=pages)

    def _rendered(self):
        body = self.server.posted
        turns = (f"{each['role']}: {each.get('content')}" for each in body["messages"])
        return "\n".join([self.template, str(body.get("tools")), *turns, "<|assistant|>"])

    def _complete(self):
        self.completions += 1
        if answer := self.fault(self.completions):
            return answer
        body = self.server.posted
        prompt, count = body["prompt"], body["n_predict"]
        at = prompt[::-1].index(START) if START in prompt else 0
        forced = [int(each) for each in re.findall(r"<\[(\d+)\]>", body.get("grammar", ""))]
        said = [*forced, 0] if "grammar" in body else self.script[at : at + count]
        new = max(1, len(prompt) - shared_length(self._cache, prompt))
        self._cache, self.prefilled, self.decoded = prompt + said[:-1], self.prefilled + new, self.decoded + len(said)
        timings = {"prompt_n": new, "prompt_ms": new / 0.21, "predicted_n": len(said), "predicted_ms": 50 * len(said)}
        listed = [
            {"id": token, "top_logprobs": self._top(at + place, len(prompt) + place)}
            for place, token in enumerate(said if body.get("n_probs") else ())
        ]
        return {"tokens": said, "timings": timings, "completion_probabilities": listed}

    def _top(self, place, depth):
        draws = random.Random(f"{self.name} {depth}")
        logits = {rival: draws.gauss(0, self.noise) for rival in range(RIVALS)}
        logits[self.script[min(place, len(self.script) - 1)]] = 4
        total = math.log(sum(map(math.exp, logits.values())))
        return [{"id": token, "logprob": logit - total} for token, logit in logits.items()]
