"""The options of `rig run`, which `rig plan` takes too."""

import inspect
import time
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any, get_args

from typer import Option

from rig.cli import options as o
from rig.schema.errors import BadInput

if TYPE_CHECKING:
    from rig.runner.study_spec import StudySpec

Command = Callable[..., None]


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
        from rig.runner.spec import load_agents
        from rig.runner.study_spec import new_study
        from rig.schema.run import Comparison

        references = self.profiles or ([self.baseline] if self.baseline and self.vary else [])
        if not references:
            raise BadInput("Name a profile, like --profile smoke. `rig profiles` lists them.")
        if self.like and not any(each.lower().endswith(".gguf") for each in [*references, self.baseline or ""]):
            raise BadInput("--like lends its settings to a GGUF file. Name one with --profile FILE.gguf.")
        agents = load_agents(references, self.weights, self.like, self.vary or ())
        baseline, agents, earlier = resolve_baseline(self.baseline, agents, self.like, self.weights)
        margin = self.margin / 100 if self.margin else MARGIN
        rules = Comparison(profiles=(), until_decided=self.until_decided, margin=margin, baseline=baseline)
        return new_study(agents, self.benchmarks, o.typed(vars(self)), not self.no_preflight, rules, earlier)


def takes_run_options(*hidden: str) -> Callable[[Command], Command]:
    """Declares each field of RunArguments as an option, and hands them to the command as its first parameter."""

    def declare(command: Command) -> Command:
        @wraps(command)
        def with_options(**given: Any) -> None:
            command(RunArguments(**{each.name: given.pop(each.name) for each in fields(RunArguments)}), **given)

        shared = [
            each.replace(annotation=Annotated[get_args(each.annotation)[0], Option(hidden=True)])
            if each.name in hidden
            else each
            for each in inspect.signature(RunArguments).parameters.values()
        ]
        parameters = [*shared, *list(inspect.signature(command).parameters.values())[1:]]
        vars(with_options)["__signature__"] = inspect.Signature(parameters)
        with_options.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_options

    return declare
