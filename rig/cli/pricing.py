"""Runs with their prices, for the commands that show money."""

from collections.abc import Sequence

from rig.analysis.costs import Prices
from rig.cli.reading import Runs
from rig.workflows.pricing import reprice


class PricedRuns(Runs):
    def __init__(self, references: Sequence[str], given: Prices) -> None:
        super().__init__(references)
        reprice([*self.runs, *(self._study.earlier.values() if self._study else ())], given)
