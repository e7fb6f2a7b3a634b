"""One trial of one task, and how it can end."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from rig.schema.chat import Call, Message, Role, ToolCall
from rig.schema.record import Json, Record
from rig.schema.totals import UsageTotals

IDLE_SCRIPT = "do nothing"


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    BAD_REPLY = "bad_reply"
    LOOP = "loop"
    STEP_LIMIT = "step_limit"
    CONTEXT_OVERFLOW = "context_overflow"
    TIMEOUT = "timeout"
    SIMULATOR_ERROR = "simulator_error"
    SERVER_ERROR = "server_error"
    GRADER_ERROR = "grader_error"
    INTERRUPTED = "interrupted"
    NOT_RUN = "not_run"

    @property
    def is_graded(self) -> bool:
        return self in (Outcome.PASSED, Outcome.FAILED)

    @property
    def is_error(self) -> bool:
        """Something other than the agent broke."""
        return self in (Outcome.SIMULATOR_ERROR, Outcome.SERVER_ERROR, Outcome.GRADER_ERROR)

    @property
    def is_open(self) -> bool:
        """It was started and has no verdict on the agent."""
        return self.is_error or self in (Outcome.TIMEOUT, Outcome.INTERRUPTED)

    @property
    def is_scored(self) -> bool:
        """It is in the denominator of the pass rate."""
        return self not in (Outcome.INTERRUPTED, Outcome.NOT_RUN)


class EpisodeOver(Exception):
    """Ends an episode without a grade. A resumable one is tried again by `rig resume`."""

    def __init__(self, outcome: Outcome, detail: str, resumable: bool = False) -> None:
        super().__init__(detail)
        self.outcome, self.detail, self.resumable = outcome, detail, resumable


class Task(Record):
    id: str
    passes_idle: bool | None = None  # whether an agent that does nothing passes it
    assertions: int = 0  # those in its reward basis that only a judge can check
    actions: int | None = None  # the tool calls of its reference solution
    solution: tuple[ToolCall, ...] = ()  # those calls, with only the arguments that are compared
    scenario: str | None = None  # what the simulated customer was told to want
    documents: dict[str, str] = {}  # that it needs, each with its closing words where they are known
    definition: str | None = None  # a digest of what it is graded against, where the benchmark has no hash
    groups: dict[str, str] = {}  # results are broken down by these, like {"family": "stop_discipline"}
    twin_of: str | None = None  # the trap of which it is the clean twin
    varies: bool = False  # each trial draws a new problem
    prefix: str | None = None  # a digest of its system prompt and tools, where those are the same in every trial
    context_tokens: int | None = None  # a high estimate of the longest request of its passing examples, less the reply
    scripted_passes: tuple[str, ...] | None = None  # the agents with no skill that pass it; None if none was tried

    @property
    def is_hard(self) -> bool:
        return self.groups.get("tier") == "hard"


class Check(Record):
    name: str
    passed: bool
    detail: str = ""
    message: int | None = None  # the place in the conversation of the message that broke it, where one did
    call: int | None = None  # and of the tool call in that message


class ReferenceAction(Record):
    name: str
    tool_type: str  # in tau2's words: read, write, think or generic
    matched: bool  # some call of the episode had its name and arguments


class Grade(Record):
    reward: float
    checks: tuple[Check, ...] = ()
    facts: dict[str, int] = {}  # a suite's own counts, summed in the result, like {"distractor picks": 1}
    # tau2 reports these two whether or not the reward rests on them.
    actions: tuple[ReferenceAction, ...] | None = None
    database_match: bool | None = None

    @property
    def outcome(self) -> Outcome:
        return Outcome.PASSED if self.reward >= 1 - 1e-6 else Outcome.FAILED


_USERS = "--task-timeout"


class Limit(Record):
    seconds: float | None
    calls: int | None = None
    source: str
    final: bool = False  # the user's, or a measured one that was doubled: only an unused allowance extends that

    @classmethod
    def users(cls, seconds: float) -> "Limit":
        return cls(seconds=seconds, source=_USERS, final=True)

    @property
    def is_users(self) -> bool:
        return self.source == _USERS


Key = tuple[str, int]


class Span(NamedTuple):
    """When and where an episode was being played."""

    start: float
    end: float
    node: str | None = None


@dataclass(frozen=True, slots=True)
class Episode:
    task: str
    trial: int
    outcome: Outcome = Outcome.NOT_RUN
    detail: str = ""
    grade: Grade | None = None
    resumable: bool = False
    is_whole: bool = False  # the conversation came to its end
    limit: Limit | None = None
    charged_seconds: float = 0  # what counts against the limit
    spans: tuple[Span, ...] = ()
    restarts: tuple[str, ...] = ()
    role_totals: dict[Role, UsageTotals] = field(default_factory=dict)
    turns: int = 0
    transcript: str = ""  # a digest of all that was said, the same for trials that repeat each other
    drawn: Json = field(default_factory=dict)  # the values of the task's variables in this trial
    earlier_rewards: tuple[float | None, ...] = ()  # before each re-scoring
    steps: tuple[Message | Call, ...] = ()  # kept while it may continue; RunFolder.conversations gives the rest

    @property
    def key(self) -> Key:
        return self.task, self.trial

    @property
    def node(self) -> str | None:
        return self.spans[-1].node if self.spans else None

    @property
    def passed(self) -> bool:
        return self.outcome is Outcome.PASSED

    @property
    def reward(self) -> float | None:
        if self.outcome.is_open or self.outcome is Outcome.NOT_RUN:
            return None
        return self.grade.reward if self.grade else 0.0

    @property
    def seconds(self) -> float | None:
        return sum(span.end - span.start for span in self.spans) if self.spans else None

    @property
    def is_gradable(self) -> bool:
        """Its conversation came to an end, whatever the grader made of it."""
        return self.outcome.is_graded or (self.outcome is Outcome.GRADER_ERROR and self.is_whole)

    @property
    def total(self) -> UsageTotals:
        return UsageTotals.sum(self.role_totals.values())

    def totals(self, role: Role) -> UsageTotals:
        return self.role_totals.get(role) or UsageTotals()

    def conversation(self) -> list[Message]:
        return [message for step in self.steps if (message := as_message(step))]


def as_message(step: Message | Call) -> Message | None:
    """What a step adds to the conversation. A judge's call or a failed one adds nothing."""
    if isinstance(step, Message):
        return step
    if step.role == "judge" or step.fault:
        return None
    reply = step.reply
    return Message(speaker=step.role, content=reply.content, reasoning=reply.reasoning, tool_calls=reply.tool_calls)
