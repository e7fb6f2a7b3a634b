from typing import Annotated

from typer import Exit, Option

from rig.cli import options as o
from rig.cli.declaring import takes_options
from rig.cli.judging import JudgeArguments
from rig.schema.errors import BadInput, RigError


@takes_options(JudgeArguments)
def command(
    given: JudgeArguments,
    *,
    run: o.RunName,
    tau2: Annotated[
        o.Text, Option(metavar="NAME|PATH", help="Grade with this tau2 source.  [default: the run's]")
    ] = None,
    retrieval: o.Retrieval = None,
    suite: Annotated[
        o.Text, Option(metavar="NAME|PATH", help="Grade against these tasks.  [default: the run's]")
    ] = None,
    tools: o.Tools = None,
    undo: Annotated[bool, Option("--undo", help="Return to the grades from before any re-scoring.")] = False,
) -> None:
    """Grade the stored conversations of a run or a study again. The earlier grades are kept.

    --judge has a model grade tau2's natural-language assertions, and `--judge none` leaves them out. Without it, the
    stored verdicts of the run's judge count, and no server is needed.
    """
    typed, deadline = o.typed(locals() | {"judge": given.judge}), given.deadline()
    from rig.cli.output import present
    from rig.cli.reading import Runs
    from rig.cli.reporting import refresh_reports
    from rig.cli.signals import DeadlineReached, Stopped, run_until_stopped
    from rig.report.traces import change_lines
    from rig.store.comparison import find_runs
    from rig.workflows.rescoring import names_a_lost_judge, rescore

    if undo and typed:
        raise BadInput(f"--undo returns to the run's own grades, so leave out --{next(iter(typed))}.")
    folders, spec = find_runs([run]), None
    if (judge := given.named_judge()) is not None and not names_a_lost_judge(folders, judge):
        spec = given.spec(judge, deadline)
    try:
        changes = run_until_stopped(lambda _: rescore(folders, typed, spec, undo, given.wait), deadline)
    except (DeadlineReached, Stopped) as stop:
        cause = "The deadline came first." if isinstance(stop, DeadlineReached) else stop
        error = RigError(f"{cause} No grade has changed. The same command continues, and keeps a judge's verdicts.")
        error.exit_status = stop.exit_status
        raise error from None
    refresh_reports([folder.path for folder in folders])
    after = Runs([run])
    try:
        result, lines = after.result()
    except BadInput as error:  # its baseline is an earlier run, which keeps its own grades
        raise BadInput(f"{run} was re-scored, but cannot be shown: {error}") from None
    present(
        result | {"changes": changes}, given.as_json, lambda _: [*change_lines(changes, after.runs), *lines(result)]
    )
    if any(outcome.is_error and count for each in after.runs for outcome, count in each.outcomes.items()):
        raise Exit(1)
