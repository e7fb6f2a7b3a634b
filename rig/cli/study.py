"""What `rig run` and `rig resume` share: playing, and then the result however the night ended."""

import logging

import typer

from rig.cli.live import Display
from rig.cli.output import present
from rig.cli.reading import Runs
from rig.cli.signals import DeadlineReached, run_until_stopped
from rig.report.comparison import comparison_lines
from rig.report.result import result_lines
from rig.runner.entrant import Entrant
from rig.runner.night import Night
from rig.schema.errors import RigError

log = logging.getLogger(__name__)


def play(night: Night, deadline: float | None, wait: bool, cluster: str | None, as_json: bool) -> None:
    entrants: list[Entrant] = []

    async def work(shown: Display) -> None:
        shown.runs_expected = len(night.specs)
        entrants.extend(Entrant(*each, shown) for each in zip(night.specs, night.folders, strict=True))
        await night.play(entrants, deadline, wait, cluster)

    try:
        run_until_stopped(work, deadline)
    except RigError as error:
        if not entrants or not all(entrant.is_open for entrant in entrants):
            raise
        if not isinstance(error, DeadlineReached):
            _present(night, as_json)
            raise
    entrants.clear()  # the folders are read afresh
    conclude(night, as_json)


def conclude(night: Night, as_json: bool) -> None:
    if _present(night, as_json):
        raise typer.Exit(1)


def _present(night: Night, as_json: bool) -> bool:
    """Returns whether any episode ended in an error."""
    home = (night.comparison or night.folders[0]).path
    runs = Runs([str(home)])
    if night.comparison:
        present({"run": str(home), **runs.compare(), "runs": runs.summaries}, as_json, comparison_lines)
    else:
        present(runs.summaries[0], as_json, result_lines)
    runs.keep_report(home)
    return any(outcome.is_error and count for run in runs.runs for outcome, count in run.outcomes.items())
