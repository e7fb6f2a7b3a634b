import time
from typing import Annotated

from typer import Option

from rig.cli import options as o
from rig.schema.errors import BadInput


def command(
    profiles: o.Profiles = None,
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
    margin: o.Margin = None,
    cluster: o.Cluster = None,
    no_preflight: o.NoPreflight = False,
    wait: o.Wait = False,
    out: Annotated[o.Text, Option(metavar="RUN", help="The run's folder.  [default: runs/DATE-PROFILE-DOMAIN]")] = None,
    as_json: o.AsJson = False,
) -> None:
    """Score a profile on a benchmark with its costs, or compare several."""
    typed, began = o.typed(locals()), time.time()
    from rig.analysis.sequential import MARGIN
    from rig.cli.study import play
    from rig.runner.deadline import parse_deadline
    from rig.runner.night import Night
    from rig.runner.spec import load_agents, new_specs

    if not profiles:
        raise BadInput("Name a profile, like --profile smoke. `rig profiles` lists them.")
    deadline = parse_deadline(until, budget, began)
    specs = new_specs(load_agents(profiles, weights, like), typed, not no_preflight, until_decided)
    play(Night.new(specs, out, until_decided, margin / 100 if margin else MARGIN), deadline, wait, cluster, as_json)
