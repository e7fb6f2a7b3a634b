"""One tau2 domain, played by tau2's orchestrator and graded by its evaluator."""

import inspect
import json
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from . import reuse, seam

BANKING = "banking_knowledge"
DEFAULT_RETRIEVAL = "bm25"
MAX_TOOL_ERRORS = 10  # tau2's default
SPEAKERS = {"assistant": "agent", "user": "user", "tool": "tool"}


class Refusal(Exception):
    """What was asked for does not exist: the kind of thing, its name, and those that do."""


class Domain:
    def __init__(self, name: str, retrieval: str | None, split: str | None, states: Path) -> None:
        import tau2.evaluator.evaluator
        import tau2.orchestrator.orchestrator  # noqa: F401  (imported once, for every fork)
        from tau2.registry import registry

        if name not in registry.get_domains():
            raise Refusal("domain", name, registry.get_domains())
        self.name = name
        self.retrieval = _offline_retrieval(retrieval or DEFAULT_RETRIEVAL) if name == BANKING else None
        if self.retrieval:
            seam.stop_retrieval_clock()
        if split not in (None, "base"):
            load_splits = registry.get_task_splits_loader(name)
            splits = (load_splits and load_splits()) or ["base"]
            if split not in splits:
                raise Refusal("split", split, list(splits))
        load_tasks = partial(registry.get_tasks_loader(name), task_split_name=split)
        is_telecom = name in reuse.TELECOM
        tasks = reuse.remembered_tasks(load_tasks, states / f"{split}.json") if is_telecom else load_tasks()
        self.tasks = {task.id: task for task in tasks}
        self._build = registry.get_env_constructor(name)
        reuse.remember_tool_schemas()
        self.reuses_forks = is_telecom
        (reuse.copy_databases if self.reuses_forks else reuse.stock_databases)(self._warm_up)
        is_plain = name in reuse.HASHED_BY_WRITES and not any(task.initial_state for task in self.tasks.values())
        self._hashes = reuse.StateHashes(states) if is_plain else None

    def _warm_up(self) -> None:
        task = next(iter(self.tasks.values()))
        environment = self._build(**self._environment_settings(task))
        for tool in environment.get_tools() + (environment.get_user_tools() if environment.user_tools else []):
            _ = tool.openai_schema
        kits = filter(None, [environment.tools, environment.user_tools])
        self._tool_types = {name: kit.tool_type(name).value for kit in kits for name in kit.tools}

    def summary(self) -> dict[str, Any]:
        endings = _closing_words() if self.retrieval else {}
        tasks = [
            {
                "id": task.id,
                "assertions": len(_judged_assertions(task)),
                "actions": [action.model_dump(mode="json") for action in _actions(task)],
                "documents": {name: endings.get(name, "") for name in getattr(task, "required_documents", None) or ()},
                "scenario": task.user_scenario.model_dump(mode="json"),
            }
            for task in self.tasks.values()
        ]
        return {
            "tasks": tasks,
            "retrieval": self.retrieval,
            "tool_types": self._tool_types,
            "reuses_forks": self.reuses_forks,
        }

    def _environment_settings(self, task: Any) -> dict[str, Any]:
        if self.retrieval is None:
            return {}
        from tau2.runner.build import _build_env_kwargs

        return dict(_build_env_kwargs(SimpleNamespace(domain=self.name, retrieval_config=self.retrieval), task))

    def play(self, task_id: str, max_steps: int) -> str:
        from tau2.agent.llm_agent import LLMAgent
        from tau2.orchestrator.orchestrator import Orchestrator
        from tau2.user.user_simulator import UserSimulator

        task = self.tasks[task_id].model_copy(deep=True)
        environment = self._build(**self._environment_settings(task))
        agent = LLMAgent(environment.get_tools(), environment.get_policy(), llm="agent", llm_args={"num_retries": 0})
        user = UserSimulator(
            tools=_user_tools(environment, task),
            instructions=str(task.user_scenario),
            llm="user",
            llm_args={"num_retries": 0},
        )
        orchestrator = Orchestrator(self.name, agent, user, environment, task, max_steps, MAX_TOOL_ERRORS)
        seen = 0

        def news() -> list[Any]:
            # In the order of play: tau2's own result is sorted by a clock that can step back.
            nonlocal seen
            fresh, seen = orchestrator.trajectory[seen:], len(orchestrator.trajectory)
            return [_from_tau2(message) for message in fresh if getattr(message, "raw_data", None) is None]

        seam.channel.news = news
        orchestrator.get_trajectory = list  # rig has every message already, so spare two deep copies
        ending = str(orchestrator.run().termination_reason.value)
        replies = (each for each in orchestrator.trajectory if getattr(each, "raw_data", None) is not None)
        is_unanswered = ending == "user_stop" and not any(each.role == "assistant" for each in replies)
        return "user_stop_at_once" if is_unanswered else ending

    def describe(self, task_id: str) -> dict[str, Any]:
        """Whether a conversation in which nothing happens passes."""
        from tau2.orchestrator.orchestrator import DEFAULT_FIRST_AGENT_MESSAGE

        state = self.tasks[task_id].initial_state
        opening = (state and state.message_history) or [DEFAULT_FIRST_AGENT_MESSAGE]
        reward = self.grade(task_id, [_from_tau2(message) for message in opening], judged=False)
        if self._hashes:
            self._hashes.keep()
        return reward

    def grade(self, task_id: str, conversation: list[Any], judged: bool, lenient: bool = False) -> dict[str, Any]:
        from tau2.data_model.simulation import SimulationRun
        from tau2.evaluator.evaluator import EvaluationType, evaluate_simulation

        task = self._as_graded(task_id, judged)
        judged = bool(_judged_assertions(task))
        simulation = SimulationRun(
            id="",
            task_id=task.id,
            start_time="",
            end_time="",
            duration=0,
            termination_reason="user_stop",
            messages=_to_tau2(conversation),
        )
        settings = self._environment_settings(task)
        extras: dict[str, Any] = {"env_kwargs": settings} if settings else {}
        # As `tau2 evaluate-trajs` does, since a stored tool result may predate the tool's code.
        if lenient and "strict_replay" in inspect.signature(evaluate_simulation).parameters:
            extras["strict_replay"] = False
        reward = evaluate_simulation(
            simulation=simulation,
            task=task,
            evaluation_type=EvaluationType.ALL_WITH_NL_ASSERTIONS if judged else EvaluationType.ALL,
            solo_mode=False,
            domain=self.name,
            **extras,
        )
        return dict(reward.model_dump(mode="json"))

    def export(self, task_ids: list[str], judged: bool) -> dict[str, Any]:
        tasks = [self._as_graded(task_id, judged) for task_id in task_ids]
        policy = self._build(**self._environment_settings(tasks[0])).get_policy()
        return {"tasks": [task.model_dump(mode="json") for task in tasks], "policy": policy}

    def _as_graded(self, task_id: str, judged: bool) -> Any:
        task = self.tasks[task_id].model_copy(deep=True)
        if (criteria := task.evaluation_criteria) and not (judged and _judged_assertions(task)):
            criteria.reward_basis = [basis for basis in criteria.reward_basis if basis.value != "NL_ASSERTION"]
        return task


def _closing_words() -> dict[str, str]:
    from tau2.domains.banking_knowledge.environment import get_knowledge_base

    return {each.id: each.content.strip()[-60:] for each in get_knowledge_base().get_all_documents()}


def _offline_retrieval(name: str) -> str:
    """The other variants call a hosted model, or run the agent's shell commands."""
    from tau2.domains.banking_knowledge.retrieval import RETRIEVAL_VARIANTS

    def is_offline(variant: Any) -> bool:
        searches = filter(None, [variant.kb_search, variant.kb_search_bm25, variant.kb_search_dense])
        return not variant.shell and all(search.type == "bm25" and not search.reranker for search in searches)

    offline = [each for each, variant in RETRIEVAL_VARIANTS.items() if is_offline(variant)]
    if name not in offline:
        raise Refusal("offline retrieval variant", name, offline)
    return name


def _user_tools(environment: Any, task: Any) -> Any:
    if environment.user_tools is None:
        return None
    chosen = {"include": task.user_tools} if hasattr(task, "user_tools") else {}
    try:
        return environment.get_user_tools(**chosen) or None
    except ValueError:  # as `tau2 run` does for a task that names a tool which the domain lacks
        return None


def _actions(task: Any) -> list[Any]:
    return (task.evaluation_criteria and task.evaluation_criteria.actions) or []


def _judged_assertions(task: Any) -> list[str]:
    criteria = task.evaluation_criteria
    counts = criteria and any(basis.value == "NL_ASSERTION" for basis in criteria.reward_basis)
    return (counts and criteria.nl_assertions) or []


def _from_tau2(message: Any) -> dict[str, Any]:
    if message.role == "tool":
        return {"speaker": "tool", "content": message.content, "answers": message.id, "is_error": message.error}
    calls = [
        {"id": call.id, "name": call.name, "arguments": json.dumps(call.arguments)} for call in message.tool_calls or []
    ]
    return {"speaker": SPEAKERS[message.role], "content": message.content, "tool_calls": calls}


def _to_tau2(conversation: list[Any]) -> list[Any]:
    from tau2.data_model.message import AssistantMessage, ToolCall, ToolMessage, UserMessage

    messages, role = [], "assistant"
    for message in conversation:
        if message["speaker"] == "tool":
            result = {"id": message["answers"], "content": message["content"], "error": message["is_error"]}
            messages.append(ToolMessage(role="tool", requestor=role, **result))
            continue
        role, kind = ("user", UserMessage) if message["speaker"] == "user" else ("assistant", AssistantMessage)
        calls = [
            ToolCall(id=call["id"], name=call["name"], arguments=json.loads(call["arguments"]), requestor=role)
            for call in message["tool_calls"]
        ]
        messages.append(kind(role=role, content=message["content"], tool_calls=calls or None))
    return messages
