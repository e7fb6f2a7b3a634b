import time
from typing import Annotated

from typer import Option

from rig.cli import options as o
from rig.cli.run_options import RunArguments, takes_run_options
from rig.schema.errors import BadInput


@takes_run_options("cluster", "margin", "out")  # so that a command line of `rig run` can be planned as it stands
def command(
    given: RunArguments,
    earlier: Annotated[
        list[str] | None,
        Option("--from", metavar="RUN", help="Forecast from this run's measurements, with no profile or server."),
    ] = None,
    boxes: Annotated[int, Option(metavar="N", min=1, help="How many boxes like this one share the work.")] = 1,
) -> None:
    """Forecast a run's time and energy, and what it will tell you.

    With no earlier run to go by, it first plays a few episodes (a probe). The real run reuses them, unless its
    server is an attached one.
    """
    began, deadline = time.time(), given.deadline()
    from rig.analysis.budget import Part, budget
    from rig.cli.live import Display
    from rig.cli.output import present
    from rig.cli.signals import run_until_stopped
    from rig.report.forecast import forecast_lines
    from rig.store.comparison import find_runs
    from rig.workflows.planning import plan_from, plan_profile

    async def measure(shown: Display) -> list[Part]:
        return [await plan_profile(spec, shown, given.wait) for spec in given.specs()]

    if given.cluster and boxes == 1:
        raise BadInput("`rig plan` measures on this box alone. Say how many servers the cluster holds with --boxes N.")
    if earlier:
        parts = plan_from([folder.read() for folder in find_runs(earlier)], o.typed(vars(given)), given.until_decided)
    elif given.profiles:
        parts = run_until_stopped(measure)
    else:
        raise BadInput("Name a profile with --profile, or an earlier run with --from.")
    present(budget(parts, deadline and deadline - began, boxes), given.as_json, forecast_lines)
