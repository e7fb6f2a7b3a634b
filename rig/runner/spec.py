"""What one run is to be: its profiles and options, from the command line or from an earlier manifest."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from rig.profiles.loading import load_profile, profile_exists
from rig.schema.chat import Role
from rig.schema.errors import BadInput
from rig.schema.pins import Benchmark
from rig.schema.profile import Profile, RunOptions
from rig.schema.record import Json
from rig.schema.run import Run
from rig.schema.units import parse_duration
from rig.servers.defaults import gguf_profile, is_gguf
from rig.servers.model import STALL_SECONDS
from rig.store.moving import found_in, relocated
from rig.suites.base import Suite
from rig.suites.opening import open_suite
from rig.system.files import validate
from rig.system.places import named, user_path

DECIDING_TRIALS = 4
MIN_SUITE_SECONDS = 10  # that a tool may take, however short the stall timeout


@dataclass(frozen=True)
class RunSpec:
    profiles: dict[Role, Profile]
    options: RunOptions
    checked: bool = True  # by preflight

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


def load_agents(references: Sequence[str], weights: str | None, like: str | None) -> list[Profile]:
    if weights and len(references) > 1:
        raise BadInput(
            "--weights applies to a single profile. To compare files, give each as a --profile, with --like P."
        )
    if like and not any(map(is_gguf, references)):
        raise BadInput("--like gives a profile's settings to a GGUF file. Name one with --profile FILE.gguf.")
    agents = [load_with_weights(reference, weights, like) for reference in references]
    if len({agent.name for agent in agents}) < len(agents):
        raise BadInput("Two of the profiles have the same name. Give each --profile once, and each file its own name.")
    return agents


def new_spec(agent: Profile, typed: Json, checked: bool = True, defaults: RunOptions | None = None) -> RunSpec:
    """What is typed wins over the profile's defaults."""
    options = with_typed(defaults or agent.run, typed)
    if options.domain and options.suite:
        raise BadInput("Give either --domain or --suite, not both.")
    if options.suite and (typed.get("user") or typed.get("judge")):
        raise BadInput("Trace-graded suites have no simulator or judge. Leave out --user and --judge.")

    def other(reference: str) -> Profile:
        profile = load_with_weights(reference)
        return agent if profile.source == agent.source else profile  # which keeps --weights

    profiles: dict[Role, Profile] = {"agent": agent}
    if not options.suite:
        profiles["user"] = other(options.user) if options.user else agent
        if options.judge and options.judge != "none":
            profiles["judge"] = other(options.judge)
    return RunSpec(profiles, options, checked)


def new_specs(agents: Sequence[Profile], typed: Json, checked: bool, until_decided: bool) -> list[RunSpec]:
    """Profiles that are compared all take the first one's defaults, so that they play the same episodes."""
    if until_decided and len(agents) < 2:
        raise BadInput("--until-decided compares profiles. Give --profile twice.")
    defaults = agents[0].run.model_copy(update={"trials": DECIDING_TRIALS} if until_decided else {})
    return [new_spec(agent, typed, checked, defaults) for agent in agents]


def stored_options(run: Run, benchmark: Benchmark) -> RunOptions:
    """The run's options, naming the benchmark that played or graded it, where that is today."""
    source: Json = {"suite": benchmark.source}
    if benchmark.suite == "tau2":
        source = {"tau2": benchmark.source, "retrieval": benchmark.retrieval}
    is_own = benchmark.identity() == run.manifest.pins.benchmark.identity()
    # An import has no pin of its own, and is graded under the default one.
    return relocated(run.manifest.options.model_copy(update={} if run.manifest.is_imported and is_own else source), run)


def resumed_spec(
    run: Run, typed: Json, weights: str | None, checked: bool, agent: Profile | None = None, is_compared: bool = False
) -> RunSpec:
    """Profiles are read again, so that a server may move and a changed setting is noticed.

    `weights` are the agent's. In a comparison they are a folder, in which each file that has gone is looked for.
    `agent` takes the place of the run's own, for a profile of the same comparison that never started.
    """
    last = run.starts[-1] if run.starts else None
    carried = last.model_dump(include={"task_timeout", "stall_timeout"}) if last else {}
    options = with_typed(stored_options(run, run.manifest.pins.benchmark).model_copy(update=carried), typed)

    if run.manifest.is_imported:
        raise BadInput(f"{run.path} was imported, so rig has no profile to continue it with. Start one with `rig run`.")

    def again(stored: Profile) -> Profile:
        is_agent, stored = stored.source == run.profile.source, relocated(stored, run)
        source = stored.source or ""  # a GGUF file's settings are only in the manifest
        found = load_profile(source, stored) if not is_gguf(source) and profile_exists(source) else stored
        where = stored.weights if stored.weights and Path(stored.weights).exists() else None
        if weights and is_agent and not is_compared:
            where = str(user_path(weights))
        elif weights and stored.weights and not where:
            where = found_in(user_path(weights), stored.weights)
        return found.model_copy(update={"weights": where}) if where else found

    swapped: list[Role] = [] if agent is None else ["agent"] if options.user else ["agent", "user"]
    profiles = {
        role: again(agent) if agent and role in swapped else again(each).resumed()
        for role, each in run.manifest.profiles.items()
    }
    return RunSpec(profiles, options, checked and not (last and last.preflight is None))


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
