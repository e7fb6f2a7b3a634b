"""Playing an episode again from its journal. The journal keeps replies, from which every request follows."""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress

from rig.runner.order import trial_seed
from rig.schema.chat import Call, Message, Reply, Request, Role
from rig.schema.episode import Episode, EpisodeOver, Outcome, as_message
from rig.schema.profile import Profile
from rig.schema.run import Manifest
from rig.suites.base import Suite


class Diverged(Exception):
    """The suite no longer does what the journal says that it did."""


class Replay:
    """A conversation so far, and the stored steps that are still to come."""

    def __init__(self, episode: Episode, profiles: Mapping[Role, Profile]) -> None:
        self._stored = deque(step for step in episode.steps if isinstance(step, Message) or step.is_answer)
        self._profiles = profiles
        self.conversation: list[Message] = []

    def as_sent(self, request: Request) -> Request:
        """A suite's request, with the role's earlier reasoning if its profile sends that back."""
        if not self._profiles[request.role].sampling(request.role).send_reasoning:
            return request
        return request.with_reasoning([each.reasoning for each in self.conversation if each.speaker == request.role])

    def stored_call(self, request: Request) -> Call | None:
        """None once the journal has run out."""
        if not self._stored:
            return None
        if not isinstance(call := self._stored.popleft(), Call) or call.request != request.fingerprint:
            raise Diverged(f"the request for message {len(self.conversation) + 1} differs from the journal's")
        return call

    def add_message(self, message: Message) -> bool:
        """For one that no model wrote. Returns whether it is new to the journal."""
        is_new = not self._stored
        if not is_new and self._stored.popleft() != message:
            raise Diverged(f"message {len(self.conversation) + 1} differs from the journal's")
        self.conversation.append(message)
        return is_new

    def add_call(self, call: Call) -> None:
        self.conversation += filter(None, [as_message(call)])


async def rebuild_requests(suite: Suite, manifest: Manifest, episode: Episode) -> dict[str, Request]:
    """The request of each of an episode's calls, by the fingerprint in `Call.request`. It needs no server.

    `episode` comes from `RunFolder.conversations`, and `suite` is the one that played it. Raises Diverged otherwise.
    """
    replay, requests = Replay(episode, manifest.profiles), dict[str, Request]()
    seed = trial_seed(manifest.options.seed, episode.trial)

    async def ask(request: Request) -> Reply:
        request = replay.as_sent(request)
        requests[request.fingerprint] = request
        call = replay.stored_call(request)
        if not call or call.fault or call.reply.is_empty or not call.reply.calls_are_whole:
            raise EpisodeOver(Outcome.INTERRUPTED, "")
        replay.add_call(call)
        return call.reply

    with suppress(EpisodeOver):
        await suite.play(episode.task, seed, manifest.options.max_steps, ask, replay.add_message)
        if "judge" in manifest.profiles:
            await suite.grade(episode.task, seed, replay.conversation, ask)
    return {
        step.request: requests[step.request]
        for step in episode.steps
        if isinstance(step, Call) and step.request in requests
    }


async def first_requests(suite: Suite, task: str, seed: int = 0) -> dict[Role, Request]:
    """Each role's first request, got by playing the task with no model."""
    requests: dict[Role, Request] = {}

    async def ask(request: Request) -> Reply:
        requests.setdefault(request.role, request)
        if request.role == "agent":
            raise EpisodeOver(Outcome.INTERRUPTED, "")
        return Reply(content="Hello, I need some help.")

    with suppress(EpisodeOver):
        await suite.play(task, seed, 10, ask, lambda _: None)
    return {"agent": Request("agent", [{"role": "user", "content": "Hello."}]), **requests}
