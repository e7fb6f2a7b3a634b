"""Running a command's work so that signals and deadlines end it cleanly."""

import asyncio
import gc
import signal
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from rig.cli.deadline import until
from rig.cli.live import Display, showing
from rig.schema.errors import RigError

T = TypeVar("T")


class Stopped(RigError):
    def __init__(self, number: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}.")
        self.exit_status = 128 + number


class DeadlineReached(RigError):
    def __init__(self) -> None:
        super().__init__("The deadline came before the first episode could start. Allow more time.")


def run_until_stopped(
    work: Callable[[Display], Coroutine[Any, Any, T]], deadline: float | None = None, shown: Display | None = None
) -> T:
    received: list[int] = []

    async def main(shown: Display) -> T:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task

        def stop(number: int) -> None:
            received.append(number)
            task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stop, number)
        async with until(deadline):
            return await work(shown)
        raise DeadlineReached

    gc.freeze()  # what the imports made is never garbage
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a closed SSH connection is no reason to lose the night
    with showing(shown or Display()) as shown:
        try:
            return asyncio.run(main(shown))
        except asyncio.CancelledError:
            raise Stopped(received[0]) from None
