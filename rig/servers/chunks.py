"""One chunk of a chat reply, in the forms that servers send it."""

import json
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import from_json

T = TypeVar("T")


def _or_none(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    try:
        return validate(value)
    except ValidationError:
        return None


def _as_text(value: object) -> object:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _text_of(parts: object, key: str) -> str:
    """Of content that is a list of parts, the text or the thinking."""
    if isinstance(parts, list):
        return "".join(_text_of(part, key) for part in parts)
    if isinstance(parts, dict):
        return _text_of(parts.get(key), "text")
    return parts if isinstance(parts, str) and key == "text" else ""


# A figure that makes no sense is unknown, and costs no reply.
Lenient = Annotated[T | None, WrapValidator(_or_none)]
Tokens = Lenient[Annotated[int, Field(ge=0, lt=2**40)]]
Milliseconds = Lenient[Annotated[float, Field(ge=0, lt=2**40)]]
Text = Annotated[str | None, BeforeValidator(_as_text)]


class Function(BaseModel):
    name: str | None = None
    arguments: Text = None


class CallPiece(BaseModel):
    index: int | None = None
    id: Text = None
    function: Function | None = None


class Delta(BaseModel):
    content: str | None = None
    refusal: Lenient[str] = None
    reasoning_content: str | None = None
    reasoning: Lenient[str] = None
    tool_calls: list[CallPiece] | None = None

    @model_validator(mode="before")
    @classmethod
    def _join_parts(cls, delta: Any) -> Any:
        if isinstance(delta, dict) and isinstance(parts := delta.get("content"), list | dict):
            return {"reasoning": _text_of(parts, "thinking"), **delta, "content": _text_of(parts, "text")}
        return delta


class Alternative(BaseModel):
    token: Lenient[str] = None
    logprob: Lenient[Annotated[float, Field(le=0.001)]] = None  # a certain token's can be rounded up


class Sampled(Alternative):
    top_logprobs: Lenient[list[Alternative]] = None


class Logprobs(BaseModel):
    content: list[Sampled] | None = None


class Choice(BaseModel):
    delta: Delta | None = None
    message: Delta | None = None  # from a server that does not stream
    finish_reason: str | None = None
    logprobs: Lenient[Logprobs] = None


class Details(BaseModel):
    cached_tokens: Tokens = None
    reasoning_tokens: Tokens = None


class Usage(BaseModel):
    prompt_tokens: Tokens = None
    completion_tokens: Tokens = None
    reasoning_tokens: Tokens = None  # SGLang's
    prompt_tokens_details: Lenient[Details] = None
    completion_tokens_details: Lenient[Details] = None


class Timings(BaseModel):
    """llama.cpp's."""

    cache_n: Tokens = None
    prompt_n: Tokens = None
    prompt_ms: Milliseconds = None
    predicted_n: Tokens = None
    predicted_ms: Milliseconds = None


class Metrics(BaseModel):
    """vLLM's."""

    time_to_first_token_ms: Milliseconds = None
    generation_time_ms: Milliseconds = None


class Chunk(BaseModel):
    choices: list[Choice] | None = None
    usage: Lenient[Usage] = None
    timings: Lenient[Timings] = None
    metrics: Lenient[Metrics] = None
    prompt_progress: Lenient[dict[str, Any]] = None
    error: Any = None
    message: Any = None  # this and `code` are an error that is not nested, as SGLang sends it
    code: Any = None

    @classmethod
    def parse(cls, data: str | bytes) -> "Chunk":
        try:
            value = from_json(data)
        except ValueError:  # half of a surrogate pair, or a raw control character
            value = json.loads(data, strict=False)
        return cls.model_validate(value)

    @property
    def error_status(self) -> int | None:
        if not (self.error or (isinstance(self.message, str) and not self.choices)):
            return None
        code = str(self.error.get("code") if isinstance(self.error, dict) else self.code)
        return int(code) if len(code) == 3 and code.isdecimal() and code >= "400" else 500
