from pathlib import Path
from typing import Annotated

from typer import Option

from rig.cli import options as o
from rig.schema.errors import BadInput


def command(
    runs: o.RunNames,
    out: Annotated[
        str, Option(metavar="FILE", help="FILE.html for the page, or FILE.md for a short record.")
    ] = "report.html",
    margin: o.Margin = None,
    kwh_price: o.KwhPrice = None,
    token_price: o.TokenPrice = None,
    as_json: o.AsJson = False,
) -> None:
    """Write one self-contained page, or a record to paste in a forum."""
    from rig.cli.output import present
    from rig.cli.reading import Runs, parse_prices
    from rig.cli.reporting import write_page, write_record
    from rig.store.measurement import MeasurementFolder

    target, prices = Path(out).expanduser(), parse_prices(kwh_price, token_price)
    if target.suffix.lower() not in (".html", ".htm", ".md"):
        raise BadInput(f"--out must end in .html or .md, and '{out}' does not.")
    measured = {name: folder for name in runs if (folder := MeasurementFolder.find(name))}
    played = [name for name in runs if name not in measured]
    if played and target.suffix.lower() != ".md":
        write_page(Runs(played, prices), target, margin and margin / 100, list(measured.values()))
    elif not measured:
        write_record(Runs(played, prices), target, margin and margin / 100)
    elif len(runs) == 1:
        from rig.workflows.measurements import describe, write_report

        write_report(describe(measured[runs[0]]), target)
    else:
        raise BadInput(f"Report on this measurement alone, or beside runs in an .html page: {next(iter(measured))}")
    present({"report": str(target)}, as_json, lambda _: [str(target)])
