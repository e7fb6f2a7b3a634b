from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rig.cli import options as o


def command(
    file: Annotated[
        str, Argument(metavar="FILE", help="tau2's results: a JSON file, gzipped or not, or their folder.")
    ],
    out: Annotated[
        o.Text, Option(metavar="RUN", help="The new run's folder.  [default: runs/NAME, after the file]")
    ] = None,
    as_json: o.AsJson = False,
) -> None:
    """Turn tau2's results into a run. Episodes that tau2 lost count as errors."""
    from rig.cli.output import present
    from rig.cli.reading import Runs
    from rig.report.result import result_lines
    from rig.store.folder import RUNS, RunFolder
    from rig.workflows.tau2_io import import_results

    source = Path(file).expanduser()
    name = source.resolve().name.removesuffix(".gz").removesuffix(".json")
    folder = RunFolder(Path(out).expanduser() if out else RUNS / name)
    import_results(source, folder)
    present(Runs([str(folder.path)]).summaries[0], as_json, result_lines)
