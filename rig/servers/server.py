"""One profile's server: attached to or launched, watched, and brought back when it fails."""

import asyncio
import logging
import math
import time
from abc import ABC, abstractmethod
from pathlib import Path

import httpx

from rig.hardware.host import listener
from rig.protocol.errors import BadInput, RigError, choices
from rig.protocol.pins import Effective, Lock
from rig.protocol.profile import Profile
from rig.protocol.record import describe_changes
from rig.protocol.units import duration
from rig.servers.api import Api, api_key
from rig.servers.engines.base import Engine

log = logging.getLogger(__name__)
FREE_SLOT_SECONDS = 30  # a cancelled call ends with the batch that it is in
COME_BACK_SECONDS = 60
BUSY_SECONDS = 1800  # loading a large model, or finishing a reply that some builds cannot cancel
LOAD_STALL_SECONDS = 300


class ServerDown(RigError):
    pass


class Server(ABC):
    api: Api
    effective = Effective()
    weight_hashes: tuple[str, ...] | None = None
    command: tuple[str, ...] = ()
    pid: int | None = None

    def __init__(self, engine: Engine, stall_timeout: float | None) -> None:
        self.engine, self.profile, self.stall_timeout = engine, engine.profile, stall_timeout
        self.model = self.profile.model or self.profile.name
        self.calls_in_flight = 0
        self._recovering = asyncio.Lock()
        self._tokenizer_tries = 3.0

    @abstractmethod
    async def start(self, log_file: Path) -> None: ...

    @abstractmethod
    async def stop(self) -> None: ...

    @abstractmethod
    async def _bring_back(self, suspect: bool) -> str | None:
        """Make the server ready for a call. Returns why it was started again, if it was."""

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

    def _refuse_change(self, found: Effective) -> None:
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

    def _patience(self, seconds: float) -> float:
        return time.monotonic() + min(seconds, self.stall_timeout or seconds)

    async def _slot_is_free(self) -> bool:
        busy = await self.api.busy_slots(self.effective.engine)
        return busy is None or busy <= self.calls_in_flight or busy < (self.effective.slots or 0)


class AttachedServer(Server):
    def __init__(self, engine: Engine, stall_timeout: float | None) -> None:
        super().__init__(engine, stall_timeout)
        assert self.profile.url
        self.url = httpx.URL(self.profile.url)
        self.address = f"{self.url.host}:{self.url.port or self.url.scheme}"
        self.api = Api(self.profile.url, api_key(self.profile))

    async def start(self, log_file: Path) -> None:
        self.api = Api(self.api.url, api_key(self.profile))
        models = await self._models()
        if models is None:
            raise RigError(
                f"Nothing answers at {self.api.url}. Start that server, or correct `url` in '{self.profile.name}'."
            )
        if models.status_code in (401, 403):
            raise BadInput(
                f"{self.api.url} refuses the key (HTTP {models.status_code}). Check `api_key_env` and its variable."
            )
        await self._bring_back(suspect=False)
        self.effective = await self.engine.inspect(self.api, "")
        self._find_process()
        listing = await self.api.json(f"{self.api.url}/models")
        cards = listing.get("data") or [] if isinstance(listing, dict) else []
        served = [card["id"] for card in cards if isinstance(card, dict) and card.get("owned_by") == "vllm"]
        if served and self.model not in served:  # llama.cpp answers to any name, and its lock has the real one
            raise BadInput(f"{self.api.url} does not serve '{self.model}'. {choices(self.model, served)}")

    async def stop(self) -> None:
        await self.api.http.aclose()

    async def _models(self) -> httpx.Response | None:
        return await self.api.get(f"{self.api.url}/models")

    async def confirm_unchanged(self) -> None:
        """Its owner can swap the model at any time. One that reveals nothing cannot be checked."""
        if self.effective.engine and await self.engine.inspect(self.api, "") != self.effective:
            await self._bring_back(suspect=False)  # it may only have been away
            self._refuse_change(await self.engine.inspect(self.api, ""))

    def _find_process(self) -> None:
        self.pid = listener(self.url.port or 80) if self.api.is_local else None

    async def _bring_back(self, suspect: bool) -> str | None:
        began, was_away = time.monotonic(), False
        patience, long_patience = self._patience(COME_BACK_SECONDS), self._patience(BUSY_SECONDS)
        while True:
            response = await self._models()
            up = response is not None and response.status_code not in (502, 503, 504)
            if up and await self._slot_is_free():
                break
            is_working = up or (response is not None and "loading" in response.text.lower())
            if time.monotonic() > (long_patience if is_working else patience):
                state = "has had no free slot" if up else "has been down"
                raise ServerDown(
                    f"{self.api.url} {state} for {duration(time.monotonic() - began)}. Restart that server."
                )
            was_away |= not up
            await asyncio.sleep(1)
        if was_away:
            self._find_process()
        return "it went away, and came back" if was_away else None
