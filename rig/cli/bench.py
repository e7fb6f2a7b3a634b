from typing import TYPE_CHECKING, Annotated

from typer import Option

from rig.cli.declaring import takes_options
from rig.cli.measuring import MeasureArguments, measure

if TYPE_CHECKING:
    from rig.workflows.measuring import Measuring

CONVERSATIONS = 48


@takes_options(MeasureArguments)
def command(
    given: MeasureArguments,
    rounds: Annotated[int, Option(metavar="N", min=2, max=100, help="How often each profile is loaded and timed.")] = 4,
    turns: Annotated[int, Option(metavar="N", min=1, help="The least turns in a round.")] = 8,
    reply_tokens: Annotated[int, Option(metavar="N", min=2, help="Cut each reply at this length.")] = 256,
    concurrency: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Conversations at once, up to each profile's slots.  [default: the profile's]"),
    ] = None,
) -> None:
    """Time a typical episode on each profile. With one profile, search for its fastest settings."""
    deadline, profiles = given.deadline(), given.named()
    from rig.workflows.bench.search import search
    from rig.workflows.bench.timing import Bench

    for place, profile in enumerate(profiles if concurrency else ()):
        run = profile.run.model_copy(update={"concurrency": min(concurrency or 1, profile.slots)})
        profiles[place] = profile.model_copy(update={"run": run})

    async def work(session: "Measuring") -> None:
        bench = Bench(session, rounds, turns, reply_tokens, deadline)
        await (bench.compare(profiles) if given.vary or profiles[1:] else search(bench))
        session.finish()

    options = {
        "profile": [profile.name for profile in profiles],
        "concurrency": [profile.run.concurrency for profile in profiles],
        "rounds": rounds,
        "turns": turns,
        "reply_tokens": reply_tokens,
    }
    measure(given, "bench", profiles, options, CONVERSATIONS, work, deadline)
