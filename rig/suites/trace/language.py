"""The shape of a task file, as it is written."""

import json
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PositiveInt, TypeAdapter, model_validator
from typing_extensions import TypeAliasType

from rig.schema.record import Json
from rig.suites.trace.calls import ONE_KEY, one_tool
from rig.suites.trace.documents import Written
from rig.suites.trace.generators import Variables
from rig.suites.trace.predicates import Predicate
from rig.suites.trace.tools import AnyTool
from rig.suites.trace.values import Matcher

MAX_TASKS = 10_000


def _can_be_typed(task_id: str) -> str:
    if not task_id or task_id != task_id.strip() or "," in task_id:
        raise ValueError("an id is typed after --tasks, so give one with no comma and no outer spaces")
    return task_id


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it is blank. Write what is said")
    return text


TaskId = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(_can_be_typed)]
Said = Annotated[str, AfterValidator(_not_blank)]
WrittenCall = Annotated[dict[str, Json], AfterValidator(one_tool), ONE_KEY]
# One reply of the agent: a text, a call, or a list of those.
Turn = TypeAliasType("Turn", Said | WrittenCall | Annotated[list[Said | WrittenCall], Field(min_length=1)])
Examples = dict[str, Annotated[list[Turn], Field(min_length=1)]]


class Line(Written):
    """One message of the opening."""

    user: Said | None = None
    agent: Turn | None = None
    tool: Any = Field(None, description="The result of the earliest call that has none yet.")

    @model_validator(mode="after")
    def _one_speaker(self) -> Self:
        if sum(said is not None for _, said in self) != 1:
            raise ValueError("a message has exactly one of user, agent and tool")
        return self


class Rule(Written):
    """One reply of a mock. The first rule that fits a call answers it."""

    when: dict[str, Matcher] = {}
    call: PositiveInt | None = Field(None, description="Only the nth call that fits `when`.")
    result: Any = None
    error: Any = None

    @model_validator(mode="after")
    def _one_reply(self) -> Self:
        if (self.result is None) == (self.error is None):
            raise ValueError("give either result or error")
        return self


class _Settings(Written):
    system: str = ""
    tools: list[str | AnyTool] = Field([], description="Tools, names of toolsets, ask_user or report.")
    max_turns: Annotated[int, Field(ge=1, le=100)] | None = None
    groups: dict[str, str] = {}
    variables: Variables = Field({}, description="Drawn anew for each trial, and used as ${NAME}.")
    keep_key_order: bool = Field(False, description="Send keys as written. Variables, a twin or report imply it.")


class Shared(_Settings):
    """What a suite or a file can give to all of its tasks."""

    checks: list[Predicate] = []


class Body(Written):
    """The fields of a task that may use variables, once those are filled in."""

    system: str = ""
    messages: Said | Annotated[list[Line], Field(min_length=1)]
    mocks: dict[str, Rule | Annotated[list[Rule], Field(min_length=1)]] = {}
    checks: list[Predicate] = []
    must_pass: Examples = {}
    must_fail: Examples = {}


class _Unfilled(Written):
    description: str = ""
    mocks: Json = {}
    checks: list[Any] = []
    must_pass: Json = {}
    must_fail: Json = {}


class Twin(_Unfilled):
    """The same task without its trap: the fact that differs, and its own checks and examples."""

    variables: Variables = {}
    messages: Any = None

    @model_validator(mode="after")
    def _differs(self) -> Self:
        if not (self.variables or self.mocks or self.messages):
            raise ValueError("a twin differs from its trap in one fact. Give it in variables, mocks or messages")
        return self


class Outline(_Unfilled, _Settings):
    """A task whose variables are not yet filled in."""

    schema_url: str | None = Field(None, alias="$schema")
    id: TaskId
    continues: TaskId | None = Field(None, description="An earlier task of this file, whose messages come first.")
    messages: Any
    twin: Twin | None = None


class _FileHead(Written):
    schema_url: str | None = Field(None, alias="$schema")
    defaults: Shared = Shared()


class OutlineFile(_FileHead):
    tasks: list[Outline] = Field(min_length=1, max_length=MAX_TASKS)


class SuiteFile(Written):
    """suite.json."""

    schema_url: str | None = Field(None, alias="$schema")
    description: str = ""
    trials: int = Field(1, ge=1, le=1000)
    defaults: Shared = Shared()


def json_schema() -> str:
    class WrittenTask(Body, Outline):
        """A task."""

    # An expression can stand for a value of any type, so a task with variables is held only to its outline.
    task = WrittenTask | Annotated[Outline, Field(json_schema_extra={"required": ["variables"]})]

    class TaskFile(_FileHead):
        tasks: list[task] = Field(min_length=1, max_length=MAX_TASKS)

    schema = TypeAdapter(TaskFile | task | SuiteFile).json_schema()
    heading = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "A rig task file or suite.json"}
    # The shapes that the loader tells apart by a key overlap as schemas, which oneOf would refuse.
    return json.dumps(heading | schema, indent=2).replace('"oneOf"', '"anyOf"')
