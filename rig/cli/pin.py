from typing import Annotated

from typer import Argument

from rig.cli import options as o
from rig.schema.errors import BadInput


def command(
    profile: Annotated[str, Argument(metavar="P", help="A profile's name, its TOML file, or a GGUF file.")],
    weights: o.Weights = None,
    like: o.Like = None,
    vary: o.Vary = None,
    wait: o.Wait = False,
    as_json: o.AsJson = False,
) -> None:
    """Record a profile's current weights, engine and settings in its lock file."""
    from rig.cli.output import present
    from rig.cli.signals import run_until_stopped
    from rig.report.doctor import pin_lines
    from rig.runner.spec import load_agents
    from rig.workflows.doctor import pin

    loaded, *more = load_agents([profile], weights, like, vary or ())
    if more:
        raise BadInput("`rig pin` locks one profile. Give each --vary a single value.")
    present(run_until_stopped(lambda _: pin(loaded, wait)), as_json, pin_lines)
