"""Checks, before the first episode, that a run on these servers would mean something."""

from rig.servers.preflight.calls import preflight
from rig.servers.preflight.refusal import Refused
from rig.servers.preflight.settings import check_disk, check_settings

__all__ = ["Refused", "check_disk", "check_settings", "preflight"]
