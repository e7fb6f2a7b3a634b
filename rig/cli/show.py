from typing import Annotated

from typer import Option

from rig.cli import options as o
from rig.schema.errors import BadInput, choices


def command(
    run: o.LatestRun = None,
    task: Annotated[o.Text, Option(metavar="ID", help="Print this task's conversations.")] = None,
    trial: Annotated[o.Number, Option(metavar="K", min=0, help="With --task: only this trial, counted from 0.")] = None,
    as_json: o.AsJson = False,
) -> None:
    """Print a run's score with its costs, even while it runs."""
    from rig.cli.output import present
    from rig.store.comparison import latest
    from rig.store.folder import RunFolder
    from rig.store.measurement import MeasurementFolder, latest_if_measurement

    if task is None and (measured := MeasurementFolder.find(run) if run else latest_if_measurement()):
        from rig.cli.measuring import show

        return show(measured, as_json)
    run = run or latest()
    if task is None:
        from rig.cli.reading import Runs
        from rig.store.comparison import find_runs

        find_runs([run])  # a series is not one run
        document, lines = Runs([run]).result()
        return present(document, as_json, lines)

    from rig.report.conversation import conversation_document, conversation_lines

    stored = (folder := RunFolder.find(run)).read()
    if task not in stored.tasks:
        raise BadInput(f"{stored.path} has no task '{task}'. {choices(task, stored.tasks, 8)}")
    episodes = [each for each in stored.episodes.values() if each.task == task and trial in (None, each.trial)]
    played = {each.key: each for each in folder.conversations(stored) if each.task == task}
    episodes = [played.get(each.key, each) for each in episodes]
    if not episodes:
        raise BadInput(f"{stored.path} has no trial {trial}. Its last is {stored.trials - 1}.")
    document = {"run": stored.path, "episodes": [conversation_document(stored, episode) for episode in episodes]}
    return present(
        document, as_json, lambda _: (line for episode in episodes for line in conversation_lines(stored, episode))
    )
