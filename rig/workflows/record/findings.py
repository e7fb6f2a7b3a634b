"""What a record says of its runs: a row for each profile, a column for each benchmark, and the caveats."""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from rig.analysis.account import Exercise
from rig.analysis.compare import Conversations, refuse_unlike
from rig.analysis.pooling import Side
from rig.analysis.spending import spending
from rig.analysis.study import StoredStudy
from rig.analysis.summary import role_total, speeds_compare, summarise
from rig.analysis.usage import peak
from rig.report.merging import merged
from rig.report.privacy import Privacy
from rig.report.record import Entry, Findings
from rig.schema.errors import BadInput
from rig.schema.record import Json
from rig.schema.run import Member, Run
from rig.store.folder import RunFolder

Compare = Callable[[Sequence[Side]], Json]


def unique(name: str, taken: Container[str], form: str = "{} ({})") -> str:
    names = (form.format(name, number) if number > 1 else name for number in count(1))
    return next(each for each in names if each not in taken)


class Gathering:
    def __init__(self, summaries: Sequence[Json], conversations: Conversations, privacy: Privacy) -> None:
        self._summaries = {each["run"]: each for each in summaries}
        self._conversations, self._privacy = conversations, privacy
        self._entries: dict[str, Entry] = {}
        self._runs: dict[str, list[Run]] = {}
        self._notes: dict[Member, list[str]] = {}

    def of_study(self, study: StoredStudy, table: Json) -> Findings:
        for (name, runs), row in zip(study.rows(), table["profiles"], strict=True):
            entry = self._entry(unique(self._public(name), self._entries))
            _price(entry, row)
            for benchmark, run in runs.items():
                self._add(entry, benchmark, [run], self._summary(run))
        caveats = merged(self._notes, map(self._privacy.text, table["notes"]))
        return Findings(self._rows(), table["benchmarks"], table["comparisons"], table["margin"], table, caveats)

    def of_runs(self, groups: Sequence[Sequence[Run]], compare: Compare, study: StoredStudy | None) -> Findings:
        """Those that were graded alike share a column, and are compared."""
        columns, pairs, notes, margin = _by_benchmark(groups), {}, list[str](), None
        for benchmark, own in columns.items():
            own = own if len(own) > 1 else [[run] for run in own[0]]
            sides: list[Side] = []
            for group in own:
                folder = str(Path(group[0].path).parent) if study else None
                sides.append(Side(self._name(group[0], {side.name for side in sides}), group, folder))
            found = None
            try:
                found = compare(sides) if len(sides) > 1 else None
            except BadInput as error:  # each still has its score
                notes.append(str(error).partition("\n")[0])
            for place, side in enumerate(sides):
                entry, score = self._entry(side.name), self._summary(side.runs[0])
                if found and len(side.runs) > 1:
                    score = score | found["profiles"][place]
                    notes.append(
                        f"{side.name} pools {len(side.runs)} runs of {benchmark}, on the tasks that all scored."
                    )
                if found and len(columns) == 1:
                    _price(entry, found["profiles"][place])
                self._add(entry, benchmark, side.runs, score)
            if found:
                pairs[benchmark], margin = found["comparisons"], found["margin"]
                is_priced = len(columns) == 1 and any(each["price"] for each in found["profiles"])
                on_all = list(map(self._privacy.text, _of_comparison(found, is_priced)))
                for side in sides:
                    self._notes[Member(side.name, benchmark)] += on_all
        notes += self._price_all() if len(columns) > 1 or not pairs else []
        played = {member.profile for member in study.runs} if study else set()
        notes += [
            f"'{name}' has no results, as its server has not come up yet."
            for name in (study.rules.profiles if study else ())
            if name not in played
        ]
        if not speeds_compare(run for group in groups for run in group):
            notes.append("The speeds come from different hardware or concurrency, and do not compare.")
        caveats = merged(self._notes, map(self._privacy.text, notes))
        return Findings(self._rows(), list(columns), pairs, margin, None, caveats)

    def _price_all(self) -> list[str]:
        """As in a study, which has one run for each score. Returns the notes."""
        if any(len(self._runs[name]) > len(entry.scores) for name, entry in self._entries.items()):
            return []
        rows = [(name, dict(zip(each.scores, self._runs[name], strict=True))) for name, each in self._entries.items()]
        spent, notes = spending(rows, self._summaries, timed=False)
        for entry, own in zip(self._entries.values(), spent, strict=True):
            _price(entry, own)
        return notes

    def _public(self, name: str) -> str:
        return self._privacy.word(name)  # an import's is its model's, which may be a path

    def _name(self, run: Run, taken: set[str]) -> str:
        """A row holds one model, so a profile that was edited between two runs has two."""
        others = {name for name, runs in self._runs.items() if runs and _model(runs[0]) != _model(run)}
        return unique(self._public(run.profile.name), taken | others)

    def _entry(self, name: str) -> Entry:
        self._runs.setdefault(name, [])
        return self._entries.setdefault(name, Entry(name))

    def _summary(self, run: Run) -> Json:
        """An earlier baseline's runs were not named."""
        return self._summaries.get(run.path) or summarise(run, RunFolder(Path(run.path)).samples())

    def _add(self, entry: Entry, benchmark: str, runs: Sequence[Run], score: Json) -> None:
        entry.scores[benchmark] = score
        self._runs[entry.name] += runs
        self._notes[Member(entry.name, benchmark)] = [
            self._privacy.text(note if run.manifest.is_imported else _without_name(note, run.profile.name))
            for run in runs
            for note in self._caveats(run)
        ]

    def _caveats(self, run: Run) -> Iterator[str]:
        summary, exercise = self._summary(run), Exercise(run)
        for episode in self._conversations(run):
            exercise.see(episode)
        yield from exercise.not_established(summary)
        for role, lock in run.pins.locks().items():
            if not lock.weights and (role == "agent" or lock.profile != run.pins.agent.profile):
                yield f"Which model was the {role.replace('user', 'simulator')}: rig could not verify its weights."
        if run.manifest.is_imported:
            yield "How it was played: the results were imported from tau2, and rig checked no setting."
        if run.manifest.pins.judge and not run.pins.judge:
            yield "It was re-scored without its judge's verdicts."
        yield from summary["notes"]

    def _rows(self) -> list[Entry]:
        for name, runs in self._runs.items():
            episodes = (episode for run in runs for episode in run.episodes.values())
            self._entries[name].decode_tps = role_total(episodes, "agent").decode.per_second
            self._entries[name].weights_bytes = peak(start.weights_bytes for run in runs for start in run.starts)
        return list(self._entries.values())


def _price(entry: Entry, costs: Json) -> None:
    entry.money, entry.price = costs["per_correct_task"]["money"], costs["price"]


def _of_comparison(found: Json, is_priced: bool) -> Iterator[str]:
    """Its notes, less those on figures that the record does not take from it."""
    left_out = ("Speeds, times", *(() if is_priced else ("Money", "Token prices", "The scores and costs")))
    for note in found["notes"]:
        if not note.startswith(left_out):
            yield note.replace("The scores and costs cover", "Money covers")
    if not found["profiles"][0]["planned"]:
        yield "No task was scored in every one of these runs."


def _without_name(note: str, name: str) -> str:
    """So that the same note of several profiles is one."""
    return re.sub(re.escape(f"'{name}'"), lambda found: "the profile" if found.start() else "The profile", note)


def _model(run: Run) -> tuple[Json, str | None]:
    return run.pins.agent.identity(), run.profile.url


def _by_benchmark(groups: Iterable[Sequence[Run]]) -> dict[str, list[Sequence[Run]]]:
    columns: dict[str, list[Sequence[Run]]] = {}
    for group in groups:
        if not (name := next((name for name, own in columns.items() if _are_alike(own[0], group)), None)):
            domain = group[0].pins.graded_by.domain
            name = unique(f"{domain}, graded otherwise" if domain in columns else domain, columns)
        columns.setdefault(name, []).append(group)
    return columns


def _are_alike(a: Sequence[Run], b: Sequence[Run]) -> bool:
    with suppress(BadInput):
        refuse_unlike(Side("", a), Side("", b))
        return True
    return False
