"""Notices a server that cuts a prompt to fit its context, and answers as if it had read it all.

A count that is too low proves little. Honest servers count fewer tokens than before when a template drops earlier
text, some leave out cached tokens, and some report a constant. So a low count is only a reason for an experiment,
and only if it could be a context's size, or the server's counts have been seen to grow with the text.
"""

from collections import deque
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from rig.schema.chat import Request

_SMALLEST_CONTEXT = 256  # a count below this is not a full context
_SMALLEST_USUAL_CONTEXT = 2000
_MOST_CHARACTERS_A_TOKEN = 7  # real conversations have 3 to 5
_USUAL_CHARACTERS_A_TOKEN = 4
_LEAST_CHARACTERS_A_TOKEN = 2
_FILLER = "the "  # one token, in any tokenizer
_LEAST_FILLERS = 64
_TEMPLATE_TOKENS = 1000  # more than any template adds of its own
_MESSAGE_TOKENS = 10  # what a template wraps one message in
_CLEAR_DIFFERENCE = 64  # characters, which any tokenizer would count
TINY_REQUEST = Request("agent", [{"role": "user", "content": "Hello."}])

# The server's count of a request's prompt, or None if it refuses the prompt as too long.
Count = Callable[[Request], Awaitable[int | None]]


class _Counted(NamedTuple):
    request: Request
    tokens: int


class PromptCheck:
    """Of one server."""

    def __init__(self) -> None:
        self._recent = deque[_Counted](maxlen=256)
        self._counts_are_true: bool | None = None
        self._grows = False  # whether the count has been seen to follow the text
        self._cut_to: int | None = None
        self._capacity = 0  # the most tokens that it has been seen to take
        self._thinnest = 1 / _MOST_CHARACTERS_A_TOKEN  # the fewest tokens a character of a prompt that was whole

    def remember(self, request: Request, tokens: int | None) -> None:
        if tokens:
            self._grows = self._grows or any(_in_step(each, request, tokens) for each in self._recent)
            if earlier := self._earlier(request):
                self._recent.remove(earlier)
            self._recent.appendleft(_Counted(request, tokens))
            self._capacity = max(self._capacity, tokens)

    def estimate(self, request: Request) -> int:
        """The prompt's tokens, on the low side."""
        if self._counts_are_true is not False and (earlier := self._earlier(request)):
            return earlier.tokens + (request.characters - earlier.request.characters) // _MOST_CHARACTERS_A_TOKEN
        return request.characters // _MOST_CHARACTERS_A_TOKEN

    async def was_cut(self, request: Request, tokens: int | None, context: int | None, count: Count) -> bool:
        if tokens and tokens > len(request.encoded) + _TEMPLATE_TOKENS:
            self._counts_are_true = False  # no tokenizer makes more tokens than bytes
        if tokens and self._is_suspect(request, tokens, context) and await self._is_confirmed(request, tokens, count):
            self._cut_to = tokens
            return True
        self.remember(request, tokens)
        return False

    def _earlier(self, request: Request) -> _Counted | None:
        """The last request of the same conversation."""
        for each in self._recent:
            before = each.request.messages
            if len(before) < len(request.messages) and request.messages[: len(before)] == before:
                return each
        return None

    def _is_suspect(self, request: Request, tokens: int, context: int | None) -> bool:
        if self._counts_are_true is False or tokens < _SMALLEST_CONTEXT:
            return False
        earlier = self._earlier(request)
        if tokens == self._cut_to or (context and tokens <= context < _upper_estimate(request, tokens, earlier)):
            return True
        if _is_round(tokens) and tokens < request.characters / _USUAL_CHARACTERS_A_TOKEN:
            return True
        is_large = tokens >= _SMALLEST_USUAL_CONTEXT
        if not (self._grows or is_large):
            return False
        if earlier:
            added, grown = request.characters - earlier.request.characters, tokens - earlier.tokens
            surely_fits = earlier.tokens + _LEAST_FILLERS + added / _LEAST_CHARACTERS_A_TOKEN <= self._capacity
            return grown == 0 or (grown < added / (2 * _USUAL_CHARACTERS_A_TOKEN) and not surely_fits)
        if tokens < request.text_characters * self._thinnest:  # some proxies count no tools
            return is_large or tokens >= self._capacity
        return tokens >= self._capacity and any(
            each.tokens == tokens and abs(each.request.characters - request.characters) >= _CLEAR_DIFFERENCE
            for each in self._recent
        )

    async def _is_confirmed(self, request: Request, tokens: int, count: Count) -> bool:
        if self._counts_are_true is None:
            is_constant = not self._grows and (await count(TINY_REQUEST) or 0) >= 0.9 * tokens
            # A count that leaves out cached tokens falls when the request is repeated.
            if is_constant or (await count(request) or 0) < tokens / 2:
                self._counts_are_true = False
                return False
        padded, fillers = _padded(request)
        grown = await count(padded)
        if grown is None or grown - tokens >= 0.75 * fillers:
            self._capacity, self._grows = max(self._capacity, grown or 0), self._grows or grown is not None
            self._thinnest = min(self._thinnest, 0.9 * tokens / request.characters)
            return False
        if self._counts_are_true is None:  # the control: padding must show where there is room for it
            padded, fillers = _padded(TINY_REQUEST)
            self._counts_are_true = (await count(padded) or 0) - (await count(TINY_REQUEST) or 0) >= 0.75 * fillers
        return self._counts_are_true


def _in_step(other: _Counted, request: Request, tokens: int) -> bool:
    """Whether two counts differ as their messages do."""
    added = request.characters - other.request.characters
    is_plausible = abs(added) >= _CLEAR_DIFFERENCE and 1 / 8 <= (tokens - other.tokens) / added <= 1
    return is_plausible and other.request.tools == request.tools


def _is_round(tokens: int) -> bool:
    """Like a context's size. Ollama cuts a prompt to its context, or to half of it and two tokens."""
    sizes = (tokens - extra for extra in (-1, 0, 2))
    return any(
        size.bit_count() == 1 or (size >= _SMALLEST_USUAL_CONTEXT and 0 in (size % 1000, size % 1024)) for size in sizes
    )


def _upper_estimate(request: Request, tokens: int, earlier: _Counted | None) -> float:
    """The whole prompt's tokens, on the high side."""
    if earlier is None:
        return tokens + _MESSAGE_TOKENS
    text, messages = request.characters - earlier.request.characters, request.messages[len(earlier.request.messages) :]
    return max(tokens + 1, earlier.tokens + text / 3 + _MESSAGE_TOKENS * len(messages))


def _padded(request: Request) -> tuple[Request, int]:
    """The request with more tokens in its first turn, which servers drop first, and how many more.

    They outnumber any one message's, so they cannot fit in the room that dropping a message left.
    """
    messages = list(request.messages)
    lengths = (len(message.get("content") or "") for message in messages if message["role"] != "system")
    fillers = max(_LEAST_FILLERS, max(lengths, default=0))
    first = next((place for place, message in enumerate(messages) if message["role"] == "user"), -1)
    messages[first] = messages[first] | {"content": _FILLER * fillers + (messages[first].get("content") or "")}
    return Request(request.role, messages, request.tools), fillers
