from typing import Annotated

from typer import Exit, Option

from rig.cli import options as o
from rig.schema.errors import BadInput


def command(
    run: o.RunName,
    tau2: Annotated[
        o.Text, Option(metavar="NAME|PATH", help="Grade with this tau2 source.  [default: the run's]")
    ] = None,
    retrieval: o.Retrieval = None,
    suite: Annotated[
        o.Text, Option(metavar="NAME|PATH", help="Grade against these tasks.  [default: the run's]")
    ] = None,
    tools: o.Tools = None,
    judge: Annotated[
        o.Text, Option(metavar="none", help="Leave the judge's stored verdicts out.  [default: use them]")
    ] = None,
    undo: Annotated[bool, Option("--undo", help="Return to the grades from before any re-scoring.")] = False,
    wait: o.Wait = False,
    as_json: o.AsJson = False,
) -> None:
    """Grade a run's stored conversations again, with no server. The earlier grades are kept."""
    typed = o.typed(locals())
    from rig.cli.output import present
    from rig.cli.reading import Runs
    from rig.cli.signals import run_until_stopped
    from rig.report.result import result_lines
    from rig.report.traces import change_lines
    from rig.store.folder import RunFolder
    from rig.workflows.rescoring import rescore

    if undo and typed:
        raise BadInput(f"--undo returns to the run's own grades, so leave out --{next(iter(typed))}.")
    folder = RunFolder.find(run)
    changes = run_until_stopped(lambda _: rescore(folder, typed, undo, wait))
    after = Runs([str(folder.path)])
    present(
        {**after.summaries[0], "changes": changes},
        as_json,
        lambda summary: [*change_lines(changes), *result_lines(summary)],
    )
    if folder.report.exists():
        after.keep_report(folder.path)
    if any(outcome.is_error and count for outcome, count in after.runs[0].outcomes.items()):
        raise Exit(1)
