"""Reading tau2's results files, of old and new versions."""

import gzip
import re
import zlib
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json

from rig.schema.errors import BadInput
from rig.schema.record import Json
from rig.schema.units import size

Model = TypeVar("Model", bound=BaseModel)
MAX_BYTES = 2**31
MAX_EXPANSION = 100  # real results shrink about tenfold
MAX_TRIALS = 1000
# Settings are kept by name rather than dropped by name, since a secret can be called anything.
_SAFE_SETTINGS = (
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "presence_penalty",
    "max_tokens",
    "reasoning_effort",
    "seed",
)


class Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class ToolCall(BaseModel):
    id: str = ""
    name: str
    arguments: Any = None


class Message(BaseModel):
    role: str
    id: str | None = None
    content: str | None = None
    tool_calls: list[ToolCall] | None = None
    error: bool | None = None
    timestamp: str | None = None
    usage: Usage | None = None
    generation_time_seconds: float | None = None
    reasoning: Any = None
    raw_data: Any = None


class Simulation(BaseModel, coerce_numbers_to_str=True):
    task_id: str
    trial: int | None = Field(None, ge=0, lt=MAX_TRIALS)
    start_time: str | None = None
    duration: float | None = Field(None, ge=0, allow_inf_nan=False)
    termination_reason: str
    reward_info: Json | None = None
    messages: list[Message] | None = None
    info: Json | None = None


class Speaker(BaseModel):
    implementation: str = ""
    llm: str | None = None
    llm_args: Json | None = None

    def without_secrets(self) -> "Speaker":
        settings = {key: value for key, value in (self.llm_args or {}).items() if key in _SAFE_SETTINGS}
        model = self.llm and re.sub(r"//[^/]*@|\?.*", "", self.llm)  # a model can be named by a URL
        return Speaker(implementation=self.implementation, llm=model, llm_args=settings)


class Environment(BaseModel):
    domain_name: str
    policy: str = ""


class Info(BaseModel):
    git_commit: str = "unknown"
    num_trials: int = Field(1, ge=1, le=MAX_TRIALS)
    max_steps: int = Field(200, ge=1)
    max_errors: int = 10
    seed: int | None = None
    retrieval_config: str | None = None
    agent_info: Speaker
    user_info: Speaker
    environment_info: Environment


class Action(BaseModel, extra="allow"):
    name: str
    arguments: Json
    compare_args: list[str] | None = None


class Criteria(BaseModel, extra="allow"):
    actions: list[Action] | None = None


class Task(BaseModel, extra="allow", coerce_numbers_to_str=True):
    id: str
    user_scenario: Any = None
    evaluation_criteria: Criteria | None = None
    required_documents: list[str] | None = None


class Results(BaseModel):
    timestamp: str | None = None
    info: Info
    tasks: list[Task] = Field(min_length=1)
    simulations: list[Simulation] = []


def read_results(path: Path) -> Results:
    """A file, gzipped or not, or the folder form: results.json beside simulations/."""
    index = path / "results.json" if path.is_dir() else path
    results = _parse(Results, index)
    if not results.simulations:
        results.simulations = [_parse(Simulation, file) for file in sorted(index.parent.glob("simulations/*.json"))]
    info = results.info
    info.agent_info, info.user_info = info.agent_info.without_secrets(), info.user_info.without_secrets()
    return results


def _parse(kind: type[Model], path: Path) -> Model:
    try:
        return kind.model_validate(from_json(_read(path).removeprefix(b"\xef\xbb\xbf")))
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "the file"
        raise BadInput(
            f"{path} is not tau2's results ({where}: {problem['msg']}). Name the file that `tau2 run` saved."
        ) from None
    except (ValueError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise BadInput(
            f"{path} is not whole JSON in UTF-8 ({error}). Copy it again from where tau2 saved it."
        ) from None
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Name tau2's results file, or its folder.") from None


def _read(path: Path) -> bytes:
    stored = path.stat().st_size
    most = min(MAX_BYTES, max(2**26, MAX_EXPANSION * stored))
    if stored <= most:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            if len(data := b"".join(_blocks(file, most))) <= most:
                return data
    raise BadInput(
        f"{path} holds more than {size(most)}, the limit for a file of its size. Unpack it, or save it in tau2's folder"
        " form."
    )


def _blocks(file: BufferedIOBase, most: int) -> Iterator[bytes]:
    while most >= 0 and (block := file.read(2**24)):
        most -= len(block)
        yield block
