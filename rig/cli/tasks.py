from collections.abc import Iterator
from typing import Annotated, Any

import typer

from rig.cli import options as o
from rig.cli.repeats import Command
from rig.schema.errors import BadInput, RigError, choices
from rig.schema.units import plural

command = typer.Typer(
    help="Check task files, show a task, or print their JSON Schema.", no_args_is_help=True, rich_markup_mode=None
)

_REMARKS = {
    "without_must_pass": "no must_pass example",
    "without_must_fail": "no must_fail example",
    "several_calls_in_a_turn": "several calls in one turn of the history, which some chat templates refuse or cut",
    "reordered_tools": 'sent with sorted keys, unless you set "keep_key_order": true',
}

Suites = Annotated[
    list[str] | None, typer.Argument(metavar="[NAME|PATH]...", help="Suites, folders or files.  [default: every suite]")
]
Draws = Annotated[int, typer.Option(metavar="N", min=1, max=100_000, help="Draws of each task that has variables.")]
Seed = Annotated[int, typer.Option(metavar="S", min=0, help="The seed of the first draw.")]


@command.command(cls=Command)
def check(
    suites: Suites = None, tools: o.Tools = None, draws: Draws = 10, seed: Seed = 0, as_json: o.AsJson = False
) -> None:
    """Validate task files, and play their must_pass and must_fail examples."""
    import asyncio

    from rig.cli.output import present
    from rig.suites.trace.checking import check_examples
    from rig.suites.trace.loading import available, load

    if not (names := suites or sorted(available())):
        raise BadInput("There are no suites under tasks/. Name a folder or a file of tasks.")
    reports = [asyncio.run(check_examples(load(name, tools), range(seed, seed + draws))) for name in names]
    present(reports, as_json, _lines)
    if wrong := sum(len(report["problems"]) for report in reports):
        raise RigError(
            f"{plural(wrong, 'example')} did not behave as labelled. Correct the example or the task's checks."
        )


@command.command(cls=Command)
def show(
    suite: Annotated[str, typer.Argument(metavar="NAME|PATH", help="A suite, folder or file.")],
    task: Annotated[str, typer.Argument(metavar="TASK", help="A task's id.")],
    tools: o.Tools = None,
    seed: Annotated[int, typer.Option(metavar="S", min=0, help="The seed of the draw.")] = 0,
    as_json: o.AsJson = False,
) -> None:
    """Print one drawn problem as the agent sees it, played up to the last turn of its first passing example."""
    import asyncio

    from rig.cli.output import present
    from rig.schema.episode import EpisodeOver
    from rig.suites.trace.examples import play_turns
    from rig.suites.trace.loading import load
    from rig.suites.trace.viewing import problem_lines

    if task not in (tasks := load(suite, tools).tasks):
        raise BadInput(f"{suite} has no task '{task}'. {choices(task, tasks, 8)}")
    try:
        problem = tasks[task].draw(seed)
    except EpisodeOver as over:
        raise BadInput(f"Task '{task}': {over.detail}.") from None
    request = asyncio.run(play_turns(problem, next(iter(problem.must_pass.values()), []))).last_request
    shown = {"task": task, "seed": seed, "drawn": problem.drawn, "tools": request.tools, "messages": request.messages}
    present(shown, as_json, problem_lines)


@command.command(cls=Command)
def schema() -> None:
    """Print the JSON Schema of task files."""
    from rig.cli.output import say
    from rig.suites.trace.language import json_schema

    say([json_schema()])


def _lines(reports: list[dict[str, Any]]) -> Iterator[str]:
    for report in reports:
        wrong = sum(problem["field"].startswith("must_") for problem in report["problems"])
        behaved = f"{report['examples'] - wrong} of {plural(report['examples'], 'example')} behaved"
        draws = f" over {plural(report['draws'], 'draw')}" if report["draws"] else ""
        yield f"{report['suite']}: {plural(report['tasks'], 'valid task')}; {behaved}{draws}"
        for key, remark in _REMARKS.items():
            if report[key]:
                yield f"  {remark}: {', '.join(report[key])}"
        for name, got in report["scripted"].items():
            pairs = f", and both of {got['pairs']} of {plural(report['twins'], 'pair')}" if report["twins"] else ""
            which = f": {', '.join(got['passes'])}" if got["passes"] else ""
            yield f'  the script "{name}" passes {len(got["passes"])} of {report["tasks"]}{pairs}{which}'
        for problem in report["problems"]:
            seed = "" if problem["seed"] is None else f", seed {problem['seed']}"
            yield f"  task '{problem['task']}', {problem['field']}{seed}: {problem['reason']}"
