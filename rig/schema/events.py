"""The lines of a run's journal. Everything else about a run is computed from them."""

from typing import Annotated, Literal

from pydantic import Field

from rig.schema.chat import Call, Message, Role
from rig.schema.episode import Grade, Limit, Outcome, Task
from rig.schema.hardware import Machine, Speeds
from rig.schema.judging import Judge
from rig.schema.pins import Benchmark, ServerInfo
from rig.schema.record import Json, Record


class Preflight(Record):
    speeds: Speeds = Speeds()
    first_prompt_tokens: int | None = None
    cache_survives: bool | None = None
    thinking: dict[Role, bool] = {}  # whether each role that answered thought first
    warnings: tuple[str, ...] = ()


class ServersStarted(Record):
    """Servers came up for this run: at its start, on a resume, or for its turn in a comparison."""

    event: Literal["sitting"] = "sitting"
    at: float
    command: tuple[str, ...]
    machine: Machine
    server_commands: dict[str, tuple[str, ...]] = {}
    effective: dict[Role, ServerInfo] = {}  # with any facts that the rig which began the run did not pin
    weights_bytes: int | None = None  # the agent's
    load_seconds: float
    swaps: bool = False  # an attached server loads its models on demand, so a change of profile costs a load
    preflight: Preflight | None
    task_timeout: str | None = None
    stall_timeout: str | None = None
    deadline: float | None = None
    node: str | None = None

    @property
    def switch_seconds(self) -> float:
        """What changing to this run costs. An attached server is always loaded, unless it swaps models."""
        return self.load_seconds if self.server_commands or self.swaps else 0


class Planned(Record):
    """The tasks in playing order. A later plan extends an earlier one."""

    event: Literal["planned"] = "planned"
    at: float
    tasks: tuple[Task, ...]
    trials: int
    left_out: tuple[str, ...] = ()  # the hard tasks that do not fit the profile's context


class ServerRestarted(Record):
    event: Literal["server_restarted"] = "server_restarted"
    at: float
    profile: str
    cause: str


class EpisodeEvent(Record):
    at: float
    task: str
    trial: int


class Started(EpisodeEvent):
    """Play began, or continued after a stop or a wait. The time since the episode's last event is not its own."""

    event: Literal["started"] = "started"
    limit: Limit | None = None
    node: str | None = None
    drawn: Json = {}  # the values of the task's variables in this trial


class MessageEvent(EpisodeEvent):
    """A message that no model wrote: a tool's result, or a scripted line."""

    event: Literal["noted"] = "noted"
    message: Message


class ModelCallEvent(EpisodeEvent):
    event: Literal["called"] = "called"
    call: Call
    charged_seconds: float


class Restarted(EpisodeEvent):
    """The journal no longer matched the episode's requests, so the episode began again."""

    event: Literal["restarted"] = "restarted"
    reason: str


class Ended(EpisodeEvent):
    event: Literal["ended"] = "ended"
    outcome: Outcome
    detail: str = ""
    grade: Grade | None = None
    resumable: bool = False
    is_whole: bool = False  # the conversation came to its end, so it can be graded again


class Regraded(Record):
    """Stored conversations were graded again. It is one line, so that a score never mixes two graders."""

    event: Literal["regraded"] = "regraded"
    at: float
    grader: Benchmark
    judged: bool
    judge: Judge | None = None  # unless it is the one that the run was played with
    tasks: tuple[Task, ...]
    verdicts: tuple[Ended, ...]


AnyEpisodeEvent = Started | MessageEvent | ModelCallEvent | Restarted | Ended
Event = Annotated[ServersStarted | Planned | ServerRestarted | Regraded | AnyEpisodeEvent, Field(discriminator="event")]
