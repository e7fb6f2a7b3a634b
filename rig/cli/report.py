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
    from rig.store.measurement import MeasurementFolder

    target, prices = Path(out).expanduser(), parse_prices(kwh_price, token_price)
    if target.suffix.lower() not in (".html", ".htm", ".md"):
        raise BadInput(f"--out must end in .html or .md, and '{out}' does not.")
    measured = {name: folder for name in runs if (folder := MeasurementFolder.find(name))}
    if played := [name for name in runs if name not in measured]:
        Runs(played, prices).write_report(target, margin and margin / 100, measured=list(measured.values()))
    elif len(measured) == 1:
        from rig.workflows.measurements import describe, write_report

        write_report(describe(measured[runs[0]]), target)
    else:
        raise BadInput("Name one measurement, or name a run too, to have them all on its page.")
    present({"report": str(target)}, as_json, lambda _: [str(target)])
