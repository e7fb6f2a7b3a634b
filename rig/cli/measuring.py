"""What the commands that measure profiles on agent traffic share: their options, and the result however it ended."""

import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rig.cli import options as o
from rig.cli.run_options import named_profiles
from rig.schema.errors import BadInput, RigError

if TYPE_CHECKING:
    from rig.schema.profile import Profile
    from rig.schema.record import Json
    from rig.store.measurement import MeasurementFolder
    from rig.workflows.measuring import Measuring

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MeasureArguments:
    profiles: o.Profiles = None
    vary: o.Vary = None
    like: o.Like = None
    weights: Annotated[o.Text, Option(metavar="PATH", help="A copy of the profile's weights.")] = None
    source: Annotated[
        o.Text, Option("--from", metavar="RUN", help="Take the turns from this run.  [default: the built-in tasks]")
    ] = None
    seed: Annotated[int, Option(metavar="N", min=0, help="Seeds the sample of turns.")] = 300
    until: o.Until = None
    budget: o.For = None
    stall_timeout: o.StallTimeout = None
    no_preflight: Annotated[
        bool, Option("--no-preflight", help="Do not check that each server fits, and runs what its profile asks for.")
    ] = False
    wait: o.Wait = False
    out: Annotated[o.Text, Option(metavar="RUN", help="Its folder.  [default: runs/DATE-COMMAND-PROFILE]")] = None
    fresh: Annotated[bool, Option("--fresh", help="Start anew, where the same command would continue.")] = False
    as_json: o.AsJson = False

    def deadline(self) -> float | None:
        now = time.time()
        from rig.cli.deadline import parse_deadline

        return parse_deadline(self.until, self.budget, now)

    def named(self, baseline: str | None = None) -> list["Profile"]:
        return named_profiles(self.profiles, baseline, self.weights, self.like, self.vary)


def measure(
    given: MeasureArguments,
    kind: str,
    profiles: Sequence["Profile"],
    options: "Json",
    conversations: int,
    work: Callable[["Measuring"], Awaitable[None]],
    deadline: float | None,
) -> None:
    """`work` does what the folder still lacks. A signal or the deadline cancels it, and what there is is shown."""
    from rig.cli.signals import DeadlineReached, run_until_stopped
    from rig.runner.spec import with_typed
    from rig.schema.profile import RunOptions
    from rig.schema.units import parse_duration
    from rig.store.folder import RunFolder
    from rig.workflows.measuring import MeasurementSpec, measuring, placed

    if len({profile.name for profile in profiles}) < len(profiles):
        raise BadInput("Two of the profiles have the same name. Give each --profile once, and each file its own name.")
    stall = with_typed(RunOptions(), {"stall_timeout": given.stall_timeout}).stall_timeout
    source = RunFolder.find(given.source) if given.source else None
    stall_seconds = parse_duration(stall) if stall else None
    spec = MeasurementSpec(
        kind, profiles, source, given.seed, options, conversations, stall_seconds, not given.no_preflight
    )
    folder, failure, is_held = placed(spec, given.out, given.fresh), None, False

    async def run(_: object) -> None:
        nonlocal is_held
        async with measuring(spec, folder, given.wait) as session:
            is_held = True
            await work(session)

    try:
        run_until_stopped(run, deadline)
    except RigError as error:
        is_late = isinstance(error, DeadlineReached)
        if not (is_held and folder.holds_measurement):
            raise RigError("The deadline came before a server was up. Allow more time.") if is_late else error from None
        failure = None if is_late else error
    show(folder, given.as_json, keeps_report=True)
    if failure:
        raise failure


def show(folder: "MeasurementFolder", as_json: bool, keeps_report: bool = False) -> None:
    from rig.cli.output import present
    from rig.report.measurement import lines
    from rig.workflows.measurements import describe, page, write_report

    present(document := describe(folder), as_json, lambda _: lines(document, page(document)))
    if keeps_report:
        try:
            write_report(document, folder.common.report)
            log.info("Report: %s", folder.common.report)
        except OSError as error:  # it can be made again
            log.warning("The report could not be written (%s). Later, run: rig report %s", error.strerror, folder.path)
