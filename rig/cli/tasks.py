from collections.abc import Iterator
from typing import Annotated, Any

import typer

from rig.cli import options as o
from rig.cli.repeats import Command
from rig.schema.errors import BadInput, RigError
from rig.schema.units import plural

command = typer.Typer(help="Check task files, or print their JSON Schema.", no_args_is_help=True, rich_markup_mode=None)

Suites = Annotated[
    list[str] | None, typer.Argument(metavar="[NAME|PATH]...", help="Suites, folders or files.  [default: every suite]")
]


@command.command(cls=Command)
def check(suites: Suites = None, tools: o.Tools = None, as_json: o.AsJson = False) -> None:
    """Validate task files, and play their must_pass and must_fail examples."""
    import asyncio

    from rig.cli.output import present
    from rig.suites.trace.examples import check_examples
    from rig.suites.trace.loading import available, load

    if not (names := suites or sorted(available())):
        raise BadInput("There are no suites under tasks/. Name a folder or a file of tasks.")
    reports = [asyncio.run(check_examples(load(name, tools))) for name in names]
    present(reports, as_json, _lines)
    if wrong := sum(len(report["problems"]) for report in reports):
        raise RigError(
            f"{plural(wrong, 'example')} did not behave as labelled. Correct the example or the task's checks."
        )


@command.command()
def schema() -> None:
    """Print the JSON Schema of task files."""
    from rig.cli.output import say
    from rig.suites.trace.language import json_schema

    say([json_schema()])


def _lines(reports: list[dict[str, Any]]) -> Iterator[str]:
    for report in reports:
        behaved = f"{report['examples'] - len(report['problems'])} of {plural(report['examples'], 'example')} behaved"
        yield f"{report['suite']}: {plural(report['tasks'], 'valid task')}; {behaved}"
        for kind in ("must_pass", "must_fail"):
            if lacking := report[f"without_{kind}"]:
                yield f"  no {kind} example: {', '.join(lacking)}"
        for problem in report["problems"]:
            yield f"  task '{problem['task']}', {problem['field']}: {problem['reason']}"
