"""What `rig run` and `rig resume` share: playing, and then the result however the night ended."""

import logging
from collections.abc import Sequence

import typer

from rig.analysis.summary import summarise
from rig.cli.driving import DeadlineReached, drive
from rig.cli.live import Display
from rig.cli.output import present
from rig.protocol.errors import RigError
from rig.report.result import result_lines
from rig.runner.entrant import Entrant
from rig.runner.night import play_alone
from rig.runner.setup import Setup
from rig.store.folder import RunFolder

log = logging.getLogger(__name__)


def play(
    setups: Sequence[Setup], folders: Sequence[RunFolder], wait: bool, deadline: float | None, as_json: bool
) -> None:
    entrants: list[Entrant] = []

    async def night(shown: Display) -> None:
        entrants.extend(Entrant(setup, folder, shown) for setup, folder in zip(setups, folders, strict=True))
        await play_alone(entrants[0], wait, deadline)

    try:
        drive(night, deadline)
    except RigError as error:
        if not any(entrant.is_open for entrant in entrants):
            raise
        if not isinstance(error, DeadlineReached):
            _present(folders, as_json)
            raise
    conclude(folders, as_json)


def conclude(folders: Sequence[RunFolder], as_json: bool) -> None:
    if _present(folders, as_json):
        raise typer.Exit(1)


def _present(folders: Sequence[RunFolder], as_json: bool) -> bool:
    """Returns whether any episode ended in an error."""
    run = folders[0].read()
    present(summarise(run, folders[0].samples()), as_json, result_lines)
    return any(episode.outcome.is_error for episode in run.episodes.values())
