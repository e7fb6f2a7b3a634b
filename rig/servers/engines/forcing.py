"""A model's next-token probabilities along a given reply. Each engine has its own way to give them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Protocol

from rig.schema.drift import Cost, Top, Window
from rig.schema.errors import RigError
from rig.schema.profile import Sampling
from rig.schema.record import Json

LEAST_LOGPROB = -80.0  # near where single precision gives 0


class Rejected(RigError):
    """The server will not take this request, and might take another."""


class Post(Protocol):
    async def __call__(self, path: str, body: Json, prefill: int = 0, decode: int = 0) -> Any:
        """The answer, through restarts. The counts are the most work that it asks for."""


class Forcer(ABC):
    """It raises KeyError, TypeError or ValueError for an answer that is not in its engine's form."""

    reuses_prefixes: ClassVar[bool]

    def __init__(self, post: Post, model: str) -> None:
        self._post, self._model = post, model
        self.cost = Cost()  # since it was last reset

    @abstractmethod
    async def prompt(self, chat: Json) -> list[int]:
        """The tokens that the server would read for this body of a chat request."""

    @abstractmethod
    async def tokenize(self, text: str) -> list[int]: ...

    @abstractmethod
    async def detokenize(self, tokens: Sequence[int]) -> str: ...

    @abstractmethod
    async def generate(self, prompt: Sequence[int], sampling: Sampling, seed: int) -> list[int]:
        """With the token that ends the reply, if it came to one."""

    @abstractmethod
    async def force(
        self,
        prompt: Sequence[int],
        reply: Sequence[int],
        pieces: Sequence[str],
        windows: Sequence[Window],
        rebatched: bool = False,
    ) -> list[Top]:
        """Before each token of the windows, and before any sampler. `rebatched` splits the same work differently."""


def sampler_settings(sampling: Sampling, seed: int) -> Json:
    """Both engines know them by these names."""
    unused = {"thinking", "reasoning_effort", "send_reasoning"}
    return sampling.model_dump(exclude=unused, exclude_none=True) | {"seed": seed}


def top(listed: Iterable[tuple[int, float | None]]) -> Top:
    found = {}
    for token, logprob in listed:
        if logprob is None or math.isnan(logprob):
            raise RigError("Its probabilities are not numbers, so the weights are damaged or this backend overflows.")
        found[int(token)] = round(max(logprob, LEAST_LOGPROB), 6)
    if not found:
        raise ValueError("no probabilities")
    return dict(sorted(found.items(), key=lambda each: -each[1]))


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    differing = (place for place, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differing, min(len(first), len(second)))
