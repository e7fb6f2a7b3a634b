from rig.cli.run_options import RunArguments, takes_run_options
from rig.schema.errors import BadInput


@takes_run_options()
def command(given: RunArguments) -> None:
    """Score a profile on a benchmark with its costs, or compare several."""
    if not given.profiles:
        raise BadInput("Name a profile, like --profile smoke. `rig profiles` lists them.")
    deadline = given.deadline()
    from rig.analysis.sequential import MARGIN
    from rig.cli.study import play
    from rig.runner.folders import StudyFolder

    margin = given.margin / 100 if given.margin else MARGIN
    folder = StudyFolder.new(given.specs(), given.out, given.until_decided, margin)
    play(folder, deadline, given.wait, given.cluster, given.as_json)
