"""Reading tau2's tasks and grades, and checking a judge's verdict before tau2 trusts it."""

import json
import re
from collections.abc import Iterator, Mapping

from pydantic import BaseModel, StrictBool, ValidationError

from rig.schema.chat import Reply, ToolCall
from rig.schema.episode import Check, EpisodeOver, Grade, Outcome, ReferenceAction, Task
from rig.schema.record import Json, flattened


class _Result(BaseModel):
    expectedOutcome: str
    reasoning: str
    metExpectation: StrictBool


class _Verdict(BaseModel):
    results: list[_Result]


def checked_verdict(reply: Reply, assertions: int) -> Reply:
    """tau2 passes an episode on an empty verdict, and crashes on one in a code fence."""
    text = re.sub(r"\A```(?:json)?|```\Z", "", (reply.content or "").strip())
    try:
        results = _Verdict.model_validate_json(text).results
    except ValidationError:
        raise EpisodeOver(Outcome.GRADER_ERROR, "the judge's verdict is not the JSON that tau2 asks for") from None
    if len(results) < assertions:
        raise EpisodeOver(Outcome.GRADER_ERROR, f"the judge ruled on {len(results)} of {assertions} assertions")
    return Reply(content=text, finish_reason=reply.finish_reason)


def read_task(id: str, assertions: int, actions: list[Json], documents: dict[str, str], scenario: object) -> Task:
    def compared(action: Json) -> Json:
        names = action.get("compare_args")
        return {name: value for name, value in action["arguments"].items() if names is None or name in names}

    solution = [ToolCall(id="", name=action["name"], arguments=json.dumps(compared(action))) for action in actions]
    return Task(
        id=id,
        assertions=assertions,
        actions=len(actions),
        solution=tuple(solution),
        scenario=read_scenario(scenario),
        documents=documents,
    )


def read_scenario(scenario: object) -> str | None:
    """A task's `user_scenario`, as a labelled paragraph for each of its parts."""
    parts = flattened(scenario if isinstance(scenario, dict) else {})
    told = {key.rpartition(".")[2]: text.strip() for key, text in parts if isinstance(text, str)}
    paragraphs = (
        f"{key.replace('_', ' ').capitalize()}: {text}" for key, text in told.items() if text and key != "domain"
    )
    return "\n\n".join(paragraphs) or None


def listing(task: Task) -> Task:
    return Task(id=task.id, assertions=task.assertions, actions=task.actions)


def read_grade(reward: Json, task: Task, tool_types: Mapping[str, str]) -> Grade:
    """`tool_types` is for versions of tau2 whose grades do not say which actions read and which write."""
    return Grade(
        reward=reward["reward"],
        checks=tuple(_checks(reward)),
        actions=_actions(reward, task, tool_types),
        database_match=reward["db_check"]["db_match"] if reward.get("db_check") else None,
    )


def _actions(reward: Json, task: Task, tool_types: Mapping[str, str]) -> tuple[ReferenceAction, ...] | None:
    if not reward.get("action_checks"):  # the task has none, or they were not checked
        return () if reward.get("db_check") and not task.actions else None
    actions = []
    for each in reward["action_checks"]:
        name = each["action"]["name"]
        if not (tool_type := each.get("tool_type") or tool_types.get(name)):
            return None
        actions.append(ReferenceAction(name=name, tool_type=tool_type, matched=each["action_match"]))
    return tuple(actions)


def _checks(reward: Json) -> Iterator[Check]:
    """Only what is in the task's reward basis: tau2 computes more, which does not count."""

    def counted(basis: str, key: str) -> list[Json]:
        found = reward.get(key) if basis in (reward.get("reward_basis") or ()) else None
        return [found] if isinstance(found, dict) else found or []

    def check(name: str, passed: bool, failure: str) -> Check:
        return Check(name=name, passed=passed, detail="" if passed else failure)

    for each in counted("DB", "db_check"):
        yield check("database", each["db_match"], "The database ended up unlike the reference solution's.")
    for each in counted("ENV_ASSERTION", "env_assertions"):
        wanted = each["env_assertion"]
        yield check(wanted["func_name"], each["met"], f"It did not hold for {json.dumps(wanted['arguments'])}.")
    for each in counted("ACTION", "action_checks"):
        wanted = each["action"]
        yield check(wanted["name"], each["action_match"], f"It was not called with {json.dumps(wanted['arguments'])}.")
    for each in counted("COMMUNICATE", "communicate_checks"):
        yield check("communicate", each["met"], f"The agent never said '{each['info']}'.")
    for each in counted("NL_ASSERTION", "nl_assertions"):
        yield check(each["nl_assertion"], each["met"], each["justification"])
