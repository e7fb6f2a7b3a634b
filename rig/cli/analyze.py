from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rig.cli import options as o
from rig.cli.declaring import takes_options
from rig.cli.judging import JudgeArguments
from rig.schema.errors import RigError

if TYPE_CHECKING:
    from rig.analysis.signals import Judged
    from rig.schema.run import Run


@takes_options(JudgeArguments)
def command(
    given: JudgeArguments,
    *,
    runs: o.RunNames,
    turns: Annotated[int, Option(metavar="K", min=1, help="Also give each fact over only the first K user turns.")] = 3,
    questions: Annotated[
        o.Text, Option(metavar="FILE", help="What to ask the judge.  [default: the built-in questions]")
    ] = None,
) -> None:
    """Find where each failure went wrong, and which tasks may be mis-graded.

    With --judge, it also asks a model about the agent's first steps, and whether the customer pushes back.
    """
    deadline = given.deadline()
    from rig.analysis.traces import analyze, by_benchmark
    from rig.cli.output import present
    from rig.cli.reading import Runs
    from rig.cli.reporting import refresh_reports
    from rig.report.traces import analysis_lines, benchmarks_lines

    named, judged, failure = Runs(runs), None, None
    groups = by_benchmark(named.runs, may_differ=named.is_study)
    if (judge := given.named_judge(questions=questions)) is not None:
        judged, failure = _judge(given, judge, questions, named.runs, deadline)
    found = {name: analyze(group, named.conversations, turns, judged) for name, group in groups.items()}
    if len(found) > 1:
        present({"benchmarks": found}, given.as_json, benchmarks_lines)
    else:
        present(next(iter(found.values())), given.as_json, analysis_lines)
    if judged:
        refresh_reports([Path(run.path) for run in named.runs])
    if failure:
        raise failure


def _judge(
    given: JudgeArguments, judge: str, file: str | None, runs: list["Run"], deadline: float | None
) -> tuple["Judged", RigError | None]:
    """What has been answered, and what stopped the pass, unless that was the deadline."""
    from rig.analysis.signals import Judged
    from rig.cli.signals import DeadlineReached, run_until_stopped
    from rig.workflows.judging.passes import Pass, questions_for, read_questions

    questions, failure = read_questions(file), None
    asking = Pass(given.spec(judge, deadline), questions)
    try:
        run_until_stopped(lambda _: asking.run([questions_for(run, questions) for run in runs]), deadline)
    except DeadlineReached:
        pass
    except RigError as error:
        failure = error
    if not asking.judge:
        raise failure or RigError("The deadline came before the judge's server was up. Allow more time.")
    return Judged(asking.judge, questions, asking.answers), failure
