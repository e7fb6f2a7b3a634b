"""The commands that play the same runs again, as few as will do.

They are made from what the runs hold, not from what was typed: that names local files, and a resume can add to it.
"""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rig.analysis.sequential import MARGIN
from rig.analysis.study import StoredStudy
from rig.runner.order import choose_tasks
from rig.runner.spec import stored_options
from rig.schema.chat import Role
from rig.schema.episode import Task
from rig.schema.profile import RunOptions
from rig.schema.run import Run
from rig.schema.units import plain
from rig.workflows.record.files import Files
from rig.workflows.record.findings import unique
from rig.workflows.record.profiles import Profiles

Options = dict[str, str]  # by flag; one without a value has ""
_NAMES = ("--suite", "--domain")


@dataclass(frozen=True)
class _Benchmark:
    """The runs that one command plays on it."""

    runs: Sequence[Run]
    baseline: Run | None = None  # an earlier one, among whose tasks they chose

    @property
    def tasks(self) -> set[str]:
        return {task for run in self.runs for task in run.tasks}

    def is_chosen_by(self, tasks: tuple[str, ...] | None, limit: int | None) -> bool:
        run = self.runs[0]
        catalogue: Sequence[Task] = list(self.baseline.tasks.values()) if self.baseline else run.manifest.catalogue
        if not {task.id for task in catalogue}.issuperset(tasks or ()):
            return False
        options = RunOptions(seed=run.manifest.options.seed, tasks=tasks, limit=limit)
        left_out = set.intersection(*(set(each.left_out) for each in self.runs))
        return {task.id for task in choose_tasks(catalogue, options, left_out)} == self.tasks


class Commands:
    def __init__(self, profiles: Profiles, files: Files) -> None:
        self._profiles, self._files, self._folders = profiles, files, list[str]()

    def of_runs(self, runs: Sequence[Run]) -> Iterator[str]:
        """Runs that were named together. Those that differ only in their profile or benchmark share a command."""
        by_plan: dict[str, list[list[Run]]] = {}
        for run in runs:
            plan = repr([self._options(run, RunOptions()), sorted([*run.tasks, *run.left_out]), run.trials])
            groups = by_plan.setdefault(plan, [])
            if not (group := next((each for each in groups if self._agent(run) not in map(self._agent, each)), [])):
                groups.append(group)
            group.append(run)
        by_agents: dict[tuple[str, ...], list[_Benchmark]] = {}
        for group in (group for groups in by_plan.values() for group in groups):
            by_agents.setdefault(tuple(map(self._agent, group)), []).append(_Benchmark(group))
        for agents, benchmarks in by_agents.items():
            yield from self._play(agents, benchmarks, {}, is_study=False)

    def of_study(self, study: StoredStudy) -> Iterator[str]:
        rules, runs = study.rules, list(study.runs.values())
        agents = {member.profile: self._agent(run) for member, run in study.runs.items()}
        agents |= {
            each.name: self._profiles.reference(runs[0], each, None) for each in rules.agents if each.name not in agents
        }
        own = {"--until-decided": ""} if rules.until_decided else {}
        own |= {"--margin": f"{rules.margin * 100:g}"} if rules.margin != MARGIN else {}
        benchmarks = []
        for name in rules.benchmarks:
            if played := [run for member, run in study.runs.items() if member.benchmark == name]:
                benchmarks.append(_Benchmark(played, study.earlier.get(name)))
        names = [agents[name] for name in rules.profiles if name in agents]
        if not study.earlier:
            own |= {"--baseline": names.pop(0)} if rules.baseline else {}
            yield from self._play(names, benchmarks, own, is_study=True)
            return
        if any(run.manifest.is_imported for run in study.earlier.values()):
            yield from self.of_runs(runs)
            return
        # Where the baseline's runs take several commands, each is the baseline of its own benchmark.
        earlier = [_Benchmark([each.baseline]) for each in benchmarks if each.baseline]
        is_whole = self._together(earlier, is_study=False) is not None
        for theirs, ours in (
            [(earlier, benchmarks)] if is_whole else [([a], [b]) for a, b in zip(earlier, benchmarks, strict=True)]
        ):
            yield from self._play([self._agent(theirs[0].runs[0])], theirs, {}, is_study=False)
            yield from self._play(names, ours, own | {"--baseline": self._folders[-1]}, is_study=True)

    def _play(
        self, agents: Sequence[str], benchmarks: Sequence[_Benchmark], rules: Options, is_study: bool
    ) -> Iterator[str]:
        if (options := self._together(benchmarks, is_study)) is None:
            for each in benchmarks:
                yield from self._play(agents, [each], rules, is_study)
            return
        self._folders.append(folder := unique("runs/repeat", self._folders, "{}-{}"))
        words = [word for agent in agents for word in ("--profile", agent)]
        for each in benchmarks:
            named = self._options(each.runs[0], RunOptions())
            words += _words({flag: named[flag] for flag in _NAMES if flag in named})
        yield _command("rig", "run", *words, *_words(rules | options), "--out", folder)
        runs = [run for each in benchmarks for run in each.runs]
        if "--trials" not in options and (more := _trials_added(runs)):
            yield _command("rig", "resume", folder, "--trials", str(more))
        yield from self._rescoring(runs, folder, len(agents) > 1 or "--baseline" in rules, len(benchmarks) > 1)

    def _together(self, benchmarks: Sequence[_Benchmark], is_study: bool) -> Options | None:
        """The options of one command for all these benchmarks, if one can say them."""
        first = benchmarks[0].runs[0]
        defaults = self._profiles.defaults(first, first.profile, first.manifest.pins.agent)
        own = [
            self._options(each.runs[0], each.baseline.manifest.options if each.baseline else defaults)
            for each in benchmarks
        ]
        for kind in _NAMES:  # an option of the other kind of benchmark is ignored
            alike = [{flag: each[flag] for flag in each.keys() - {kind}} for each in own if kind in each]
            if any(each != alike[0] for each in alike):
                return None
        common = [{flag: each.get(flag) for flag in ("--seed", "--max-steps", "--concurrency")} for each in own]
        runs = [run for each in benchmarks for run in each.runs]
        trials, selection = _trials(benchmarks, is_study), _selection(benchmarks, defaults)
        names = {each.runs[0].manifest.options.benchmark for each in benchmarks}
        if trials is None or selection is None or len(names) < len(own) or any(each != common[0] for each in common):
            return None
        options = {flag: value for each in own for flag, value in each.items() if flag not in _NAMES}
        starts = sorted((start for run in runs for start in run.starts), key=lambda start: start.at)
        if starts and starts[-1].task_timeout:
            options["--task-timeout"] = starts[-1].task_timeout
        return (
            options | selection | trials | ({} if any(start.preflight for start in starts) else {"--no-preflight": ""})
        )

    def _options(self, run: Run, defaults: RunOptions) -> Options:
        """Those that decide its series, with the seed."""
        options, pins = run.manifest.options, run.manifest.pins
        named = self._graded_by(run, played=True)
        found = {"--domain": pins.benchmark.domain} if pins.benchmark.suite == "tau2" else {}
        found |= {flag: value for flag, value in named.items() if (flag, value) != ("--tau2", defaults.tau2)}
        values = {
            "split": options.split if options.domain and options.split != defaults.split else None,
            "pad-tools": pins.benchmark.pad_tools,
            "seed": options.seed,
        }
        found |= {f"--{name}": str(value) for name, value in values.items() if value is not None}
        for name in ("max_steps", "concurrency"):
            if getattr(pins, name) != getattr(defaults, name):
                found[f"--{name.replace('_', '-')}"] = str(getattr(pins, name))
        if pins.user and (options.user or pins.user != pins.agent):
            found["--user"] = self._reference(run, "user")
        return found | ({"--judge": self._reference(run, "judge")} if pins.judge else {})

    def _graded_by(self, run: Run, played: bool) -> Options:
        benchmark = run.manifest.pins.benchmark if played else run.pins.graded_by
        words = list(self._files.benchmark(benchmark, stored_options(run, benchmark)))
        return dict(zip(words[::2], words[1::2], strict=True))

    def _rescoring(self, runs: Sequence[Run], folder: str, by_profile: bool, by_benchmark: bool) -> Iterator[str]:
        folders: dict[str, list[str]] = {}
        for run in (run for run in runs if run.has_other_grader):
            is_same = run.pins.graded_by.identity() == run.manifest.pins.benchmark.identity()
            options = {} if is_same else self._graded_by(run, played=False)
            if run.pins.judge != run.manifest.pins.judge:
                judge = run.judge
                options["--judge"] = self._profiles.reference(run, judge.profile, judge.lock) if judge else "none"
            parts = [run.manifest.options.benchmark] * by_benchmark
            parts += [self._agent(run).removesuffix(".toml")] * (by_profile or by_benchmark)
            folders.setdefault(_command(*_words(options)), []).append("/".join([folder, *parts]))
        domains = sum(run.pins.benchmark.suite == "tau2" for run in runs)
        for words, own in folders.items():
            if len(own) == (domains if words.startswith("--judge") else len(runs)):  # a judge leaves suites alone
                own = [folder]
            several = f'for run in {_command(*own)}; do rig rescore "$run" {words}; done'
            yield several if len(own) > 1 else f"rig rescore {_command(*own)} {words}"

    def _agent(self, run: Run) -> str:
        return self._reference(run, "agent")

    def _reference(self, run: Run, role: Role) -> str:
        return self._profiles.reference(run, run.manifest.profiles[role], run.manifest.pins.locks()[role])


def _selection(benchmarks: Sequence[_Benchmark], defaults: RunOptions) -> Options | None:
    """The shortest choice of tasks that gives each benchmark's."""
    inherited = None if benchmarks[0].baseline else defaults.limit
    if all(each.is_chosen_by(None, inherited) for each in benchmarks):
        return {}
    limit = max(len(each.tasks) for each in benchmarks)
    if all(each.is_chosen_by(None, limit) for each in benchmarks):
        return {"--limit": str(limit)}
    tasks = sorted(benchmarks[0].tasks, key=lambda task: (len(task), task))
    is_shared = all(each.tasks == set(tasks) for each in benchmarks)
    return {"--tasks": ",".join(tasks)} if is_shared else None


def _trials(benchmarks: Sequence[_Benchmark], is_study: bool) -> Options | None:
    """A study's benchmarks may each have their own default, and a greedy one plays fewer than it is asked for."""
    played = {max(run.trials for run in each.runs) for each in benchmarks}
    typed = {run.manifest.options.trials for each in benchmarks for run in each.runs}
    if len(played) == 1 or (is_study and len(typed) == 1 and None not in typed):
        return {"--trials": str(max(1, *played))}
    return {} if is_study else None


def _trials_added(runs: Sequence[Run]) -> int:
    resumes = (" ".join(start.command) for run in runs for start in run.starts if start.command[1:2] == ("resume",))
    return max((int(count) for each in resumes for count in re.findall(r" --trials[ =](\d+)", each)), default=0)


def _words(options: Mapping[str, str]) -> list[str]:
    return [word for flag, value in options.items() for word in (flag, value) if word]


def _command(*words: str) -> str:
    return shlex.join(plain(word) for word in words)
