"""What `rig run` and `rig resume` share: playing, keeping the user told, and the result however that ended."""

import asyncio
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import typer

import rig
from rig.analysis.budget import Part
from rig.analysis.study import StoredStudy
from rig.cli.live import Display
from rig.cli.output import present
from rig.cli.reading import Runs
from rig.cli.reporting import keep_report
from rig.cli.signals import DeadlineReached, run_until_stopped
from rig.report.notices import ending_notice, verdict_notices
from rig.runner.study import Study
from rig.runner.study_spec import StudySpec
from rig.schema.errors import RigError
from rig.schema.events import Ended, Event
from rig.schema.record import Json
from rig.schema.run import Run
from rig.schema.units import plain
from rig.system import processes
from rig.system.notifying import notify

log = logging.getLogger(__name__)
Tell = Callable[[str], None] | None
REPORT_SECONDS = 30
REPORT_SHARE = 0.01  # of the time, at most, is spent on refreshing the report


class _Failed(RigError):
    """The user has been told of it already."""

    def __init__(self, error: RigError) -> None:
        super().__init__(str(error))
        self.exit_status = error.exit_status


@contextmanager
def notifying(command: str | None) -> Iterator[Tell]:
    """A run that cannot even start is news too."""
    tell: Tell = (lambda summary: notify(command, plain(summary))) if command else None
    try:
        yield tell
    except (RigError, OSError) as error:
        if tell and not isinstance(error, _Failed):
            tell(f"rig failed: {error}")
        raise


def play(spec: StudySpec, deadline: float | None, wait: bool, cluster: str | None, as_json: bool, tell: Tell) -> None:
    study, failure = Study(spec, deadline, wait, cluster), None
    try:
        if spec.has_work:
            run_until_stopped(study.run, deadline, _StudyDisplay(spec, tell))
    except RigError as error:
        if not any(run.is_admitted for run in study.runs):
            raise
        failure = study.failure if isinstance(error, DeadlineReached) else error
    del study  # the folders are read afresh
    runs = Runs([str(spec.path)])
    document, lines = runs.result()
    present(document, as_json, lines)
    keep_report(runs, spec.path)
    if tell and spec.has_work:
        tell(ending_notice(document, str(failure or "")))
    if failure:
        raise _Failed(failure)
    if any(outcome.is_error and count for run in runs.runs for outcome, count in run.outcomes.items()):
        raise typer.Exit(1)


class _StudyDisplay(Display):
    def __init__(self, spec: StudySpec, tell: Tell) -> None:
        super().__init__()
        self._spec, self._home, self._tell = spec, spec.path, tell
        self._verdicts: set[str] | None = None
        self._report_due = time.monotonic() + REPORT_SECONDS

    def announce(self, parts: Sequence[Part], forecast: Json | None) -> None:
        log.info("Writing the run to %s", self._home)
        tonight = {"outlook_by_deadline": forecast and self._spec.outlook_by_deadline(parts, forecast)}
        super().announce(parts, forecast and forecast | tonight)

    def happened(self, run: Run, event: Event) -> None:
        super().happened(run, event)
        if isinstance(event, Ended) and time.monotonic() > self._report_due:
            self._report_due, self._reporting = float("inf"), asyncio.create_task(self._refresh_report())

    def round_ended(self, study: StoredStudy) -> None:
        """The first call shows the verdicts of earlier nights, which are no news."""
        if not self._tell:
            return
        found = verdict_notices(study)
        for notice in found if self._verdicts is not None else ():
            if notice not in (self._verdicts or ()):
                self._tell(f"{self._home}: {notice}")
        self._verdicts = {*found, *(self._verdicts or ())}

    async def _refresh_report(self) -> None:
        """In a process of its own, so that no reply waits to be read meanwhile."""
        began, target = time.monotonic(), self._home / "report.html"
        command = ["nice", sys.executable, "-P", "-m", "rig", "report", "--out", str(target), "--", str(self._home)]
        status, output = await processes.run(command, os.environ | {"PYTHONPATH": str(Path(rig.__file__).parents[1])})
        if status:
            log.debug("The report was not refreshed: %s", output)
        self._report_due = time.monotonic() + max(REPORT_SECONDS, (time.monotonic() - began) / REPORT_SHARE)
