"""The commands. Each module parses, calls and prints, and imports what is heavy only when it runs."""

import gc
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from rig.cli.repeats import Command
from rig.schema.errors import RigError

COMMANDS = (
    "init",
    "run",
    "resume",
    "plan",
    "drift",
    "bench",
    "show",
    "ls",
    "compare",
    "report",
    "analyze",
    "rescore",
    "import",
    "export",
    "doctor",
    "pin",
    "profiles",
    "tasks",
)

app = typer.Typer(
    help="Benchmark language models on your own GPU box, with the costs beside every score.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # those print local variables, which can hold a key
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(asked: bool) -> None:
    if asked:
        from rig.system.version import described

        print(described())
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print rig's version and commit.")
    ] = False,
) -> None:
    pass


for name in COMMANDS:
    command = import_module(f"rig.cli.{name}_" if name == "import" else f"rig.cli.{name}").command
    if isinstance(command, typer.Typer):
        app.add_typer(command, name=name)
    else:
        app.command(name, cls=Command)(command)


def main() -> None:
    from rig.cli.output import complain, log_to_stderr, open_streams

    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads spin, on cores that the server wants
    gc.set_threshold(20_000)  # at the default of 700, most collections find nothing
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]  # its optional command line is slow to import
    open_streams()
    log_to_stderr()
    try:
        app(prog_name="rig")
    except RigError as error:
        complain(str(error))
        sys.exit(error.exit_status)
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        complain(f"{error.strerror or error}{where}. Check that path, its permissions and the disk's free space.")
        sys.exit(1)
