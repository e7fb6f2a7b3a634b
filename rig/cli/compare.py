from typing import Annotated

from typer import Argument

from rig.cli import options as o
from rig.schema.errors import BadInput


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

    prices = parse_prices(kwh_price, token_price)
    if (named := Runs(runs)).is_study:
        if kwh_price is not None or token_price:
            raise BadInput(f"A study's table has no prices. Name some of its runs, like {named.runs[0].path}.")
        document, lines = named.result(margin and margin / 100)
        return present(document, as_json, lines)
    return present(named.compare(margin and margin / 100, prices), as_json, comparison_lines)
