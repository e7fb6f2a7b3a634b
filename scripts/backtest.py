"""Back-tests the loop guard, the measured limits and the forecast on the recorded tau2 conversations."""

import json
import random
from collections import deque
from dataclasses import replace

import numpy as np

from rig.analysis.forecast import Range, Timing, simulate
from rig.analysis.limits import TimeLimits, next_limit
from rig.runner.repetition import RepetitionGuard
from rig.schema.chat import Reply, ToolCall
from rig.schema.episode import Episode, EpisodeOver, Outcome, Task
from rig.schema.hardware import Speeds
from tests.support import recordings


def replies(simulation):
    """Each speaker's reply, with the results of its tool calls."""
    turns = []
    for message in simulation["messages"][1:]:
        if message["role"] == "tool":
            turns[-1][2].append(message.get("content"))
            continue
        calls = [
            ToolCall(id="", name=call["name"], arguments=json.dumps(call["arguments"]))
            for call in message.get("tool_calls") or []
        ]
        role = "user" if message["role"] == "user" else "agent"
        turns.append((role, Reply(content=message.get("content"), tool_calls=calls), []))
    return turns


def loop_cut(simulation):
    """The replies that are heard before the guard ends a conversation, or None if it does not."""
    guard, heard = RepetitionGuard(), []
    for role, reply, results in replies(simulation):
        try:
            guard.check()
        except EpisodeOver:
            return heard
        guard.hear(role, reply)
        for result in results:
            guard.hear_result(result)
        heard.append(reply)
    return None


def passes(file, task):
    row = recordings.expected(file)[task]
    return "1.0" in (row["v1.0.1"], row["recorded"])


def loops():
    found = {"step_limit_loops": 0, "ended": 0, "most_repeats": 0, "passing_ended": 0}
    for file in recordings.files():
        for task, simulation in recordings.simulations(file).items():
            heard = loop_cut(simulation)
            found["passing_ended"] += bool(heard) and passes(file, task)
            if simulation["termination_reason"] == "max_steps":
                found["step_limit_loops"] += 1
                found["ended"] += bool(heard)
                found["most_repeats"] = max(found["most_repeats"], heard.count(heard[-1]) - 1 if heard else 0)
    return found


def limits(orders):
    """Each recording is a first night, with no history. Without a recorded speed, only calls limit its start."""
    total = parked = lost = 0
    for file in recordings.files():
        simulations = recordings.simulations(file).items()
        recorded = {task: (each["duration"], len(replies(each)), passes(file, task)) for task, each in simulations}
        for order in range(orders):
            limits = TimeLimits([], max_tokens=1, task_timeout=None, earlier_speeds=Speeds())
            queue = deque(Episode(task, 0) for task in random.Random(order).sample(list(recorded), len(recorded)))
            while queue:
                before = queue.popleft()
                seconds, calls, passed = recorded[before.task]
                if not (limit := next_limit(before, limits.current(Speeds()))):
                    lost += passed
                    continue
                share = min(1, (limit.seconds or seconds) / seconds, (limit.calls or calls) / calls)
                outcome = Outcome.TIMEOUT if share < 1 else Outcome.PASSED if passed else Outcome.FAILED
                after = replace(
                    before,
                    outcome=outcome,
                    limit=limit,
                    charged_seconds=seconds * share + 1e-6,
                    turns=int(calls * share + 1e-6),
                )
                limits.learn(before, after)
                total += passed and before.limit is None
                if share < 1:
                    parked += passed and before.limit is None
                    queue.append(after)
    return {"passing_parked": parked / total, "passing_lost": lost / total}


def forecasts(files, seen, samples):
    """The whole run's time, forecast once `seen` random episodes of it have ended."""
    errors, plain_errors, covered, chance = [], [], [], random.Random(0)
    for file in files:
        actions = {
            task["id"]: len(task["evaluation_criteria"]["actions"] or []) for task in recordings.load(file)["tasks"]
        }
        timings = [
            Timing(Task(id=task, actions=actions[task]), each["duration"])
            for task, each in recordings.simulations(file).items()
        ]
        truth = sum(timing.seconds for timing in timings)
        for _ in range(samples):
            chance.shuffle(timings)
            spent = sum(timing.seconds for timing in timings[:seen])
            forecast = Range.of(spent + simulate(timings[:seen], [timing.task for timing in timings[seen:]]).totals)
            errors.append(abs(forecast.p50 / truth - 1))
            plain_errors.append(abs(spent / seen * len(timings) / truth - 1))
            covered.append(forecast.p10 <= truth <= forecast.p90)
    return {
        "median_error": float(np.median(errors)),
        "scaled_mean_error": float(np.median(plain_errors)),
        "coverage": float(np.mean(covered)),
    }


def long_airline_runs():
    return [file for file in recordings.files() if file.startswith("airline") and len(recordings.expected(file)) > 40]


if __name__ == "__main__":
    print("loop guard", loops())
    print("limits, 1,000 orders", limits(1000))
    others = [file for file in recordings.files() if file not in long_airline_runs()]
    for seen in (5, 10):
        print(f"forecast after {seen}, long airline runs", forecasts(long_airline_runs(), seen, 1000))
        print(f"forecast after {seen}, the other runs", forecasts(others, seen, 1000))
