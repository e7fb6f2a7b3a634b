from typing import Annotated

from typer import Option

from rig.cli import options as o
from rig.schema.errors import RigError


def command(
    measurements: Annotated[
        bool, Option("--measurements", help="List only what `rig drift` and `rig bench` measured.")
    ] = False,
    as_json: o.AsJson = False,
) -> None:
    """List the runs under runs/ by series, and the figure to cite for each."""
    import logging
    from collections.abc import Iterator
    from contextlib import suppress
    from functools import cache
    from pathlib import Path

    from rig.analysis.listing import by_series
    from rig.analysis.score import was_answered
    from rig.analysis.study import is_complete
    from rig.cli.output import present
    from rig.report import measurement
    from rig.report.comparison import listing_lines
    from rig.schema.episode import Outcome
    from rig.schema.run import Run
    from rig.store.comparison import ComparisonFolder
    from rig.store.folder import RunFolder
    from rig.system.claims import is_claimed
    from rig.system.progress import counting
    from rig.workflows.measurements import listed
    from rig.workflows.progress import progress

    if measurements:
        return present(list(listed()), as_json, measurement.listing_lines)
    states = {}

    def readable() -> Iterator[Run]:
        for folder in counting("Reading runs", RunFolder.all()):
            try:
                run = folder.read(calls=False)
                if not was_answered(run) or is_claimed(folder.claim) or run.outcomes[Outcome.TIMEOUT]:
                    run = folder.read()  # then only the calls can tell
                states[run.path] = progress([run], [run], not is_unfinished(run), forecasts=False)
                yield run
            except RigError as error:  # one damaged run must not hide the others
                logging.getLogger(__name__).warning("%s", error)

    @cache
    def unfinished_in(home: Path) -> set[str]:
        from rig.cli.reading import Runs

        return set(Runs([str(home)]).unfinished)

    def is_unfinished(run: Run) -> bool:
        """A study that has its verdicts leaves some of its runs' episodes unplayed."""
        if is_complete(run, run.task_timeout):
            return False
        study = ComparisonFolder.above(Path(run.path))
        with suppress(RigError):  # the run can be listed even if its study cannot be read
            return study is None or run.path in unfinished_in(study.path)
        return True

    series = by_series(readable())
    for each in (run for group in series for run in group["runs"]):
        each |= states[each["run"]]
    measured = [] if as_json else list(listed())  # scripts take every item of the JSON for a series
    lines = [*(listing_lines(series) if series or not measured else ()), *measurement.listing_lines(measured)]
    return present(series, as_json, lambda _: lines)
