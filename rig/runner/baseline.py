"""What `--baseline` names: one of the study's profiles, another profile, or runs that were played before."""

from collections.abc import Sequence

from rig.profiles.loading import profile_exists
from rig.runner.spec import load_with_weights
from rig.schema.errors import BadInput, choices
from rig.schema.profile import Profile
from rig.schema.run import Run
from rig.store.comparison import ComparisonFolder, find_runs
from rig.store.folder import locate


def resolve_baseline(
    reference: str | None, agents: Sequence[Profile], like: str | None, weights: str | None
) -> tuple[str | None, list[Profile], dict[str, Run]]:
    """Its name, the profiles to play with the baseline first, and its earlier runs by benchmark."""
    if reference is None:
        return None, list(agents), {}
    named = {agent.name: agent for agent in agents}
    if reference in named:
        baseline = named[reference]
    elif profile_exists(reference) or reference.lower().endswith((".gguf", ".toml")):
        baseline = load_with_weights(reference, like=like)
        if any(agent.source == baseline.source for agent in agents):  # so --weights is its own
            baseline = load_with_weights(reference, weights, like)
    elif locate(reference):
        earlier = _earlier_runs(reference)
        return next(iter(earlier.values())).profile.name, list(agents), earlier
    else:
        raise BadInput(f"--baseline: there is no profile or run named '{reference}'. {choices(reference, named)}")
    others = [each for each in agents if (each.name, each.source) != (baseline.name, baseline.source)]
    return baseline.name, [baseline, *others], {}


def _earlier_runs(reference: str) -> dict[str, Run]:
    """Of a study, those of its own baseline or of its only profile."""
    runs = [folder.read() for folder in find_runs([reference])]
    if folder := ComparisonFolder.find(reference):
        rules = folder.read()
        if earlier := folder.baseline_runs(rules):
            return earlier
        if not rules.baseline and len(rules.profiles) > 1:
            raise BadInput(f"--baseline: {reference} has several profiles. Name one of its runs, like {runs[0].path}.")
        if not (runs := [run for run in runs if run.profile.name == (rules.baseline or rules.profiles[0])]):
            raise BadInput(f"--baseline: the baseline of {reference} never started. Continue it with `rig resume`.")
    return {run.manifest.options.benchmark: run for run in runs}
