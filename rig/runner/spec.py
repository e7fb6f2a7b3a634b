"""What one run is to be: its profiles and options, from the command line or from an earlier manifest."""

import math
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from rig.profiles.loading import load_profile, profile_exists
from rig.profiles.locks import read_lock
from rig.profiles.varying import variants, varied
from rig.schema.chat import Role
from rig.schema.errors import BadInput
from rig.schema.pins import Benchmark
from rig.schema.profile import Profile, RunOptions, is_greedy
from rig.schema.record import Json
from rig.schema.run import Run
from rig.schema.units import parse_duration
from rig.servers.defaults import gguf_profile, is_gguf
from rig.servers.model import STALL_SECONDS
from rig.store.moving import found_in, relocated
from rig.suites.base import Suite
from rig.suites.opening import open_suite, trace_suite
from rig.system.files import validate
from rig.system.places import named, user_path

REPLY_TOKENS = 1024  # that must fit after a hard task's longest request
MIN_SUITE_SECONDS = 10  # that a tool may take, however short the stall timeout


@dataclass(frozen=True)
class RunSpec:
    profiles: dict[Role, Profile]
    options: RunOptions
    checked: bool = True  # by preflight
    most_trials: int | None = None  # where further ones could add no pair
    varies: bool = False  # whether its tasks draw a new problem for each trial

    @property
    def repeats(self) -> bool:
        """Whether another trial tends to repeat the first."""
        return self.is_greedy and not self.varies

    @property
    def is_greedy(self) -> bool:
        return is_greedy(self.profiles)

    def room(self, stored: Run | None) -> float:
        """The most tokens that the agent's request may have. A server may reveal its context only once it is loaded."""
        lock = stored.manifest.pins.agent if stored else read_lock(self.agent)
        context = self.agent.context or (lock and lock.effective.context) or math.inf
        return context - min(self.agent.agent.max_tokens, REPLY_TOKENS)

    def trials(self, suite: Suite) -> int:
        return self.options.trials or (1 if self.repeats else suite.default_trials)

    @property
    def agent(self) -> Profile:
        return self.profiles["agent"]

    @property
    def task_timeout(self) -> float | None:
        return parse_duration(self.options.task_timeout) if self.options.task_timeout else None

    @property
    def stall_timeout(self) -> float | None:
        return parse_duration(self.options.stall_timeout) if self.options.stall_timeout else None

    def open_suite(self, log_file: Path) -> AbstractAsyncContextManager[Suite]:
        return open_suite(self.options, log_file, max(MIN_SUITE_SECONDS, self.stall_timeout or STALL_SECONDS))


def load_with_weights(reference: str, weights: str | None = None, like: str | None = None) -> Profile:
    """A profile by its name, its file, or a GGUF file."""
    if is_gguf(reference):
        if weights:
            raise BadInput(f"{reference} names the weights already. Leave out --weights.")
        return gguf_profile(reference, load_with_weights(like) if like else None)
    profile = load_profile(reference)
    return profile.model_copy(update={"weights": str(user_path(weights))}) if weights else profile


def load_agents(
    references: Sequence[str], weights: str | None, like: str | None, vary: Sequence[str] = ()
) -> list[Profile]:
    if weights and len(references) > 1:
        raise BadInput("--weights is one profile's. To compare files, give each as a --profile, with --like P.")
    return [each for reference in references for each in variants(load_with_weights(reference, weights, like), vary)]


def new_spec(
    agent: Profile, typed: Json, checked: bool = True, defaults: RunOptions | None = None, peers: Sequence[Profile] = ()
) -> RunSpec:
    """What is typed wins over the profile's defaults. `peers` are the agents of its study."""
    options = with_typed(defaults or agent.run, typed)
    if options.domain and options.suite:
        raise BadInput("Give either --domain or --suite, not both.")
    if options.suite and (typed.get("user") or typed.get("judge")):
        raise BadInput("Trace-graded suites have no simulator or judge. Leave out --user and --judge.")
    if options.suite and typed.get("split"):
        raise BadInput("--split chooses among a tau2 domain's tasks. Leave it out, or name a --domain.")
    if options.domain and typed.get("pad_tools"):
        raise BadInput("--pad-tools adds tools to a trace-graded suite. Leave it out, or name a --suite.")

    def other(reference: str) -> Profile:
        """One of the study's own is the same profile in every run, with its --weights and --like."""
        profile = load_with_weights(reference)
        return next((each for each in (agent, *peers) if each.source == profile.source and not each.varied), profile)

    profiles: dict[Role, Profile] = {"agent": agent}
    if not options.suite:
        profiles["user"] = other(options.user) if options.user else agent
        if options.judge and options.judge != "none":
            profiles["judge"] = other(options.judge)
    varies = bool(options.suite) and any(task.varies for task in trace_suite(options).catalogue)
    return RunSpec(profiles, options, checked, varies=varies)


def stored_options(run: Run, benchmark: Benchmark) -> RunOptions:
    """The run's options, naming the benchmark that played or graded it, where that is today."""
    source: Json = {"suite": benchmark.source}
    if benchmark.suite == "tau2":
        source = {"tau2": benchmark.source, "retrieval": benchmark.retrieval}
    is_own = benchmark.identity() == run.manifest.pins.benchmark.identity()
    # An import has no pin of its own, and is graded under the default one.
    return relocated(run.manifest.options.model_copy(update={} if run.manifest.is_imported and is_own else source), run)


def resumed_spec(run: Run, typed: Json, weights: str | None, checked: bool, is_compared: bool) -> RunSpec:
    """`weights` are the agent's. In a study they are a folder, in which each file that has gone is looked for."""
    last = run.starts[-1] if run.starts else None
    carried = last.model_dump(include={"task_timeout", "stall_timeout"}) if last else {}
    options = with_typed(stored_options(run, run.manifest.pins.benchmark).model_copy(update=carried), typed)
    if run.manifest.is_imported:
        raise BadInput(f"{run.path} was imported, so rig has no profile to continue it with. Start one with `rig run`.")
    profiles = {}
    for role, stored in run.manifest.profiles.items():
        profile = reloaded(stored, run, weights)
        if weights and not is_compared and stored.source == run.profile.source:
            profile = profile.model_copy(update={"weights": str(user_path(weights))})
        profiles[role] = profile.resumed()
    varies = any(task.varies for task in run.manifest.catalogue)
    return RunSpec(profiles, options, checked and not (last and last.preflight is None), varies=varies)


def reloaded(stored: Profile, run: Run, folder: str | None) -> Profile:
    """Its file is read again, so that a server may move and a changed setting is noticed."""
    stored = relocated(stored, run)
    source = stored.source or ""  # a GGUF file's settings are only in the manifest
    found = (
        varied(load_profile(source, stored), stored.varied)
        if not is_gguf(source) and profile_exists(source)
        else stored
    )
    where = stored.weights
    if where and not Path(where).exists():
        where = found_in(user_path(folder), where) if folder and user_path(folder).is_dir() else None
    return found.model_copy(update={"weights": where}) if where else found


def with_typed(defaults: RunOptions, typed: Json) -> RunOptions:
    given = {key: value for key, value in typed.items() if value is not None}
    kept = defaults.model_dump(exclude_none=True)
    # A choice of benchmark or of tasks replaces the default's whole choice, rather than narrowing it.
    for rivals in (("domain", "suite"), ("tasks", "limit")):
        if given.keys() & rivals:
            kept = {key: value for key, value in kept.items() if key not in rivals}
    # A path is made absolute, so that the run can be resumed from another directory. A name wins over a path.
    for key, names in (("tau2", named("pins", "tau2-*.toml")), ("suite", named("tasks", "*")), ("tools", {})):
        if key in given and given[key] not in names and user_path(given[key]).exists():
            given[key] = str(user_path(given[key]))
    return validate(RunOptions, kept | given, "Option")
