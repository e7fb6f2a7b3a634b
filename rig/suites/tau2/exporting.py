"""A run in the form of tau2's results, for `tau2 view` and `tau2 evaluate-trajs`."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from rig.schema.chat import Call, Role
from rig.schema.episode import Episode, Grade, Outcome, as_message
from rig.schema.record import Json
from rig.schema.run import Run
from rig.suites.tau2.importing import ENDINGS

# Never `infrastructure_error`, which tau2 leaves out of its averages.
_REASONS = {outcome: reason for reason, outcome in reversed(ENDINGS.items())} | {Outcome.LOOP: "max_steps"}


def exported_info(run: Run, policy: str) -> Json:
    def speaker(role: Role, implementation: str) -> Json:
        profile = run.manifest.profiles[role]
        settings = profile.sampling(role).model_dump(exclude_none=True)
        return {"implementation": implementation, "llm": profile.model or profile.name, "llm_args": settings}

    benchmark = run.pins.graded_by
    return {
        "git_commit": f"{benchmark.engine}, through rig {run.manifest.rig}",
        "num_trials": run.trials,
        "max_steps": run.pins.max_steps,
        "max_errors": 10,
        "seed": run.manifest.options.seed,
        "agent_info": speaker("agent", "llm_agent"),
        "user_info": speaker("user", "user_simulator"),
        "environment_info": {"domain_name": benchmark.domain, "policy": policy},
        "retrieval_config": benchmark.retrieval,
    }


def exported_simulation(run: Run, episode: Episode, task: Json) -> Json:
    """`task` is the episode's, in tau2's form."""
    began = datetime.fromtimestamp(episode.spans[0].start if episode.spans else 0)
    seconds = episode.seconds or 0
    return {
        "id": f"{run.pins.series}-{episode.trial}-{list(run.tasks).index(episode.task)}",
        "task_id": episode.task,
        "trial": episode.trial,
        "timestamp": began.isoformat(),
        "start_time": began.isoformat(),
        "end_time": (began + timedelta(seconds=seconds)).isoformat(),
        "duration": seconds,
        "termination_reason": "user_stop"
        if episode.outcome.is_graded
        else _REASONS.get(episode.outcome, "unexpected_error"),
        "reward_info": {"reward": episode.reward or 0.0, "reward_basis": None, **_matches(episode.grade, task)},
        "info": {"rig_outcome": episode.outcome.value},
        "messages": [
            {**message, "turn_idx": place, "timestamp": None} for place, message in enumerate(_messages(episode))
        ],
    }


def _matches(grade: Grade | None, task: Json) -> Json:
    """What tau2 makes its rows of actions and of database matches from."""
    found: Json = {}
    if grade and grade.database_match is not None:
        found["db_check"] = {"db_match": grade.database_match, "db_reward": float(grade.database_match)}
    wanted = (task.get("evaluation_criteria") or {}).get("actions") or []
    if grade and grade.actions and [each.name for each in grade.actions] == [action["name"] for action in wanted]:
        found["action_checks"] = [
            {
                "action": action,
                "action_match": each.matched,
                "action_reward": float(each.matched),
                "tool_type": each.tool_type,
            }
            for action, each in zip(wanted, grade.actions, strict=True)
        ]
    return found


def _messages(episode: Episode) -> Iterator[Json]:
    role = "assistant"
    for step in episode.steps:
        if (message := as_message(step)) is None:
            continue
        if message.speaker == "tool":
            yield {
                "role": "tool",
                "id": message.answers or "",
                "content": message.content,
                "requestor": role,
                "error": message.is_error,
            }
            continue
        role = "assistant" if message.speaker == "agent" else "user"
        calls = [
            {"id": call.id, "name": call.name, "arguments": arguments, "requestor": role}
            for call in message.tool_calls
            if (arguments := call.parsed()) is not None
        ]
        said: Json = {"role": role, "content": message.content, "tool_calls": calls or None}
        if isinstance(step, Call):
            said["usage"] = (
                step.meter.model_dump(include={"prompt_tokens", "completion_tokens"}, exclude_none=True) or None
            )
            said["generation_time_seconds"] = step.meter.seconds
            said["raw_data"] = {
                "finish_reason": step.reply.finish_reason,
                "message": {"reasoning_content": message.reasoning},
            }
        yield said
