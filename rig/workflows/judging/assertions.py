"""A judge's verdicts on tau2's natural-language assertions: which are needed, and which a run has."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from rig.runner.faults import raise_for_fault
from rig.runner.order import trial_seed
from rig.schema.chat import Call, Reply, Request
from rig.schema.episode import Episode, EpisodeOver, Outcome
from rig.schema.judging import Answered, Judge, Judgments, PassBegan, answer_key
from rig.schema.run import Run
from rig.suites.base import Ask, Suite


def own_verdicts(played: Run, episodes: Iterable[Episode]) -> Judgments:
    """Those in the journal, of the judge that the run was played with."""
    found = Judgments()
    if judge := played.judge:
        found.add(PassBegan(at=0, judge=judge))
        judge_id = judge.id
        for step in (step for episode in episodes for step in episode.steps):
            if isinstance(step, Call) and step.role == "judge" and step.is_answer:
                found.add(Answered(key=answer_key(judge_id, step.request), call=step))
    return found


async def request_for(suite: Suite, run: Run, episode: Episode) -> list[Request]:
    """What tau2 asks a judge about an episode, got by grading it up to that point. It asks once, or not at all."""
    requests = []

    async def ask(request: Request) -> Reply:
        requests.append(request)
        raise EpisodeOver(Outcome.INTERRUPTED, "")

    with suppress(EpisodeOver):
        await suite.grade(
            episode.task, trial_seed(run.manifest.options.seed, episode.trial), episode.conversation(), ask
        )
    return requests


def from_stored(judge: Judge, answers: Mapping[str, Answered]) -> Ask:
    """A verdict that is missing or unusable ends the episode as it does in play, and never passes it."""
    judge_id, cap = judge.id, judge.lock.settings.get("judge", {}).get("max_tokens", 0)

    async def ask(request: Request) -> Reply:
        answer = answers.get(answer_key(judge_id, request.fingerprint))
        if not (answer and (call := answer.call)):
            remedy = f"`--judge {judge.name}` asks it, and `--judge none` re-scores without it"
            raise EpisodeOver(Outcome.GRADER_ERROR, f"the judge was never asked this. {remedy}")
        if call.fault and call.fault.kind == "prompt_cut":
            raise EpisodeOver(Outcome.GRADER_ERROR, call.fault.detail)
        raise_for_fault(call, judge.lock.effective.context or judge.lock.settings.get("context"), cap)
        return call.reply

    return ask
