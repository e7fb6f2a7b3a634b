from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from rig.cli import options as o
from rig.schema.errors import BadInput


def command(
    runs: o.RunNames,
    kind: Annotated[
        Literal["tau2", "csv", "parquet"], Option("--format", case_sensitive=False, help="tau2's results, or a table.")
    ],
    out: Annotated[str, Option(metavar="FILE", help="The file to write.")],
    rows: Annotated[Literal["episodes", "calls"], Option(help="What a table has a row for.")] = "episodes",
    as_json: o.AsJson = False,
) -> None:
    """Write a run as tau2's results, or runs as a table."""
    from rig.cli.output import present
    from rig.store.comparison import find_runs
    from rig.system.files import replacing

    target, folders = Path(out).expanduser(), find_runs(runs)
    if any(target.resolve().parent == folder.path.resolve() and target.name in folder.FILES for folder in folders):
        raise BadInput(f"{target} is part of the run itself. Choose another --out.")
    if kind == "tau2":
        from rig.cli.signals import run_until_stopped
        from rig.workflows.tau2_io import export_results

        if len(folders) > 1 or rows == "calls":
            raise BadInput("tau2's results hold one run's episodes. Export each run by itself, without --rows.")
        count = run_until_stopped(lambda _: export_results(folders[0], target))
    else:
        from rig import frames
        from rig.report.tables import write_csv

        frame = frames.calls(*runs) if rows == "calls" else frames.episodes(*runs)
        with replacing(target) as draft:
            write_csv(frame, draft) if kind == "csv" else frame.to_parquet(draft, index=False)
        count = len(frame)
    present({"file": str(target), "rows": count}, as_json, lambda _: [f"Wrote {count:,} {rows} to {target}"])
