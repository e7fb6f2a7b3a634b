from rig.cli.run_options import RunArguments, takes_run_options


@takes_run_options()
def command(given: RunArguments) -> None:
    """Score profiles on benchmarks with their costs, and compare them.

    If the same command began a run that is not finished, this continues it.
    """
    from rig.cli.study import notifying, play
    from rig.runner.continuing import placed

    with notifying(given.notify) as tell:
        deadline = given.deadline()
        study = placed(given.study(), given.out, given.fresh, given.wait)
        play(study, deadline, given.wait, given.cluster, given.as_json, tell)
