import time
from typing import Annotated

from typer import Option

from rig.cli import options as o
from rig.schema.errors import BadInput


def command(
    profiles: o.Profiles = None,
    earlier: Annotated[
        list[str] | None,
        Option("--from", metavar="RUN", help="Forecast from this run's measurements, with no profile or server."),
    ] = None,
    domain: o.Domain = None,
    suite: o.Suite = None,
    tools: o.Tools = None,
    tasks: o.Tasks = None,
    limit: o.Limit = None,
    trials: o.Trials = None,
    seed: o.Seed = None,
    max_steps: o.MaxSteps = None,
    weights: o.Weights = None,
    like: o.Like = None,
    user: o.User = None,
    judge: o.Judge = None,
    tau2: o.Tau2 = None,
    retrieval: o.Retrieval = None,
    until: o.Until = None,
    budget: o.For = None,
    task_timeout: o.TaskTimeout = None,
    stall_timeout: o.StallTimeout = None,
    concurrency: o.Concurrency = None,
    until_decided: o.UntilDecided = False,
    boxes: Annotated[int, Option(metavar="N", min=1, help="Like boxes that share the work, as with --cluster.")] = 1,
    no_preflight: o.NoPreflight = False,
    wait: o.Wait = False,
    # So that a command line of `rig run` can be planned as it stands.
    cluster: Annotated[o.Text, Option(hidden=True)] = None,
    margin: Annotated[o.Text, Option(hidden=True)] = None,
    out: Annotated[o.Text, Option(hidden=True)] = None,
    as_json: o.AsJson = False,
) -> None:
    """Forecast a run's time and energy, and what it will tell you.

    With nothing to go by, it plays a short probe, whose episodes then count toward the run.
    """
    typed, began = o.typed(locals()), time.time()
    from rig.analysis import budget as budgeting
    from rig.cli.live import Display
    from rig.cli.output import present
    from rig.cli.signals import run_until_stopped
    from rig.report.forecast import forecast_lines
    from rig.runner.deadline import parse_deadline
    from rig.runner.spec import load_agents, new_specs
    from rig.store.comparison import find_runs
    from rig.workflows.planning import plan_from, plan_profile

    async def measure(shown: Display) -> list[budgeting.Part]:
        specs = new_specs(load_agents(profiles or [], weights, like), typed, not no_preflight, until_decided)
        return [await plan_profile(spec, shown, wait) for spec in specs]

    deadline = parse_deadline(until, budget, began)
    if cluster and boxes == 1:
        raise BadInput("`rig plan` measures on this box alone. Say how many servers the cluster holds with --boxes N.")
    if earlier:
        parts = plan_from([folder.read() for folder in find_runs(earlier)], typed, until_decided)
    elif profiles:
        parts = run_until_stopped(measure)
    else:
        raise BadInput("Name a profile with --profile, or an earlier run with --from.")
    present(budgeting.budget(parts, deadline and deadline - began, boxes), as_json, forecast_lines)
