"""One judge's pass over some runs. Each answer is on the disk before the next question, and none is asked twice."""

import asyncio
import logging
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path

from rig.analysis.questions import questions_about
from rig.schema.chat import Request
from rig.schema.errors import BadInput, RigError
from rig.schema.judging import Answered, Judge, Judgments, PassBegan, Questions, answer_key
from rig.schema.run import Run
from rig.schema.units import plural
from rig.servers.model import CallFailed, ModelClient
from rig.servers.yes_no import YesOrNo
from rig.store.folder import RunFolder
from rig.store.judgments import JudgmentsFile, writing_judgments
from rig.system.claims import claim
from rig.system.clock import now
from rig.system.files import read_toml, validate
from rig.system.places import BUILT_IN, user_path
from rig.system.progress import counting
from rig.system.tasks import together
from rig.workflows.judging.progress import Progress
from rig.workflows.judging.serving import JudgeSpec, judge_server

log = logging.getLogger(__name__)
FAILURES_IN_A_ROW = 3


@dataclass(frozen=True)
class Work:
    """What is to be asked about one run."""

    folder: RunFolder
    requests: Callable[[], Iterable[Sequence[Request]]]  # by conversation. Those of one go out in order
    played: Judgments = field(default_factory=Judgments)  # what the run's own judge said, in its journal


def read_questions(reference: str | None) -> Questions:
    path = user_path(reference) if reference else BUILT_IN / "questions" / "default.toml"
    questions = validate(Questions, read_toml(path), path)
    if not (questions.step or questions.pushback):
        raise BadInput(
            f'{path} has no questions. Under [step] or [pushback], write lines like polite = "Is it polite?"'
        )
    return questions


def questions_for(run: Run, questions: Questions) -> Work:
    """About the episodes that analysis counts: an error says nothing of the agent."""
    folder = RunFolder(Path(run.path))

    def requests() -> Iterator[list[Request]]:
        for episode in folder.conversations(run):
            if episode.outcome.is_scored and not episode.outcome.is_error:
                yield [each.request for each in questions_about(episode, questions)]

    return Work(folder, requests)


class Pass:
    """With `questions`, the requests are yes-or-no questions. Without, each reply is kept whole."""

    def __init__(self, spec: JudgeSpec, questions: Questions | None = None) -> None:
        self._spec, self._questions = spec, questions
        self.judge: Judge | None = None  # once it is known. What it has said can be read however the pass ended
        self.answers = ChainMap[str, Answered]()
        self._in_flight: dict[str, asyncio.Lock] = {}

    async def run(self, work: Sequence[Work]) -> Judge:
        """Raises unless every request has an answer."""
        spec = self._spec
        async with AsyncExitStack() as stack:
            for folder in sorted((each.folder for each in work), key=lambda folder: folder.path.resolve()):
                await stack.enter_async_context(claim(folder.judging_claim, str(folder.judgments), spec.wait))
            files = [stack.enter_context(writing_judgments(each.folder)) for each in work]
            sources = [*(file.stored for file in files), *(each.played for each in work)]
            self.answers.maps = [each.answers for each in sources]
            passes = sorted((began for each in sources for began in each.passes), key=lambda began: -began.at)
            earlier = [began.judge for began in passes]
            server = await stack.enter_async_context(judge_server(spec, work[0].folder.log("server-judging")))

            wanted = {each.fingerprint for _, requests in _by_conversation(work, files, "Reading") for each in requests}
            known = await server.among(earlier)
            judge, client = next((each for each in known if not self._missing(each, wanted)), None), None
            if judge is None:
                judge, client = await server.load(earlier)
            self._begin(judge, files)
            missing = self._missing(judge, wanted)
            log.info(
                "Judge '%s': %s to ask, %s answered already.",
                judge.name,
                plural(missing, "question"),
                f"{len(wanted) - missing:,}",
            )
            if missing < len(wanted) and not (judge.lock.weights or judge.lock.effective.model):
                log.warning("Its server does not say which model it runs. If that has changed, rename the profile.")
            waiting = (  # a run that is being played may have grown since
                (file, [each for each in requests if each.fingerprint in wanted])
                for file, requests in _by_conversation(work, files)
            )
            await self._ask_all(judge, client, waiting, Progress(spec.profile, missing, spec.deadline))
        return judge

    def _missing(self, judge: Judge, fingerprints: Iterable[str]) -> int:
        judge_id = judge.id
        return sum(answer_key(judge_id, each) not in self.answers for each in fingerprints)

    def _begin(self, judge: Judge, files: Sequence[JudgmentsFile]) -> None:
        for file in files if judge.setup else ():  # a run's own judge is in its manifest
            if [(each.judge, each.questions) for each in file.stored.passes[-1:]] != [(judge, self._questions)]:
                file.record(PassBegan(at=now(), judge=judge, questions=self._questions))
        self.judge = judge

    async def _ask_all(
        self,
        judge: Judge,
        client: ModelClient | None,
        waiting: Iterator[tuple[JudgmentsFile, Sequence[Request]]],
        progress: Progress,
    ) -> None:
        judge_id, profile = judge.id, self._spec.profile
        yes_or_no = client and self._questions and YesOrNo(client, profile)
        failures, in_a_row = list[CallFailed](), 0

        async def ask(key: str, request: Request) -> Answered:
            assert client
            try:
                if not yes_or_no:
                    return Answered(key=key, call=await client.generate(request, profile.judge))
                probability, call = await yes_or_no.ask(request)
                return Answered(key=key, probability=probability, call=call if probability is None else None)
            except CallFailed as failure:
                if failure.call.fault and failure.call.fault.kind == "prompt_cut":  # as lasting as an overflow
                    return Answered(key=key, call=failure.call)
                raise

        async def judge_one(file: JudgmentsFile, requests: Sequence[Request]) -> None:
            keyed = {answer_key(judge_id, each.fingerprint): each for each in requests}
            is_new = any(key not in self.answers for key in keyed)
            if client and is_new:
                progress.conversation_began()
                await client.server.confirm_unchanged()
            for key, request in keyed.items():
                async with self._in_flight.setdefault(key, asyncio.Lock()):  # trials can be alike
                    if key not in self.answers:
                        file.record(answer := await ask(key, request))
                        progress.answered(answer, is_usable=not yes_or_no or answer.probability is not None)
                    elif key not in file.stored.answers:  # so that each run's folder stands alone
                        file.record(self.answers[key], durable=False)
                self._in_flight.pop(key, None)
            if is_new:
                progress.conversation_ended()

        async def judge_some() -> None:
            nonlocal in_a_row
            while in_a_row < FAILURES_IN_A_ROW and (next_one := next(waiting, None)):
                try:
                    await judge_one(*next_one)
                    in_a_row = 0
                except CallFailed as failure:
                    failures.append(failure)
                    in_a_row += 1
                await asyncio.sleep(0)  # where a signal or the deadline can come in

        await together(judge_some() for _ in range(profile.slots))
        if failures:
            raise RigError(
                f"The server of '{judge.name}' failed a call on {plural(len(failures), 'conversation')}:"
                f" {str(failures[-1])[:500]}\nWhen that is put right, the same command asks what is left."
            )


def _by_conversation(
    work: Sequence[Work], files: Sequence[JudgmentsFile], label: str | None = None
) -> Iterator[tuple[JudgmentsFile, Sequence[Request]]]:
    found = ((file, requests) for each, file in zip(work, files, strict=True) for requests in each.requests())
    return counting(f"{label} conversations", found) if label else found
