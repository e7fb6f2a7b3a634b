from typing import Annotated

from typer import Argument

from rig.cli import options as o


def command(
    profile: Annotated[str, Argument(metavar="P", help="A profile's name, its TOML file, or a GGUF file.")],
    weights: o.Weights = None,
    like: o.Like = None,
    wait: o.Wait = False,
    as_json: o.AsJson = False,
) -> None:
    """Lock a profile to the weights, engine and settings that it has now."""
    from rig.cli.driving import drive
    from rig.cli.output import present
    from rig.report.checkup import pin_lines
    from rig.runner.checkup import pin
    from rig.runner.setup import load_agents

    (loaded,) = load_agents([profile], weights, like)
    present(drive(lambda _: pin(loaded, wait)), as_json, pin_lines)
