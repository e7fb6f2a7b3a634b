"""What the commands that call a judge share."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rig.cli import options as o
from rig.schema.errors import BadInput

if TYPE_CHECKING:
    from rig.workflows.judging.serving import JudgeSpec


@dataclass(frozen=True)
class JudgeArguments:
    judge: Annotated[
        o.Text, Option(metavar="P", help="The judge: a profile's name, its TOML file, a GGUF file, or none.")
    ] = None
    like: o.Like = None
    weights: Annotated[o.Text, Option(metavar="PATH", help="A copy of the judge's weights.")] = None
    until: o.Until = None
    budget: o.For = None
    stall_timeout: o.StallTimeout = None
    no_preflight: Annotated[
        bool, Option("--no-preflight", help="Do not check that the judge fits, and runs what its profile asks for.")
    ] = False
    wait: o.Wait = False
    as_json: o.AsJson = False

    def deadline(self) -> float | None:
        now = time.time()
        from rig.cli.deadline import parse_deadline

        return parse_deadline(self.until, self.budget, now)

    def named_judge(self, **others: object) -> str | None:
        """`others` are the command's own options that need one."""
        if self.judge not in (None, "none"):
            return self.judge
        given = {"like": self.like, "weights": self.weights, "stall-timeout": self.stall_timeout, **others}
        if name := next((name for name, value in given.items() if value), None):
            raise BadInput(f"--{name} is for a judge. Name one with --judge P, or leave it out.")
        return None

    def spec(self, judge: str, deadline: float | None) -> "JudgeSpec":
        from rig.runner.spec import load_with_weights, with_typed
        from rig.schema.profile import RunOptions
        from rig.schema.units import parse_duration
        from rig.servers.defaults import is_gguf
        from rig.workflows.judging.serving import JudgeSpec

        if self.like and not is_gguf(judge):
            raise BadInput("--like lends its settings to a GGUF file. Name one with --judge FILE.gguf.")
        stall = with_typed(RunOptions(), {"stall_timeout": self.stall_timeout}).stall_timeout
        profile = load_with_weights(judge, self.weights, self.like)
        return JudgeSpec(profile, self.wait, not self.no_preflight, parse_duration(stall) if stall else None, deadline)
