from dataclasses import replace
from typing import Annotated

from typer import Option

from rig.cli import options as o
from rig.cli.declaring import takes_options
from rig.cli.measuring import MeasureArguments, measure
from rig.schema.errors import BadInput

TOKENS = 6000
CONVERSATIONS = 400


@takes_options(MeasureArguments)
def command(
    given: MeasureArguments,
    baseline: Annotated[
        o.Text, Option(metavar="P", help="The profile that the others are measured against.  [default: the first]")
    ] = None,
    tokens: Annotated[
        int, Option(metavar="N", min=1, help="The most tokens to compare. Prompts may take 18 times as many.")
    ] = TOKENS,
    all_tokens: Annotated[bool, Option("--all-tokens", help="Do not stop when the profiles' order is clear.")] = False,
) -> None:
    """Measure in minutes how far quants move from a baseline.

    The baseline answers a sample of agent turns, and each other profile is forced through the same tokens. The result
    is their KL divergence, which is not a score. The same command continues a measurement, and adds profiles to it.
    """
    deadline = given.deadline()
    from rig.runner.baseline import resolve_baseline
    from rig.workflows.drift.passes import Drift

    named = (replace(given, profiles=[baseline]) if baseline and not given.profiles else given).named(baseline)
    _, profiles, earlier = resolve_baseline(baseline, named, given.like, given.weights)
    if earlier:
        raise BadInput("A run keeps no probabilities, so name a profile as --baseline. For its turns, use --from.")
    options = {"baseline": profiles[0].name, "tokens": tokens}
    measure(
        given,
        "drift",
        profiles,
        options,
        CONVERSATIONS,
        lambda session: Drift(session, tokens, stops_early=not all_tokens).run(),
        deadline,
    )
