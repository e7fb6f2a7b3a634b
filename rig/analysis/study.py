"""A study's runs by profile and benchmark: what is left to play, and what it has found."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from rig.analysis.baseline import AgainstBaseline
from rig.analysis.deciding import undecided
from rig.analysis.limits import has_work
from rig.schema.run import Comparison, Member, Run


@dataclass(frozen=True)
class StoredStudy:
    rules: Comparison
    runs: Mapping[Member, Run]  # a member whose server never came up has none
    earlier: Mapping[str, Run] = field(default_factory=dict)  # the baseline's by benchmark, if it was played before

    def needed(self, task_timeout: float | None) -> set[Member]:
        """The members that more episodes could still tell something about."""
        rules = self.rules
        if test := self.test:
            needed = test.still_needed() if rules.until_decided else test.not_spared()
            played = (each for each in needed if each[0] or not self.earlier)
            return {Member(name or str(rules.baseline), benchmark) for name, benchmark in played}
        if not rules.until_decided:
            return set(rules.members)
        paths = set()
        for benchmark in rules.benchmarks:
            runs = [run for member, run in self.runs.items() if member.benchmark == benchmark]
            paths |= {run.path for run in undecided(runs, rules.margin, len(rules.profiles), task_timeout)}
        return {member for member in rules.members if member not in self.runs or self.runs[member].path in paths}

    def is_complete(self, task_timeout: float | None) -> bool:
        return all(
            member in self.runs and is_complete(self.runs[member], task_timeout) for member in self.needed(task_timeout)
        )

    @cached_property
    def test(self) -> AgainstBaseline | None:
        if not (rules := self.rules).baseline:
            return None
        groups = {options.benchmark: options.group for options in rules.options}
        return AgainstBaseline(self._baseline, self._others, groups, rules.margin, rules.shared_by)

    def rows(self) -> Iterator[tuple[str, Mapping[str, Run]]]:
        """Each profile with its runs by benchmark, the baseline first."""
        if self.rules.baseline:
            yield self.rules.baseline, self._baseline
        yield from self._others.items()

    def _of(self, profile: str | None) -> dict[str, Run]:
        return {member.benchmark: run for member, run in self.runs.items() if member.profile == profile}

    @property
    def _baseline(self) -> Mapping[str, Run]:
        return self.earlier or self._of(self.rules.baseline)

    @property
    def _others(self) -> dict[str, dict[str, Run]]:
        return {name: self._of(name) for name in self.rules.tested}


def is_complete(run: Run, task_timeout: float | None) -> bool:
    return bool(run.episodes) and not any(has_work(episode, task_timeout) for episode in run.episodes.values())
