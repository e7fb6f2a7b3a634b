"""What `rig drift` stores: the baseline's replies with its probabilities, and each profile's for the same tokens."""

from typing import Literal, NamedTuple

from rig.schema.record import Record

Part = Literal["thinking", "prose", "tool_calls"]
PARTS: tuple[Part, ...] = ("thinking", "prose", "tool_calls")
Top = dict[int, float]  # the likeliest next tokens with their log-probabilities, likeliest first


class Window(NamedTuple):
    """Tokens of a reply that are forced and compared. Those between windows are only prefilled."""

    part: Part
    start: int
    end: int


class Cost(Record):
    """As the server counted it. Forced tokens are decoded on llama-server, and prefilled on vLLM."""

    prefill_tokens: int = 0
    prefill_seconds: float = 0
    decode_tokens: int = 0
    decode_seconds: float = 0
    seconds: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(**{name: value + getattr(other, name) for name, value in self})


class Tokenized(Record):
    """What the baseline's tokenizer makes of a text."""

    text: str
    tokens: list[int]


class Answer(Record):
    """The baseline's reply to one turn."""

    id: str
    conversation: str
    turn: int
    prompt: list[int]
    reply: list[int]
    pieces: list[str]  # the text of each token of the reply; U+FFFD stands for part of a character
    windows: list[Window]
    tops: list[Top]  # before each token of the windows
    prefill_tokens: int  # that it will cost each profile
    cost: Cost

    @property
    def positions(self) -> list[int]:
        return [position for window in self.windows for position in range(window.start, window.end)]


class BaselineDone(Record):
    """It has answered all that the budget allows."""

    rejected_turns: int


class Prediction(NamedTuple):
    """What a profile expects at one position."""

    logprobs: list[float | None]  # of the baseline's likeliest tokens; None for one that is not in its own list
    best: int
    best_logprob: float
    last_logprob: float  # of its own list, so no token outside it is likelier


class Forced(Record):
    """One profile's pass through one answer."""

    profile: str | None  # None for the noise floor
    answer: str
    predictions: list[Prediction]  # none if the turn does not fit its context
    same_prompt: bool | None = None  # whether its own template gives the baseline's prompt
    own_call: str | None = None  # what it writes in place of a tool call that it would change
    cost: Cost = Cost()


class Failed(Record):
    profile: str
    reason: str | None  # None once it is tried again
