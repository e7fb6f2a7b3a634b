from rig.cli import options as o
from rig.schema.errors import RigError


def command(as_json: o.AsJson = False) -> None:
    """List the runs under runs/ by series, and the figure to cite for each."""
    import logging
    from collections.abc import Iterator

    from rig.analysis.listing import by_series
    from rig.analysis.score import was_answered
    from rig.cli.output import present
    from rig.report.comparison import listing_lines
    from rig.schema.run import Run
    from rig.store.folder import RunFolder
    from rig.system.progress import counting

    def readable() -> Iterator[Run]:
        for folder in counting("Reading runs", RunFolder.all()):
            try:
                run = folder.read(calls=False)
                yield run if was_answered(run) else folder.read()  # then only the calls can tell
            except RigError as error:  # one damaged run must not hide the others
                logging.getLogger(__name__).warning("%s", error)

    present(by_series(readable()), as_json, listing_lines)
