"""tau2's results as a manifest and journal events."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from pydantic import ValidationError

from rig.schema.chat import Call, CallMetrics, Message, Reply, Role, ToolCall
from rig.schema.episode import Grade, Outcome, Task
from rig.schema.errors import BadInput
from rig.schema.events import Ended, Event, MessageEvent, ModelCallEvent, Planned, Started
from rig.schema.pins import Benchmark, Lock, Pins, ServerInfo
from rig.schema.profile import Profile, RunOptions, Sampling
from rig.schema.record import Json, digest
from rig.schema.run import Manifest
from rig.suites.tau2 import results as tau2
from rig.suites.tau2.grading import listing, read_grade, read_task
from rig.suites.tau2.tools import known_tool_types, writes_among
from rig.system.version import stored_version

ENDINGS = {
    "max_steps": Outcome.STEP_LIMIT,
    "too_many_errors": Outcome.STEP_LIMIT,
    "judge_stop": Outcome.LOOP,
    "agent_error": Outcome.BAD_REPLY,
    "context_window_exceeded": Outcome.CONTEXT_OVERFLOW,
    "timeout": Outcome.TIMEOUT,
    "user_error": Outcome.SIMULATOR_ERROR,
    "unexpected_error": Outcome.SERVER_ERROR,
}


def imported_manifest(results: tau2.Results, command: Sequence[str]) -> Manifest:
    info = results.info
    speakers: dict[Role, tau2.Speaker] = {"agent": info.agent_info, "user": info.user_info}
    locks = {
        role: Lock(
            profile=each.llm or "unknown",
            weights=None,
            settings=each.model_dump(exclude={"implementation"}),
            effective=ServerInfo(),
        )
        for role, each in speakers.items()
    }
    domain, agent = info.environment_info.domain_name, info.agent_info.implementation
    benchmark = Benchmark(
        suite="tau2",
        domain=domain,
        source="imported results",
        engine=f"tau2 at {info.git_commit[:7]}",
        engine_hash="unknown",
        data_hash="unknown",
        retrieval=info.retrieval_config,
        caveats=() if agent == "llm_agent" else (f"Its agent was '{agent}', not tau2's own llm_agent.",),
        writes=writes_among(known_tool_types(domain)) or None,
    )
    tasks = _tasks(results)
    # With no hashes to go by, only results of the same tasks, commit and agent may be pooled as one series.
    origin = digest(
        [info.git_commit, agent, info.environment_info.policy, sorted(task.definition or "" for task in tasks)]
    )
    return Manifest(
        rig=stored_version(),
        created=datetime.fromtimestamp(_moment(results.timestamp) or datetime.now().timestamp(), UTC).isoformat(
            timespec="milliseconds"
        ),
        command=tuple(command),
        profiles={role: _profile(role, each) for role, each in speakers.items()},
        options=RunOptions(domain=domain, retrieval=info.retrieval_config, max_steps=info.max_steps),
        pins=Pins(
            agent=locks["agent"],
            user=locks["user"],
            judge=None,
            benchmark=benchmark,
            max_steps=info.max_steps,
            loop_guard=None,
            origin=origin,
        ),
        machine=None,
        catalogue=tuple(map(listing, tasks)),
    )


def _profile(role: Role, speaker: tau2.Speaker) -> Profile:
    sampling = Sampling(temperature=1)  # not greedy, unless the results say so
    with suppress(ValidationError, KeyError):
        sampling = Sampling(temperature=(speaker.llm_args or {})["temperature"])
    return Profile.model_validate(
        {"name": speaker.llm or "unknown", "engine": "endpoint", "model": speaker.llm, role: sampling}
    )


def _tasks(results: tau2.Results) -> list[Task]:
    def described(task: tau2.Task) -> Task:
        criteria = task.evaluation_criteria.model_dump() if task.evaluation_criteria else {}
        documents = dict.fromkeys(task.required_documents or (), "")
        found = read_task(task.id, 0, criteria.get("actions") or [], documents, task.user_scenario)
        graded_on = [criteria.get(key) or None for key in ("communicate_info", "env_assertions", "reward_basis")]
        return found.model_copy(
            update={"definition": digest([[call.canonical() for call in found.solution], graded_on])[:16]}
        )

    return [described(task) for task in {task.id: task for task in results.tasks}.values()]


def imported_events(results: tau2.Results) -> Iterator[Event]:
    tasks, seen = _tasks(results), Counter[str]()
    tool_types = known_tool_types(results.info.environment_info.domain_name)
    played: dict[tuple[str, int], tau2.Simulation] = {}
    for simulation in sorted(results.simulations, key=lambda each: each.trial or 0):
        # A trial's number that is missing or taken becomes the next free one, so that nothing is dropped.
        trial = max(simulation.trial or 0, seen[simulation.task_id])
        played[simulation.task_id, trial], seen[simulation.task_id] = simulation, trial + 1
    if unknown := seen.keys() - {task.id for task in tasks}:
        raise BadInput(
            f"The results have a conversation for task '{min(unknown)}', which they do not list. Import a whole file."
        )
    trials = max([results.info.num_trials, *seen.values()])
    yield Planned(at=0, tasks=tuple(tasks), trials=trials)
    for trial in range(trials):
        for task in tasks:
            if found := played.get((task.id, trial)):
                yield from _episode(found, trial, _verdict(found, task, tool_types))
            else:
                yield Ended(
                    at=0, task=task.id, trial=trial, outcome=Outcome.SERVER_ERROR, detail="tau2 kept no record of it"
                )


def _episode(simulation: tau2.Simulation, trial: int, verdict: Json) -> Iterator[Event]:
    key: Json = {"task": simulation.task_id, "trial": trial}
    began, before = _moment(simulation.start_time) or 0, None
    if simulation.duration:
        yield Started(at=began, **key)
    for place, message in enumerate(simulation.messages or ()):
        at = _moment(message.timestamp)
        if message.role == "tool":
            result = Message(speaker="tool", content=message.content, answers=message.id, is_error=bool(message.error))
            yield MessageEvent(at=at or began, message=result, **key)
        elif place == 0 and message.role == "assistant" and not message.tool_calls:
            yield MessageEvent(at=at or began, message=Message(speaker="agent", content=message.content), **key)
        elif message.role in ("assistant", "user"):
            seconds = message.generation_time_seconds or (at - before if at and before and at >= before else None)
            yield ModelCallEvent(at=at or began, call=_call(message, seconds), charged_seconds=0, **key)
        before = at
    yield Ended(at=began + (simulation.duration or 0), **key, **verdict)


def _verdict(simulation: tau2.Simulation, task: Task, tool_types: dict[str, str]) -> Json:
    reason, grade = simulation.termination_reason, None
    if reason not in ("user_stop", "agent_stop"):
        own = (simulation.info or {}).get("rig_outcome")  # from an export, which has no name for some outcomes
        outcome = (
            Outcome(own) if own in (Outcome.LOOP, Outcome.GRADER_ERROR) else ENDINGS.get(reason, Outcome.SERVER_ERROR)
        )
        return {"outcome": outcome, "detail": f"tau2 ended it with {reason}"}
    with suppress(KeyError, TypeError, ValueError):
        grade = Grade(reward=(simulation.reward_info or {})["reward"])
        grade = read_grade(simulation.reward_info or {}, task, tool_types)
    if grade is None:
        return {"outcome": Outcome.GRADER_ERROR, "detail": "tau2 kept no reward for it", "is_whole": True}
    replies = sum(message.role == "assistant" for message in (simulation.messages or [])[1:])
    if simulation.messages and not replies and grade.outcome is Outcome.PASSED:
        return {"outcome": Outcome.SIMULATOR_ERROR, "detail": "the simulator stopped before the agent's first reply"}
    return {"outcome": grade.outcome, "grade": grade, "is_whole": True}


def _call(message: tau2.Message, seconds: float | None) -> Call:
    raw = message.raw_data if isinstance(message.raw_data, dict) else {}
    choice, reasoning, finish, reasoning_tokens = raw, message.reasoning, None, None
    with suppress(KeyError, IndexError, TypeError):
        choice = raw["choices"][0]  # newer versions keep the whole response
        reasoning_tokens = int(raw["usage"]["completion_tokens_details"]["reasoning_tokens"])
    with suppress(KeyError, TypeError, AttributeError):
        finish = choice["finish_reason"]
        reasoning = reasoning or choice["message"].get("reasoning_content")
    calls = [
        ToolCall(id=call.id, name=call.name, arguments=json.dumps(call.arguments or {}))
        for call in message.tool_calls or ()
    ]
    reply = Reply(
        content=message.content,
        reasoning=reasoning if isinstance(reasoning, str) else None,
        tool_calls=tuple(calls),
        finish_reason=finish if isinstance(finish, str) else None,
    )
    usage = message.usage or tau2.Usage()
    # Some providers report zeros for what they do not count.
    meter = CallMetrics(
        seconds=seconds,
        prompt_tokens=usage.prompt_tokens or None,
        completion_tokens=usage.completion_tokens or None,
        reasoning_tokens=reasoning_tokens,
        reasoning_counted_by=None if reasoning_tokens is None else "server",
    )
    return Call(role="agent" if message.role == "assistant" else "user", request="", reply=reply, meter=meter)


def _moment(stamp: str | None) -> float | None:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(stamp or "").timestamp()
    return None
