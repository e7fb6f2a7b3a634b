"""What `rig run` and `rig resume` share: playing, and then the result however that ended."""

import typer

from rig.cli.output import present
from rig.cli.reading import Runs
from rig.cli.signals import DeadlineReached, run_until_stopped
from rig.runner.folders import StudyFolder
from rig.runner.study import Study
from rig.schema.errors import RigError


def play(folder: StudyFolder, deadline: float | None, wait: bool, cluster: str | None, as_json: bool) -> None:
    study, failure = Study(folder, deadline, wait, cluster), None
    try:
        if folder.has_work:
            run_until_stopped(study.run, deadline)
    except RigError as error:
        if not any(run.is_admitted for run in study.runs):
            raise
        failure = study.failure if isinstance(error, DeadlineReached) else error
    del study  # the folders are read afresh
    runs = Runs([str(folder.path)])
    document, lines = runs.result()
    present({"run": str(folder.path), **document, "runs": runs.summaries} if folder.rules else document, as_json, lines)
    runs.keep_report(folder.path)
    if failure:
        raise failure
    if any(outcome.is_error and count for run in runs.runs for outcome, count in run.outcomes.items()):
        raise typer.Exit(1)
