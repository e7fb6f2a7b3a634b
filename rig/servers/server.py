"""One profile's server: attached to or launched, watched, and brought back when it fails."""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from pathlib import Path

import httpx

from rig.hardware.host import listener
from rig.schema.errors import BadInput, RigError, choices
from rig.schema.pins import Lock, ServerInfo
from rig.schema.profile import Profile
from rig.schema.record import describe_changes
from rig.schema.units import duration
from rig.servers.api import Api, api_key
from rig.servers.backoff import Backoff, Throttle, describe_pause, retry_after
from rig.servers.engines.base import Engine
from rig.servers.errors import UNAVAILABLE
from rig.servers.prompts import PromptCheck

FREE_SLOT_SECONDS = 30  # a cancelled call ends with the batch that it is in
LOAD_STALL_SECONDS = 300


class ServerDown(RigError):
    pass


class Server(ABC):
    api: Api
    effective = ServerInfo()
    weight_hashes: tuple[str, ...] | None = None
    weights_bytes: int | None = None
    command: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # from its load
    pid: int | None = None

    def __init__(self, engine: Engine, stall_timeout: float | None) -> None:
        self.engine, self.profile, self.stall_timeout = engine, engine.profile, stall_timeout
        self.model = self.profile.model or self.profile.name
        self.throttle, self.prompts = Throttle(), PromptCheck()
        self._recovering = asyncio.Lock()
        self._tokenizer_tries = 3.0

    @abstractmethod
    async def start(self, log_file: Path) -> None: ...

    @abstractmethod
    async def stop(self) -> None: ...

    @abstractmethod
    async def _bring_back(self, suspect: bool) -> str | None:
        """Make the server ready for a call. Returns why it was started again, if it was."""

    @property
    def context(self) -> int | None:
        return self.effective.context or self.profile.context

    def backoff(self, longest_pause: float = 30) -> Backoff:
        return Backoff(self.profile.name, self.stall_timeout, longest_pause)

    async def ready(self) -> None:
        """Waits until a call would find the model loaded."""
        await self.settled()

    def lock(self, profile: Profile) -> Lock:
        return Lock(
            profile=profile.name, weights=self.weight_hashes, settings=profile.settings(), effective=self.effective
        )

    async def recover(self, suspect: int | None = None) -> str | None:
        """After a failed or cancelled call: a healthy, unchanged server with a free slot, or ServerDown.

        `suspect` is a process that kept stalling. It is restarted, unless another episode has seen to that.
        """
        async with self._recovering:
            cause = await self._bring_back(suspect is not None and suspect == self.pid)
            await self.confirm_unchanged()
            return cause

    async def settled(self) -> None:
        """Waits while another episode is bringing the server back."""
        async with self._recovering:
            pass

    @abstractmethod
    async def confirm_unchanged(self) -> None:
        """Raises ServerDown unless the server still runs what it ran at first."""

    def _refuse_change(self, found: ServerInfo) -> None:
        if changes := describe_changes(self.effective.model_dump(), found.model_dump()):
            raise ServerDown(f"The server of '{self.profile.name}' has changed:\n{changes}\nRestore it.")

    def log_length(self) -> int:
        return 0

    def log_since(self, length: int) -> str:
        return ""

    async def count_tokens(self, text: str) -> int | None:
        """A server that has not answered its first three requests is taken to have no tokenizer."""
        if self._tokenizer_tries == 0:
            return None
        await self.settled()
        count = await self.api.count_tokens(text, self.model, self.effective.engine)
        self._tokenizer_tries = self._tokenizer_tries - 1 if count is None else math.inf
        return count

    def _give_up_at(self, seconds: float) -> float:
        return time.monotonic() + min(seconds, self.stall_timeout or seconds)

    async def _slot_is_free(self) -> bool:
        busy = await self.api.busy_slots(self.effective.engine)
        return busy is None or busy <= self.throttle.in_flight or busy < (self.effective.slots or 0)


class AttachedServer(Server):
    def __init__(self, engine: Engine, stall_timeout: float | None) -> None:
        super().__init__(engine, stall_timeout)
        assert self.profile.url
        self.url = httpx.URL(self.profile.url)
        self.address = f"{self.url.host}:{self.url.port or self.url.scheme}"
        self.api = Api(self.profile.url, api_key(self.profile))
        self._has_answered = False

    async def start(self, log_file: Path) -> None:
        self.api = Api(self.api.url, api_key(self.profile))
        models = await self._models()
        if models is None and not self._has_answered:  # more likely a wrong URL than an outage
            proxy = f" through the proxy in {self.api.proxy_variable}" if self.api.proxy_variable else ""
            raise RigError(
                f"Nothing answers at {self.api.url}{proxy}. Start that server, or correct `url` in"
                f" '{self.profile.name}'."
            )
        if models is not None and models.status_code in (401, 403):
            raise BadInput(
                f"{self.api.url} refuses the key (HTTP {models.status_code}). Check `api_key_env` and its variable."
            )
        self._has_answered = True
        await self._bring_back(suspect=False)
        await self.api.find_route(self.model)
        if self.api.swaps:
            await self._load()
        self.effective = await self.engine.inspect(self.api, "")
        self._find_process()
        cards = await self.api.models()
        served = [self.api.redacted(str(card.get("id"))) for card in cards if card.get("owned_by") == "vllm"]
        if (
            served and self.api.redacted(self.model) not in served
        ):  # llama.cpp answers to any name, and its lock has the real one
            raise BadInput(f"{self.api.url} does not serve '{self.model}'. {choices(self.model, served)}")

    async def stop(self) -> None:
        await self.api.http.aclose()

    async def _models(self) -> httpx.Response | None:
        return await self.api.get(f"{self.api.url}/models")

    async def ready(self) -> None:
        await super().ready()
        if self.api.swaps:  # another profile, another client or an idle timer may have unloaded the model
            await self._load()

    async def _load(self) -> None:
        page = await self.api.get("/props")
        if page is None or page.status_code in UNAVAILABLE:
            await self._bring_back(suspect=False)
        elif page.status_code in (400, 500):
            said = self.api.redacted(page.text[:10_000]).strip()[:300]
            raise ServerDown(
                f"{self.api.url} cannot load '{self.model}': {said}\nCheck `model`, and that server's log."
            )

    async def confirm_unchanged(self) -> None:
        """Its owner can swap the model at any time. One that reveals nothing cannot be checked."""
        if self.effective.engine and await self.engine.inspect(self.api, "") != self.effective:
            await self._bring_back(suspect=False)  # it may only have been away
            self._refuse_change(await self.engine.inspect(self.api, ""))

    def _find_process(self) -> None:
        self.pid = listener(self.url.port or 80) if self.api.is_local else None

    async def _bring_back(self, suspect: bool) -> str | None:
        backoff, was_away = self.backoff(longest_pause=2), False
        while True:
            response = await self._models()
            if _is_up(response) and (self.api.swaps or self.effective.engine == "llama.cpp"):
                response = await self.api.get("/props")
            if (up := _is_up(response)) and await self._slot_is_free():
                break
            if backoff.is_spent:
                state = "has had no free slot" if up else "has been down"
                raise ServerDown(f"{self.api.url} {state} for {duration(backoff.waited)}. Restart that server.")
            was_away |= not up
            why = "it does not answer" if response is None else f"it answers HTTP {response.status_code}"
            if response is not None and not up and backoff.is_futile(response.status_code, retry_after(response)):
                raise ServerDown(
                    f"{self.api.url} is unavailable: {why}.{describe_pause(retry_after(response))} Check that server,"
                    " and try again when it answers."
                )
            # llama-server cancels nothing while it is polled twice a second.
            await backoff.pause("it has no free slot" if up else why, retry_after(response), least=1)
        if was_away:
            self._find_process()
        return "it went away, and came back" if was_away else None


def _is_up(response: httpx.Response | None) -> bool:
    return response is not None and response.status_code not in UNAVAILABLE
