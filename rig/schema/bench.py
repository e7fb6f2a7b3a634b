"""What `rig bench` stores."""

from collections.abc import Sequence
from typing import Literal

from rig.schema.chat import CallMetrics
from rig.schema.profile import Profile
from rig.schema.record import Json, Record

# A search screens its candidates first. Only "measure" gives intervals, and "greedy" only compares replies.
Stage = Literal["screen", "measure", "greedy"]


class Change(Record):
    """A setting that may make a profile faster. Changes of one kind exclude each other."""

    kind: str
    label: str
    keys: Json = {}
    args: tuple[str, ...] = ()
    concurrency: int | None = None


def changed(base: Profile, changes: Sequence[Change]) -> Profile:
    profile = base
    for change in changes:
        run = profile.run.model_copy(update={"concurrency": change.concurrency or profile.run.concurrency})
        own = {"name": f"{profile.name}+{change.label}", "args": (*profile.args, *change.args), "run": run}
        profile = profile.model_copy(update=change.keys | own)
    return profile


class Plan(Record):
    turns_per_episode: float
    offered: tuple[Change, ...] | None = None  # None unless it is a search


class TurnTiming(Record):
    turn: str
    began: float
    meter: CallMetrics
    is_valid: bool = True  # False if it overflowed, or was sent again and so found its own prompt cached
    new_tokens: int | None = None  # those of the prompt that a real run would have had to process
    whole_tokens: int | None = None  # the reply's length; if bench cut it short, the most that is known of it
    is_cut: bool = False
    greedy: tuple[str, str] | None = None  # fingerprints of the request and the reply, at temperature 0


class Timing(Record):
    """One load of one profile, and the turns that it played."""

    profile: str
    stage: Stage
    round: int
    concurrency: int
    seconds: float  # with the load and the warm-up
    turns: tuple[TurnTiming, ...]


class Failure(Record):
    profile: str
    error: str


class Choice(Record):
    """The end of the screening. With no changes, nothing seemed faster than the original."""

    profile: str
    changes: tuple[Change, ...]


class Written(Record):
    path: str
