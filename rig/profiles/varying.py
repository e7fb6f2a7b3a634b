"""`--vary KEY=A,B`: one profile for each value, and for several keys one for each combination."""

import re
from collections.abc import Sequence
from itertools import product
from math import prod
from pathlib import Path

from rig.profiles.loading import overlaid
from rig.schema.errors import BadInput
from rig.schema.profile import Profile
from rig.schema.record import nested

MOST_VARIANTS = 256
_NOT_SETTINGS = (
    "name",
    "source",
    "like",
    "varied",
    "description",
    "note",
    "run",
    "price",
    "extends",
    "args",
    "devices",
)
_NAME_FILES = ("model", "weights", "file", "template", "binary")
_SPEAK_FOR_THEMSELVES = ("quant", "model", "weights", "file")


def variants(base: Profile, typed: Sequence[str]) -> list[Profile]:
    choices: dict[str, list[str]] = {}
    for text in typed:
        key, _, listed = (part.strip() for part in text.partition("="))
        values = [value.strip() for value in listed.split(",")]
        if not all(values) or key.partition(".")[0] in _NOT_SETTINGS:
            raise BadInput(f"--vary: write '{key}' as one setting with its values, like quant=Q8_0,Q4_K_M.")
        choices[key] = list(dict.fromkeys([*choices.get(key, ()), *values]))
    if prod(map(len, choices.values())) > MOST_VARIANTS:
        raise BadInput(f"--vary gives more than {MOST_VARIANTS} combinations. Name fewer values.")
    return [varied(base, dict(zip(choices, each, strict=True))) for each in product(*choices.values())]


def varied(base: Profile, values: dict[str, str]) -> Profile:
    """`values` are by dotted key, as they were typed."""
    if not values:
        return base
    labels = [_label(key, value) for key, value in values.items()]
    named = {"name": "-".join([base.name, *labels]), "varied": values}
    return overlaid(base, nested(values), "--vary").model_copy(update=named)


def _label(key: str, value: str) -> str:
    """Its part of the profile's name, which is also a folder's."""
    shown = Path(value).name.removesuffix(".gguf") if key in _NAME_FILES else value
    return re.sub(r"[^\w.+-]+", "-", shown if key in _SPEAK_FOR_THEMSELVES else f"{key}-{shown}")
