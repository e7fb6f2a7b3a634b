"""The morning's account of one run: where its time went, what it does not establish, and what to run next."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator
from math import ceil

from rig.analysis.closing import would_resume
from rig.analysis.score import ratio, unjudged_tasks
from rig.analysis.summary import role_total
from rig.analysis.twins import headline_of
from rig.schema.chat import Call
from rig.schema.episode import Episode, Outcome
from rig.schema.record import Json
from rig.schema.run import Run
from rig.schema.units import plural

SMALL_SAMPLE_WIDTH = 0.25
MANY_TOOLS = 50


def where_time_went(run: Run) -> dict[str, float]:
    """Seconds by activity. What the server did not time is left as one part, rather than split by guesswork."""
    episodes = list(run.episodes.values())
    agent, user, judge = (role_total(episodes, role) for role in ("agent", "user", "judge"))
    repeated = agent.prefill.seconds * (ratio(agent.repeated_prefill, agent.prefill.tokens) or 0)
    thinking = min(agent.thinking_seconds, agent.decode.seconds)
    calls = agent.seconds + user.seconds + judge.seconds
    parts = {
        "loading": sum(start.load_seconds for start in run.starts),
        "prefill": agent.prefill.seconds - repeated,
        "repeated prefill": repeated,
        "thinking": thinking,
        "answering": agent.decode.seconds - thinking,
        "agent, not itemised": agent.seconds - agent.prefill.seconds - agent.decode.seconds,
        "simulator": user.seconds,
        "judge": judge.seconds,
        "harness" if calls else "episodes, not itemised": sum(episode.seconds or 0 for episode in episodes) - calls,
    }
    return {name: seconds for name, seconds in parts.items() if seconds > 0}


class Exercise:
    """What a run's conversations put to the test."""

    def __init__(self, run: Run) -> None:
        self._run, self._writes = run, run.pins.graded_by.writes
        self._called, self._offered, self._passes_that_wrote = Counter[str](), 0, 0

    def see(self, episode: Episode) -> None:
        calls = [step for step in episode.steps if isinstance(step, Call) and step.role == "agent"]
        names = {each.name for call in calls for each in call.reply.tool_calls}
        self._called.update(names)
        self._offered = max([self._offered, *(call.tools_offered or 0 for call in calls)])
        self._passes_that_wrote += episode.passed and not names.isdisjoint(self._writes or ())

    def not_established(self, summary: Json) -> Iterator[str]:
        run, pins, score = self._run, self._run.pins, headline_of(summary)
        if (interval := score["interval"]) and interval[1] - interval[0] > SMALL_SAMPLE_WIDTH:
            yield (
                f"A precise score: with {plural(summary['scored'], 'episode')}, the true rate could be anywhere from"
                f" {interval[0]:.0%} to {interval[1]:.0%}."
            )
        if pins.user and pins.user.profile == pins.agent.profile:
            yield "How it does with another simulator: the model played its own customer, unlike on tau2's leaderboard."
        if unjudged := unjudged_tasks(run):
            yield (
                f"Whether it met the assertions of {plural(unjudged, 'task')}: there was no judge, so the score is an"
                " upper bound."
            )
        if run.left_out:
            yield f"How it does on {plural(len(run.left_out), 'hard task')} that would not fit its context."
        if self._writes and not self._passes_that_wrote:
            yield "That it can change anything correctly: no passing episode called a tool that changes data."
        if still_open := sum(count for outcome, count in run.outcomes.items() if outcome.is_open):
            bounded = score if score["started"] else summary
            low, high = bounded["pass_rate_min"], bounded["pass_rate_max"]
            yield (
                f"How {plural(still_open, 'open episode')} would end: the score could be from {low:.0%} to {high:.0%}."
            )
        if max(self._offered, len(self._called)) < MANY_TOOLS:
            offered = f" of at most {self._offered} offered" if self._offered else ""
            yield f"How it does with many tools: it used {plural(len(self._called), 'tool')}{offered}."
        if {"shared", "throttled"} & set(summary["marks"]):
            yield "This box's speed: it was shared or throttled for part of the run."


def next_command(run: Run) -> tuple[str, str]:
    """The command most worth running, and why."""
    path, episodes, manifest = shlex.quote(run.path), run.episodes.values(), run.manifest
    if manifest.is_imported:
        if run.has_other_grader:
            return f"rig analyze {path}", "finds where the failures went wrong"
        return f"rig rescore {path}", "grades it under today's tasks, and adds the do-nothing score"
    if left := sum(would_resume(run, each) for each in episodes):
        return f"rig resume {path}", f"plays the {plural(left, 'episode')} still to do"
    if suggested := re.search(r"rig run .*", run.profile.note):
        return suggested[0], "is what the profile suggests"
    if cut := [each.charged_seconds for each in episodes if each.outcome is Outcome.TIMEOUT]:
        return (
            f"rig resume {path} --task-timeout {ceil(2 * max(cut) / 60)}m",
            f"gives {plural(len(cut), 'episode')} twice the time",
        )
    if len(run.tasks) + len(run.left_out) < len(manifest.catalogue):
        return (
            f"rig resume {path} --limit {len(manifest.catalogue)}",
            "plays the other tasks, which narrows the interval",
        )
    benchmark = (
        f"--suite {shlex.quote(manifest.options.suite)}"
        if manifest.options.suite
        else f"--domain {run.pins.benchmark.domain}"
    )
    profile = shlex.quote(run.profile.source or run.profile.name)
    return (
        f"rig run --profile {profile} --profile ANOTHER {benchmark} --until-decided",
        "compares it with another quant",
    )
