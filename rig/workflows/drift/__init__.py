"""`rig drift`: how far each profile's token probabilities move from a baseline's, on agent turns."""

from rig.report.drift import page
from rig.workflows.drift.result import document

__all__ = ["document", "page"]
