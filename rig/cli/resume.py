import time

from rig.cli import options as o


def command(
    run: o.RunName,
    tasks: o.Tasks = None,
    limit: o.Limit = None,
    trials: o.Trials = None,
    weights: o.Weights = None,
    until: o.Until = None,
    budget: o.For = None,
    task_timeout: o.TaskTimeout = None,
    stall_timeout: o.StallTimeout = None,
    no_preflight: o.NoPreflight = False,
    wait: o.Wait = False,
    as_json: o.AsJson = False,
) -> None:
    """Continue a run from its journal, mid-conversation.

    --tasks, --limit and --trials add to its plan, and never take away.
    """
    typed, began = o.typed(locals()), time.time()
    from rig.cli.night import conclude, play
    from rig.runner.deadline import parse_deadline
    from rig.runner.night import is_finished
    from rig.runner.setup import resumed_setup
    from rig.store.folder import RunFolder

    deadline = parse_deadline(until, budget, began)
    folders = [RunFolder.find(run)]
    runs = [folder.read() for folder in folders]
    setups = [resumed_setup(each, typed, weights, checked=not no_preflight) for each in runs]
    if all(map(is_finished, runs, setups)):
        conclude(folders, as_json)
    else:
        play(setups, folders, wait, deadline, as_json)
