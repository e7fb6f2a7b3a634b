"""The prices that count when runs are read. A price is no part of a run, so the profile's file has the last word."""

import logging

from rig.analysis.costs import Prices
from rig.profiles.loading import is_users, load_profile
from rig.schema.errors import RigError
from rig.schema.profile import Price, Profile
from rig.schema.run import Run
from rig.store.moving import relocated

log = logging.getLogger(__name__)


def reprice(runs: list[Run], given: Prices) -> None:
    """Gives each run's agent the price in its file today, else the one that it ran with, else the given one."""
    problems: dict[str, None] = {}
    for run in runs:
        profile = run.profile
        try:
            profile = profile.model_copy(update={"price": _today(relocated(profile, run))})
        except RigError as error:
            problems[f"The prices of '{profile.name}' are those that it ran with. {error}"] = None
        agent = profile.model_copy(update={"price": given.of(run, profile.price)})
        run.manifest = run.manifest.model_copy(update={"profiles": run.manifest.profiles | {"agent": agent}})
    for problem in problems:
        log.warning("%s", problem)


def _today(stored: Profile) -> Price:
    """A file that now names another model has that model's price."""
    source = stored.like or stored.source
    if not source or not is_users(source):
        return stored.price
    found = load_profile(source, stored)
    is_same = stored.like or (found.engine, found.model) == (stored.engine, stored.model)
    return found.price if is_same else stored.price
