from typing import Annotated

from typer import Argument

from rig.cli import options as o


def command(
    runs: Annotated[
        list[str], Argument(metavar="RUN...", help="Runs, a comparison's folder, or series from `rig ls`.")
    ],
    margin: o.Margin = None,
    kwh_price: o.KwhPrice = None,
    token_price: o.TokenPrice = None,
    as_json: o.AsJson = False,
) -> None:
    """Compare runs task by task: the difference, a verdict, and the costs."""
    from rig.cli.output import present
    from rig.cli.reading import Runs, parse_prices
    from rig.report.comparison import comparison_lines

    if (named := Runs(runs, parse_prices(kwh_price, token_price))).is_study:
        document, lines = named.result(margin and margin / 100)
        return present(document, as_json, lines)
    return present(named.compare(margin and margin / 100), as_json, comparison_lines)
