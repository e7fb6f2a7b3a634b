"""A study's folders: choosing or finding them, and holding them against other rigs."""

import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from itertools import count
from pathlib import Path

from rig.analysis.deciding import undecided
from rig.analysis.limits import has_work
from rig.runner.order import choose_tasks
from rig.runner.spec import RunSpec, resumed_spec
from rig.schema.errors import BadInput
from rig.schema.record import Json
from rig.schema.run import Comparison, Run
from rig.store.comparison import ComparisonFolder, find_runs
from rig.store.folder import RUNS, RunFolder
from rig.system.claims import claim, is_claimed
from rig.system.progress import logging_to


@dataclass(frozen=True)
class StudyFolder:
    """One run's folder, or a comparison's, which holds its rules and a run folder for each profile."""

    path: Path
    members: Sequence[tuple[RunSpec, RunFolder]]
    rules: Comparison | None = None
    has_work: bool = True

    @classmethod
    def new(cls, specs: Sequence[RunSpec], out: str | None, until_decided: bool, margin: float) -> "StudyFolder":
        path, agents = new_folder(specs, out), tuple(spec.agent for spec in specs)
        if len(specs) == 1:
            return cls(path, [(specs[0], RunFolder(path))])
        names = tuple(agent.name for agent in agents)
        rules = Comparison(profiles=names, until_decided=until_decided, margin=margin, agents=agents)
        return cls(path, list(zip(specs, ComparisonFolder(path).runs(rules), strict=True)), rules)

    @classmethod
    def resumed(cls, reference: str, typed: Json, weights: str | None, checked: bool) -> "StudyFolder":
        comparison, runs = ComparisonFolder.find(reference), [folder.read() for folder in find_runs([reference])]
        if comparison and weights and not any(run.profile.weights for run in runs):
            raise BadInput(
                "--weights applies to a single profile. In a comparison, set `weights` in each profile's file."
            )
        if comparison and weights and not Path(weights).expanduser().is_dir():
            raise BadInput("In a comparison, give --weights the folder that its weights have moved to.")
        resume = partial(resumed_spec, typed=typed, weights=weights, checked=checked, is_compared=bool(comparison))
        members = [(resume(run), RunFolder(Path(run.path))) for run in runs]
        (first, folder), rules = members[0], comparison.read() if comparison else None
        path = comparison.path if comparison else folder.path
        members += [
            (resume(runs[0], agent=agent), RunFolder(path / agent.name))
            for agent in (rules.agents if rules else ())
            if not RunFolder(path / agent.name).holds_run
        ]
        # They play the same episodes, even if a profile was dropped before some options were changed.
        study = cls(path, [(replace(spec, options=first.options), folder) for spec, folder in members], rules)
        wanted = {task.id for task in choose_tasks(runs[0].manifest.catalogue, first.options)}
        adds = any((first.options.trials or 1) > run.trials or wanted - run.tasks.keys() for run in runs)
        due = any(has_work(each, first.task_timeout) for run in study.undecided(runs) for each in run.episodes.values())
        return replace(study, has_work=adds or due or len(members) > len(runs))

    def undecided(self, runs: Sequence[Run]) -> Sequence[Run]:
        if not (self.rules and self.rules.until_decided):
            return runs
        awaits_others = not all(folder.holds_run for _, folder in self.members)
        return undecided(runs, self.rules.margin, len(self.members), self.members[0][0].task_timeout, awaits_others)

    def write_rules(self) -> None:
        if self.rules and not ComparisonFolder(self.path).holds_comparison:
            ComparisonFolder(self.path).write(self.rules)

    @asynccontextmanager
    async def holding(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            if self.rules:
                ComparisonFolder(self.path).remove_if_empty()


def new_folder(specs: Sequence[RunSpec], out: str | None, label: str = "") -> Path:
    """For one run, or for the runs of a comparison."""

    def is_free(folder: RunFolder) -> bool:
        return folder.is_vacant and not any(map(is_claimed, folder.claims()))

    if out is None:
        benchmark = Path(specs[0].options.domain or specs[0].options.suite or "").stem
        name = "-".join(
            filter(None, [str(date.today()), label, "-vs-".join(each.agent.name for each in specs), benchmark])
        )
        paths = (RUNS / (name[:200] if number == 1 else f"{name[:200]}-{number}") for number in count(1))
        return next(path for path in paths if is_free(RunFolder(path)))
    folder = RunFolder(Path(out).expanduser())
    if folder.is_vacant or any(map(is_claimed, folder.claims())):  # the claim will name the other rig
        return folder.path
    if folder.holds_run or ComparisonFolder(folder.path).holds_comparison:
        raise BadInput(f"{out} already holds a run. Continue it with `rig resume {out}`, or choose another --out.")
    raise BadInput(f"{out} exists and is not empty. Choose another --out.")


@asynccontextmanager
async def occupying(folder: RunFolder, wait: bool) -> AsyncIterator[None]:
    """Hold a folder. If no run comes of it, it is kept only for the log of a server that failed."""
    existed, held_run = folder.path.exists(), folder.holds_run
    folder.path.mkdir(parents=True, exist_ok=True)
    async with claim(folder.claim, f"The run {folder.path}", wait):
        if folder.holds_run and not held_run:
            raise BadInput(f"{folder.path} now holds another rig's run. Choose another --out.")
        try:
            with logging_to(folder.log("rig")):
                yield
        finally:
            if not existed and not folder.holds_run and not any(folder.path.glob("server*.log")):
                shutil.rmtree(folder.path, ignore_errors=True)
                with suppress(OSError):
                    RUNS.rmdir()
