"""A profile: one model under one set of serving and sampling settings."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    PrivateAttr,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
)

from rig.schema.chat import ROLES, Role
from rig.schema.record import Json, Record
from rig.schema.units import parse_duration, parse_tokens

_LABELS = ("name", "source", "like", "varied", "description", "note", "run", "price")
_PLACES = ("binary", "url", "api_key_env", "weights", "file", "revision", "template", "devices")
# What the first release hashed. Changing either list would change the series of every stored run.
_FIRST_SETTINGS = (
    "engine", "model", "quant", "convert", "context", "slots", "kv_type", "flash_attention", "gpu_layers",
    "tensor_parallel", "mmap", "prompt_cache", "speculation", "tool_parser", "reasoning_parser", "args", "env",
)  # fmt: skip
_FIRST_SAMPLING = (
    "temperature", "top_p", "top_k", "min_p", "presence_penalty", "thinking", "reasoning_effort", "max_tokens",
)  # fmt: skip


def _lowered(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _layers(value: object) -> object:
    if not re.fullmatch(r"all|[0-9]+", str(_lowered(value))):
        raise ValueError('give a number of layers, or "all"')
    return _lowered(value)


def _kv_type(text: str) -> str:
    types = [part.strip() for part in text.split("/")]
    if len(types) > 2 or not all(types):
        raise ValueError('give one type, like "q8_0", or the types of K and V, like "q8_0/q4_0"')
    return "/".join(dict.fromkeys(types))


def _checked_duration(text: object) -> object:
    parse_duration(text)
    return text


def _bare_number(value: object) -> object:
    if isinstance(value, str | bool):
        raise ValueError("write a number like 0.30, with a point for decimals and no quotes or currency")
    return value


def _task_ids(value: object) -> object:
    items = value.split(",") if isinstance(value, str) else value
    if not isinstance(items, list | tuple):
        return items
    return tuple(dict.fromkeys(str(item).strip() for item in items if str(item).strip()))


Tokens = Annotated[PositiveInt, BeforeValidator(parse_tokens)]
Duration = Annotated[str, BeforeValidator(_checked_duration)]
Money = Annotated[float, Field(ge=0, le=1e9), BeforeValidator(_bare_number)]
Keyword = Annotated[str, BeforeValidator(_lowered)]


class Sampling(Record):
    """What is unset here is the server's default, which the lock records where the server reveals it."""

    temperature: float = Field(0.0, ge=0)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: NonNegativeInt | None = None
    min_p: float | None = Field(None, ge=0, le=1)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    thinking: bool | None = None
    reasoning_effort: Keyword | None = None
    max_tokens: Tokens = 16384
    send_reasoning: bool = False  # whether the role's earlier thinking goes back with its messages


class Price(Record):
    """In any one currency. Tokens are the agent's, by the million."""

    input: Money | None = None
    cached_input: Money | None = None  # without it, a cached token costs as much as any other
    output: Money | None = None
    kwh: Money | None = None  # of the GPUs' energy

    @property
    def is_stated(self) -> bool:
        return any(value is not None for _, value in self)

    @property
    def is_whole(self) -> bool:
        """Half of a token price would look cheap."""
        return None not in (self.input, self.output) or (self.input, self.cached_input, self.output) == (None,) * 3


class RunOptions(Record):
    """The options of `rig run` that a profile may give defaults for."""

    domain: str | None = None
    suite: str | None = None
    tools: str | None = None
    pad_tools: PositiveInt | None = None
    tau2: str = "tau2-1.0.1"
    retrieval: str | None = None
    split: str | None = "base"  # None is every task of the domain
    tasks: Annotated[tuple[str, ...], BeforeValidator(_task_ids), Field(min_length=1)] | None = None
    limit: PositiveInt | None = None
    trials: Annotated[int, Field(ge=1, le=1000)] | None = None
    seed: NonNegativeInt = 300  # tau2's own default
    max_steps: PositiveInt = 200
    user: str | None = None
    judge: str | None = None
    task_timeout: Duration | None = None
    stall_timeout: Duration | None = None
    concurrency: PositiveInt = 1

    @property
    def benchmark(self) -> str:
        return PurePath(self.domain or self.suite or "").stem

    @property
    def group(self) -> Literal["trace", "tau2"]:
        return "trace" if self.suite else "tau2"

    @property
    def stage(self) -> int:
        """Trace-graded tasks cost a fraction of tau2's, so a study plays them first."""
        return int(self.group == "tau2")


class Profile(Record):
    name: str
    source: str | None = None  # the name or path that found it
    like: str | None = None  # for weights without a profile: the one that lent its settings
    varied: dict[str, str] = {}  # by --vary: the keys that differ from its source's, as they were typed
    description: str = ""
    note: str = ""  # printed under every result

    engine: Keyword = "llama.cpp"
    binary: str | None = None
    url: str | None = None
    api_key_env: str | None = None

    model: str | None = None
    revision: str | None = None
    quant: Annotated[str, AfterValidator(lambda name: name.strip().upper())] | None = None
    file: str | None = None
    convert: bool = False
    weights: str | None = None

    context: Tokens | None = None  # of each slot
    slots: PositiveInt = 1
    kv_type: Annotated[Keyword, AfterValidator(_kv_type)] = "f16"
    flash_attention: bool = True
    gpu_layers: Annotated[NonNegativeInt | Literal["all"], BeforeValidator(_layers)] = "all"
    devices: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)] | None = None
    tensor_parallel: PositiveInt = 1
    mmap: bool = True
    prompt_cache: bool = True
    speculation: str | None = None
    template: str | None = None
    tool_parser: str | None = None
    reasoning_parser: str | None = None
    args: tuple[Annotated[str, Field(coerce_numbers_to_str=True)], ...] = ()
    env: dict[str, Annotated[str, Field(coerce_numbers_to_str=True)]] = {}

    agent: Sampling = Sampling()
    user: Sampling = Sampling()
    judge: Sampling = Sampling()
    run: RunOptions = RunOptions()
    price: Price = Price()

    _is_resumed: bool = PrivateAttr(False)  # private, so that no file can set it and no record has it

    @field_validator("url")
    @classmethod
    def _plain_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url.strip())
        if parts.username or parts.password or parts.query:
            raise ValueError("a URL is stored with the run, so it may hold no credentials or query; use api_key_env")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("write it like http://127.0.0.1:8080/v1")
        path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        return f"{parts.scheme}://{parts.netloc}{path}"

    @field_validator("api_key_env")
    @classmethod
    def _variable_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise ValueError("give the upper-case name of an environment variable, never the key itself")
        return name

    @model_serializer(mode="wrap")
    def _only_what_is_true(self, serialize: SerializerFunctionWrapHandler) -> Json:
        """rig sets nothing on an attached server, so the defaults for launching one would be false claims."""
        stated = {*self.model_fields_set, *ROLES}
        return {key: value for key, value in serialize(self).items() if key in stated or not self.is_attached}

    def resumed(self) -> "Profile":
        copy = self.model_copy()
        copy._is_resumed = True
        return copy

    @property
    def is_resumed(self) -> bool:
        """Whether it continues a stored run, whose pins allow it no other settings than those that it began with."""
        return self._is_resumed

    @property
    def is_attached(self) -> bool:
        return self.engine == "endpoint"

    @property
    def wants_gpu(self) -> bool:
        return not self.is_attached and self.gpu_layers != 0

    @property
    def kv_types(self) -> tuple[str, str]:
        keys, _, values = self.kv_type.partition("/")
        return keys, values or keys

    def sampling(self, role: Role) -> Sampling:
        return {"agent": self.agent, "user": self.user, "judge": self.judge}[role]

    def serving(self) -> Json:
        """All that decides which server runs. Profiles that agree on it share one."""
        return self.model_dump(mode="json", exclude={*_LABELS, *ROLES})

    def settings(self) -> Json:
        """All that can change a reply. Files count by their hashes, not by where they are."""
        sampling = {role: self.sampling(role).pinned(_FIRST_SAMPLING) for role in ROLES}
        return self.pinned(_FIRST_SETTINGS, labels=(*_LABELS, *_PLACES, *ROLES)) | sampling


def is_greedy(profiles: Mapping[Role, Profile]) -> bool:
    """Whether nothing in a conversation is drawn at random, so that another trial tends to repeat it."""
    return all(profile.sampling(role).temperature == 0 for role, profile in profiles.items() if role != "judge")
