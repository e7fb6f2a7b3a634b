"""The options of `rig run`, which `rig plan` takes too."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rig.cli import options as o
from rig.cli.declaring import Command, takes_options
from rig.schema.errors import BadInput

if TYPE_CHECKING:
    from rig.runner.study_spec import StudySpec
    from rig.schema.profile import Profile


@dataclass(frozen=True)
class RunArguments:
    profiles: o.Profiles = None
    vary: o.Vary = None
    baseline: o.Baseline = None
    domains: o.Domains = None
    suites: o.Suites = None
    split: o.Split = None
    tools: o.Tools = None
    pad_tools: o.PadTools = None
    tasks: o.Tasks = None
    limit: o.Limit = None
    trials: o.Trials = None
    seed: o.Seed = None
    max_steps: o.MaxSteps = None
    weights: o.Weights = None
    like: o.Like = None
    user: o.User = None
    judge: o.Judge = None
    tau2: o.Tau2 = None
    retrieval: o.Retrieval = None
    until: o.Until = None
    budget: o.For = None
    task_timeout: o.TaskTimeout = None
    stall_timeout: o.StallTimeout = None
    concurrency: o.Concurrency = None
    until_decided: o.UntilDecided = False
    margin: o.Margin = None
    cluster: o.Cluster = None
    no_preflight: o.NoPreflight = False
    wait: o.Wait = False
    out: Annotated[o.Text, Option(metavar="RUN", help="The run's folder.  [default: runs/DATE-PROFILE-DOMAIN]")] = None
    fresh: o.Fresh = False
    notify: o.Notify = None
    as_json: o.AsJson = False

    def deadline(self) -> float | None:
        now = time.time()
        from rig.cli.deadline import parse_deadline

        return parse_deadline(self.until, self.budget, now)

    @property
    def benchmarks(self) -> list[dict[str, str]]:
        return [*({"suite": each} for each in self.suites or ()), *({"domain": each} for each in self.domains or ())]

    def study(self) -> "StudySpec":
        from rig.analysis.sequential import MARGIN
        from rig.runner.baseline import resolve_baseline
        from rig.runner.study_spec import new_study
        from rig.schema.run import Comparison

        agents = named_profiles(self.profiles, self.baseline, self.weights, self.like, self.vary)
        baseline, agents, earlier = resolve_baseline(self.baseline, agents, self.like, self.weights)
        margin = self.margin / 100 if self.margin else MARGIN
        rules = Comparison(profiles=(), until_decided=self.until_decided, margin=margin, baseline=baseline)
        return new_study(agents, self.benchmarks, o.typed(vars(self)), not self.no_preflight, rules, earlier)


def takes_run_options(*hidden: str) -> Callable[[Command], Command]:
    return takes_options(RunArguments, *hidden)


def named_profiles(
    profiles: list[str] | None, baseline: str | None, weights: str | None, like: str | None, vary: list[str] | None
) -> list["Profile"]:
    """What --profile and --vary name. With no --profile, it is the baseline that is varied."""
    from rig.runner.spec import load_agents

    references = profiles or ([baseline] if baseline and vary else [])
    if not references:
        raise BadInput("Name a profile, like --profile smoke. `rig profiles` lists them.")
    if like and not any(each.lower().endswith(".gguf") for each in [*references, baseline or ""]):
        raise BadInput("--like lends its settings to a GGUF file. Name one with --profile FILE.gguf.")
    return load_agents(references, weights, like, vary or ())
