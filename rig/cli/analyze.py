from typing import Annotated

from typer import Option

from rig.cli import options as o


def command(
    runs: o.RunNames,
    turns: Annotated[int, Option(metavar="K", min=1, help="Also give each fact over only the first K user turns.")] = 3,
    as_json: o.AsJson = False,
) -> None:
    """Find where each failure went wrong, and which tasks may be mis-graded. Uses no model."""
    from rig.analysis.traces import analyze
    from rig.cli.output import present
    from rig.cli.reading import Runs
    from rig.report.traces import analysis_lines

    named = Runs(runs)
    present(analyze(named.runs, named.conversations, turns), as_json, analysis_lines)
