"""Writing the page or the record of the runs that a command has read."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from rig.cli.reading import Runs
from rig.schema.errors import BadInput
from rig.schema.record import Json
from rig.store.comparison import ComparisonFolder
from rig.store.folder import RunFolder
from rig.store.measurement import MeasurementFolder
from rig.system.files import write_chunks

log = logging.getLogger(__name__)


def write_record(named: Runs, target: Path, margin: float | None = None) -> None:
    from rig.workflows import record

    record.write_record(
        target,
        named.groups,
        named.summaries,
        named.conversations,
        lambda sides: named.compare_sides(sides, margin),
        named.study,
        named.result(margin)[0] if named.is_study else None,
    )


def write_page(
    named: Runs, target: Path, margin: float | None = None, measured: Sequence[MeasurementFolder] = ()
) -> None:
    """It includes the measurements that are given, or else the latest of these runs' models."""
    from rig.report.document import Report
    from rig.workflows import measurements
    from rig.workflows.judging import signals_reader

    runs, table = [*named.earlier, *named.runs], named.result(margin)[0] if named.is_study else None
    documents = map(measurements.describe, measured) if measured else measurements.about(runs)
    report = Report(
        runs,
        named.summary_of,
        named.samples,
        named.conversations,
        signals_reader,
        {} if table and table["baseline"] else dict(_by_benchmark(named, margin)),
        table,
        named.folder,
        [(document, measurements.page(document)) for document in documents],
        named.unstarted,
    )
    write_chunks(target, report.html())


def _by_benchmark(named: Runs, margin: float | None) -> Iterator[tuple[str, Json | str]]:
    for name in dict.fromkeys(run.pins.benchmark.domain for run in named.runs):
        groups = [group for group in named.groups if group[0].pins.benchmark.domain == name]
        if len(groups) > 1:
            try:
                yield name, named.compare_groups(groups, margin)
            except BadInput as error:  # each run can still be shown
                yield name, str(error)


def keep_report(named: Runs, home: Path) -> None:
    """A run's own report. It can be made again, so failing to write it is no error."""
    try:
        write_page(named, RunFolder(home).report)
        log.info("Report: %s", RunFolder(home).report)
    except OSError as error:
        log.warning("The report could not be written (%s). Later, run: rig report %s", error.strerror, home)


def refresh_reports(runs: Sequence[Path]) -> None:
    """The reports that these runs and their studies have."""
    studies = (study.path for run in runs if (study := ComparisonFolder.above(run)))
    for home in dict.fromkeys([*runs, *studies]):
        try:
            if RunFolder(home).report.exists():
                keep_report(Runs([str(home)]), home)
        except BadInput as error:  # a study, some of whose runs are still to be re-scored
            log.warning("The report of %s is out of date: %s", home, error)
