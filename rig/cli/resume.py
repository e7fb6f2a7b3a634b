import time

from rig.cli import options as o


def command(
    run: o.LatestRun = None,
    tasks: o.Tasks = None,
    limit: o.Limit = None,
    trials: o.Trials = None,
    weights: o.Weights = None,
    until: o.Until = None,
    budget: o.For = None,
    task_timeout: o.TaskTimeout = None,
    stall_timeout: o.StallTimeout = None,
    cluster: o.Cluster = None,
    no_preflight: o.NoPreflight = False,
    wait: o.Wait = False,
    notify: o.Notify = None,
    as_json: o.AsJson = False,
) -> None:
    """Continue a run or a comparison from its journal, mid-conversation.

    --tasks, --limit and --trials add episodes to the run. They never remove any.
    """
    typed, began = o.typed(locals()), time.time()
    from rig.cli.deadline import parse_deadline
    from rig.cli.study import notifying, play
    from rig.runner.study_spec import resumed_study
    from rig.store.comparison import latest

    if run is None:
        from rig.workflows.measurements import refuse_if_latest_is_unfinished

        refuse_if_latest_is_unfinished()
    with notifying(notify) as tell:
        deadline = parse_deadline(until, budget, began)
        play(resumed_study(run or latest(), typed, weights, not no_preflight), deadline, wait, cluster, as_json, tell)
