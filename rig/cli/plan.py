import logging
import time
from functools import partial
from typing import Annotated

from typer import Option

from rig.cli import options as o
from rig.cli.run_options import RunArguments, takes_run_options
from rig.schema.errors import BadInput


@takes_run_options("cluster", "notify")  # so that any `rig run` command can be planned as it stands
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
    from rig.analysis.budget import budget
    from rig.cli.output import present
    from rig.cli.signals import run_until_stopped
    from rig.report.forecast import forecast_lines
    from rig.runner.continuing import continued
    from rig.store.comparison import find_runs
    from rig.workflows.planning import plan_from, plan_study

    if given.cluster and boxes == 1:
        raise BadInput("`rig plan` measures on this box alone. Say how many servers the cluster holds with --boxes N.")
    study = None
    if earlier:
        if len(given.benchmarks) > 1 or given.baseline or given.vary:
            raise BadInput("--from forecasts its runs' own benchmark. To plan a study, name its profiles instead.")
        typed = o.typed(vars(given)) | dict(*given.benchmarks)
        parts = plan_from([folder.read() for folder in find_runs(earlier)], typed, given.until_decided)
    elif given.profiles or given.baseline:
        study = given.study()
        if found := None if given.fresh else continued(study, given.out)[0]:
            logging.getLogger(__name__).info("This is what is left of %s. --fresh plans a new run.", found.path)
        study, begun = found or study, found.read() if found else {}
        parts, planned = run_until_stopped(partial(plan_study, study, begun, wait=given.wait))
    else:
        raise BadInput("Name a profile with --profile, or an earlier run with --from.")
    forecast = budget(parts, deadline and deadline - began, boxes)
    forecast["outlook"] = study and study.outlook(planned)
    forecast["outlook_by_deadline"] = study and study.outlook_by_deadline(parts, forecast)
    present(forecast, given.as_json, forecast_lines)
