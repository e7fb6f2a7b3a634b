"""What a study is to be: a run of every profile on every benchmark, from the command line or from its folder."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from rig.analysis.budget import Part
from rig.analysis.compare import refuse_unlike
from rig.analysis.pairing import distinct_pairs
from rig.analysis.pooling import Side
from rig.analysis.study import StoredStudy
from rig.runner.order import choose_tasks
from rig.runner.spec import RunSpec, new_spec, reloaded, resumed_spec, with_typed
from rig.schema.episode import Task
from rig.schema.errors import BadInput
from rig.schema.pins import Pins
from rig.schema.profile import Profile, RunOptions
from rig.schema.record import Json
from rig.schema.run import Comparison, Member, Run
from rig.store.comparison import ComparisonFolder, find_runs
from rig.store.folder import RunFolder
from rig.store.moving import relocated

DECIDING_TRIALS = 4
_ONLY_FOR = {"domain": ("user", "judge", "tau2", "retrieval", "split"), "suite": ("tools", "pad_tools")}


@dataclass(frozen=True)
class StudySpec:
    """One run has an ordinary run folder. Several have a folder with their rules, and their run folders in it."""

    specs: Mapping[Member, RunSpec]
    rules: Comparison
    earlier: Mapping[str, Run] = field(default_factory=dict)  # the baseline's by benchmark, if it was played before
    path: Path = Path()
    has_work: bool = True

    @property
    def is_one_run(self) -> bool:
        return len(self.specs) == 1 and not self.rules.baseline

    @property
    def is_sequential(self) -> bool:
        """Whether a verdict is tested as the episodes come."""
        return self.rules.until_decided or bool(self.rules.baseline)

    @property
    def folders(self) -> dict[Member, RunFolder]:
        if self.is_one_run:
            return dict.fromkeys(self.specs, RunFolder(self.path))
        return ComparisonFolder(self.path).runs(self.rules)

    @property
    def begun(self) -> dict[Member, RunFolder]:
        return {member: folder for member, folder in self.folders.items() if folder.holds_run}

    @property
    def task_timeout(self) -> float | None:
        return next(iter(self.specs.values())).task_timeout

    def read(self) -> dict[Member, Run]:
        return {member: folder.read() for member, folder in self.begun.items()}

    def after(self, runs: Mapping[Member, Run]) -> "StudySpec":
        """Knowing whether these runs of it leave any work."""
        stored = self.stored(runs)
        adds = any(
            _adds_episodes(self.specs[each], runs[each], [runs[one] for one in runs if one.benchmark == each.benchmark])
            for each in stored.needed(self.task_timeout) & runs.keys()
        )
        return replace(self, has_work=adds or not stored.is_complete(self.task_timeout))

    def at(self, path: Path) -> "StudySpec":
        runs = tuple(os.path.relpath(self.earlier[each].path, path) for each in self.rules.benchmarks if self.earlier)
        return replace(self, path=path, rules=self.rules.model_copy(update={"baseline_runs": runs}))

    def stored(self, runs: Mapping[Member, Run]) -> StoredStudy:
        return StoredStudy(self.rules, runs, self.earlier)

    def outlook(self, episodes: Mapping[Member, Sequence[Task]]) -> Json | None:
        """What these episodes can decide against the baseline, if there is one. Each is given by its task."""
        if not (baseline := self.rules.baseline):
            return None
        from rig.analysis.outlook import outlook

        others, pairs = [name for name in self.rules.profiles if self.earlier or name != baseline], Counter[str]()
        for options in self.rules.options:
            name, earlier = options.benchmark, self.earlier.get(options.benchmark)
            theirs = (
                [earlier.tasks[each.task] for each in earlier.started()]
                if earlier
                else episodes[Member(baseline, name)]
            )
            is_greedy = any(spec.is_greedy for member, spec in self.specs.items() if member.benchmark == name)
            pairs[options.group] += min(
                distinct_pairs(theirs, episodes[Member(other, name)], is_greedy) for other in others
            )
        is_capped = any(spec.most_trials == 1 and spec.repeats for spec in self.specs.values())
        limits = {"greedy": is_capped, "earlier_baseline": bool(self.earlier)}
        return outlook(pairs, len(others), self.rules.margin) | limits

    def outlook_by_deadline(self, parts: Sequence[Part], forecast: Json) -> Json | None:
        """None unless the deadline cuts the plan short, and every run has a forecast."""
        fitting = [each["episodes_by_deadline"] for each in forecast["profiles"]]
        if len(parts) < len(self.specs) or not all(fitting) or forecast["nights"]["p50"] <= 1:
            return None
        episodes = {
            Member(part.profile, part.benchmark): [*part.done, *part.to_come[: int(fit["p50"])]]
            for part, fit in zip(parts, fitting, strict=True)
        }
        return self.outlook(episodes)

    def refuse_unlike_baseline(self, benchmark: str, name: str, pins: Pins, tasks: Sequence[Task]) -> None:
        """Before the run exists, as a study whose pairs do not compare could never be shown."""
        if earlier := self.earlier.get(benchmark):
            manifest = earlier.manifest.model_copy(update={"pins": pins})
            ours = Run("", manifest, tasks={task.id: task for task in tasks})
            refuse_unlike(Side(earlier.path, [earlier]), Side(name, [ours]))

    def write_rules(self) -> None:
        folder = ComparisonFolder(self.path)
        if not self.is_one_run and not (folder.holds_comparison and folder.read() == self.rules):
            folder.write(self.rules)


def new_study(
    agents: Sequence[Profile],
    benchmarks: Sequence[Json],
    typed: Json,
    checked: bool,
    rules: Comparison,
    earlier: Mapping[str, Run],
) -> StudySpec:
    """`benchmarks` each have a domain or a suite. All profiles take the first one's defaults, and so the same tasks."""
    if len({agent.name for agent in agents}) < len(agents):
        raise BadInput("Two of the profiles have the same name. Give each --profile once, and each file its own name.")
    if rules.until_decided and len(agents) + bool(earlier) < 2:
        raise BadInput("--until-decided compares profiles. Give --profile twice, or a --baseline.")
    if rules.baseline and len(agents) + bool(earlier) < 2:
        raise BadInput(
            "--baseline needs a profile to test against it. Name one with --profile, or make some with --vary."
        )
    benchmarks = benchmarks or [_benchmark_of(run) for run in earlier.values()]
    kinds, specs = {kind for each in benchmarks for kind in each}, dict[Member, RunSpec]()
    for benchmark in benchmarks or [{}]:
        # An option that only the other kind of benchmark takes is meant for that.
        foreign = [key for kind, keys in _ONLY_FOR.items() if kind in kinds - benchmark.keys() for key in keys]
        own = {key: value for key, value in typed.items() if key not in foreign} | benchmark
        tried = [new_spec(agent, own, checked, agents[0].run, agents) for agent in agents]
        name, defaults = tried[0].options.benchmark, agents[0].run
        if rules.until_decided:  # a simulator can make a conversation go another way, even at temperature 0
            is_fixed = tried[0].options.suite and all(spec.repeats for spec in tried)
            defaults = defaults.model_copy(update={"trials": 1 if is_fixed else DECIDING_TRIALS})
        if (agents[0].name, name) in specs:
            raise BadInput(f"Two of the benchmarks are named '{name}'. Give each once, and each file its own name.")
        like = _as_played(earlier, name) if earlier else defaults
        own |= {"tasks": _shared_tasks(earlier[name], like, own), "limit": None} if earlier else {}
        specs |= {Member(agent.name, name): new_spec(agent, own, checked, like, agents) for agent in agents}
    options = {member.benchmark: spec.options for member, spec in specs.items()}
    described = {
        "profiles": tuple(each.name for each in agents),
        "agents": tuple(agents),
        "options": (*options.values(),),
    }
    rules = rules.model_copy(update=described)
    earlier = {name: earlier[name] for name in options if earlier}
    return _without_repeats(StudySpec({member: specs[member] for member in rules.members}, rules, earlier))


def _benchmark_of(run: Run) -> Json:
    return relocated(run.manifest.options, run).model_dump(include={"domain", "suite"}, exclude_none=True)


def _as_played(earlier: Mapping[str, Run], benchmark: str) -> RunOptions:
    """The options that pair a new run with an earlier one: its tasks, seeds and simulator."""
    if benchmark not in earlier:
        raise BadInput(f"The baseline has not played {benchmark}, only {', '.join(earlier)}. Leave that benchmark out.")
    run = earlier[benchmark]
    if not (tasks := tuple(dict.fromkeys(episode.task for episode in run.started()))):
        raise BadInput(f"{run.path} has played no episode. Continue it with `rig resume`, or name another baseline.")
    played = {"tasks": tasks, "limit": None, "trials": _trials_begun(run), "task_timeout": None, "stall_timeout": None}
    return relocated(run.manifest.options, run).model_copy(update=played)


def _shared_tasks(run: Run, played: RunOptions, typed: Json) -> tuple[str, ...]:
    """--tasks and --limit choose among the baseline's tasks, as no other has a pair."""
    options, theirs = with_typed(played, typed), played.tasks or ()
    if unplayed := [task for task in options.tasks or () if task not in theirs]:
        raise BadInput(
            f"The baseline has not played task '{unplayed[0]}'. Add it with `rig resume {run.path} --tasks`."
        )
    among = options.model_copy(update={"tasks": options.tasks or theirs})
    return tuple(task.id for task in choose_tasks(run.manifest.catalogue, among))


def _trials_begun(run: Run) -> int:
    return 1 + max(episode.trial for episode in run.started())


def _without_repeats(study: StudySpec) -> StudySpec:
    """At temperature 0 a later trial repeats the first, so against a baseline it adds no pair on either side."""
    if not (baseline := study.rules.baseline):
        return study
    specs = dict(study.specs)
    for benchmark in study.rules.benchmarks:
        own = {member: spec for member, spec in study.specs.items() if member.benchmark == benchmark}
        earlier = study.earlier.get(benchmark)
        others = [spec for member, spec in own.items() if earlier or member.profile != baseline]
        all_repeat = (earlier or own[Member(baseline, benchmark)]).repeats or all(spec.repeats for spec in others)
        for member, spec in own.items():
            most = 1 if all_repeat or spec.repeats else earlier and _trials_begun(earlier)
            specs[member] = replace(spec, most_trials=most or None)
    return replace(study, specs=specs)


def resumed_study(reference: str, typed: Json, weights: str | None, checked: bool) -> StudySpec:
    if not (folder := ComparisonFolder.find(reference)):
        run = RunFolder.find(reference).read()
        spec = resumed_spec(run, typed, weights, checked, is_compared=False)
        rules = Comparison(profiles=(spec.agent.name,), until_decided=False, margin=0, options=(spec.options,))
        member = rules.members[0]
        return StudySpec({member: spec}, rules, path=Path(run.path)).after({member: run})

    if weights and not Path(weights).expanduser().is_dir():
        raise BadInput("In a comparison, give --weights the folder that its weights have moved to.")
    rules, first = folder.read(), find_runs([reference])[0].read(calls=False)
    runs = {member: each.read() for member, each in folder.runs(rules).items() if each.holds_run}
    specs = {member: resumed_spec(run, typed, weights, checked, is_compared=True) for member, run in runs.items()}
    # A benchmark's runs play the same episodes, even if one was dropped before an option was changed.
    newest_last = sorted(runs, key=lambda member: runs[member].starts[-1].at if runs[member].starts else 0)
    options = {member.benchmark: specs[member].options for member in newest_last}
    limits = specs[newest_last[-1]].options.model_dump(include={"task_timeout", "stall_timeout"})
    for member in rules.members:
        if member not in runs:
            agents = [reloaded(each, first, weights) for each in rules.agents]
            agent = agents[rules.profiles.index(member.profile)]
            stored = relocated(rules.options[rules.benchmarks.index(member.benchmark)], first)
            specs[member] = new_spec(agent, typed, specs[newest_last[-1]].checked, stored, agents)
        shared = options.setdefault(member.benchmark, specs[member].options)
        specs[member] = replace(specs[member], options=shared.model_copy(update=limits))
    return _without_repeats(StudySpec(specs, rules, folder.baseline_runs(rules), folder.path)).after(runs)


def _adds_episodes(spec: RunSpec, run: Run, peers: Sequence[Run]) -> bool:
    """The options can, and so can a run on the same benchmark that was extended by itself."""
    trials = max(spec.options.trials or 1, *(peer.trials for peer in peers))
    chosen = choose_tasks(run.manifest.catalogue, spec.options, set.intersection(*(set(p.left_out) for p in peers)))
    wanted = {task.id for task in chosen}.union(*(peer.tasks for peer in peers))
    return min(trials, spec.most_trials or trials) > run.trials or not wanted <= {*run.tasks, *run.left_out}
