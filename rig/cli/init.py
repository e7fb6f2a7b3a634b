from collections.abc import Iterator
from typing import Annotated, Any

from typer import Argument, Option

from rig.cli import options as o
from rig.schema.errors import BadInput


def command(
    name: Annotated[str, Argument(metavar="NAME", help="The new profile's name.")],
    server: Annotated[
        list[str] | None, Argument(metavar="[-- COMMAND...]", help="A `llama-server` or `vllm serve` command.")
    ] = None,
    url: Annotated[o.Text, Option("--url", metavar="URL", help="Attach to this running server instead.")] = None,
    model: Annotated[o.Text, Option(metavar="NAME", help="With --url: which model, if it serves several.")] = None,
    api_key_env: Annotated[
        o.Text, Option(metavar="VARIABLE", help="With --url: the variable that has its key.")
    ] = None,
    as_json: o.AsJson = False,
) -> None:
    """Write profiles/NAME.toml from a server's command line, or from a running server."""
    from rig.cli.output import present
    from rig.cli.signals import run_until_stopped
    from rig.workflows.init import from_command, from_url

    if url and not server:
        written = run_until_stopped(lambda _: from_url(name, url, model, api_key_env))
    elif server and not (url or model or api_key_env):
        written = run_until_stopped(lambda _: from_command(name, server))
    else:
        raise BadInput("Give either a command, like `rig init NAME -- llama-server -m FILE`, or --url.")
    present(written, as_json, _lines)


def _lines(written: dict[str, Any]) -> Iterator[str]:
    from pathlib import Path

    yield f"Wrote {written['path']}:"
    yield from (f"  {line}" for line in Path(written["path"]).read_text(encoding="utf-8").splitlines())
    reasons: dict[str, list[str]] = {}
    for each in written["dropped"]:
        reasons.setdefault(each["why"], []).append(each["what"])
    yield from (f"Dropped {', '.join(names)}: {why}." for why, names in reasons.items())
    yield from written["notes"]
    yield f"Next: rig run --profile {written['profile']} --domain airline --limit 5"
