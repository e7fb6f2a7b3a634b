"""Whether one profile's token counts say anything of another's."""

import re
from pathlib import PurePath

from rig.schema.chat import Role
from rig.schema.episode import Episode
from rig.schema.run import Manifest, Run

# The parts of a name that tell how a model is stored, not which it is.
_STORAGE = re.compile(
    r"(?<![a-z0-9])(i?q\d(_[a-z0-9]{1,3})*|b?f16|f32|(mx|nv)?fp\d+|int\d|\dbit|w\da\d+|ud|mtp|gguf|awq|gptq|mlx|latest"
    r"|\d{5}-of-\d{5})(?![a-z0-9])"
)
_LENGTH_SETTINGS = {"thinking", "reasoning_effort", "max_tokens"}


def model_family(name: str) -> str:
    """The same for every quant and format of one model."""
    return "-".join(re.findall(r"[a-z0-9]+", _STORAGE.sub("", PurePath(name).name.lower())))


def talks_alike(one: Manifest, other: Manifest) -> bool:
    """The same benchmark, and in each role a model of the same family that is asked to think as much."""
    return (
        one.pins.benchmark.identity() == other.pins.benchmark.identity()
        and one.pins.max_steps == other.pins.max_steps
        and one.profiles.keys() == other.profiles.keys()
        and all(_traits(one, role) == _traits(other, role) for role in one.profiles)
    )


def _traits(manifest: Manifest, role: Role) -> tuple[object, ...]:
    profile, lock = manifest.profiles[role], manifest.pins.locks().get(role)
    name = profile.model or profile.weights or (lock and lock.effective.model) or profile.name
    return model_family(name), profile.sampling(role).model_dump(include=_LENGTH_SETTINGS)


def seen_thinking(run: Run) -> dict[Role, bool]:
    """Whether each role thinks, where that was seen. A server's own settings may decide it."""
    checks = [start.preflight for start in run.starts if start.preflight]
    seen = dict(checks[-1].thinking) if checks else {}
    for episode in run.episodes.values():
        for role in episode.role_totals:
            if episode.totals(role).answers:
                seen[role] = seen.get(role, False) or _thought(episode, role)
    return seen


def _thought(episode: Episode, role: Role) -> bool:
    totals = episode.totals(role)
    return bool(totals.reasoning.known or totals.reasoning.missing)  # a count is missing only where there was thinking


def thinks_alike(one: dict[Role, bool], other: dict[Role, bool]) -> bool:
    return all(one[role] == other[role] for role in one.keys() & other.keys())
