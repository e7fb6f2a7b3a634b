"""The prices that count when runs are read. A price is no part of a run, so the profile's file has the last word."""

import logging
from urllib.parse import urlsplit

from rig.analysis.costs import Prices
from rig.profiles.loading import is_users, load_profile
from rig.profiles.varying import varied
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
    """A file that now names another model or provider has the price of that."""
    source = stored.like or stored.source
    if not source or not is_users(source):
        return stored.price
    found = varied(load_profile(source, stored), stored.varied)
    return found.price if stored.like or _billed_as(found) == _billed_as(stored) else stored.price


def _billed_as(profile: Profile) -> tuple[str | None, ...]:
    return profile.engine, profile.model, urlsplit(profile.url or "").hostname
