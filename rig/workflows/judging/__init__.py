"""Judging stored conversations. This module only reads the answers; `passes` asks for them."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from rig.analysis.questions import answers_about
from rig.schema.episode import Episode
from rig.schema.judging import Signal
from rig.schema.run import Run
from rig.store.folder import RunFolder
from rig.store.judgments import read_judgments


def signals_reader(run: Run) -> Callable[[Episode], dict[int, list[Signal]]]:
    """An episode's stored answers, by their place in its conversation: those of the latest pass of each judge."""
    stored = read_judgments(RunFolder(Path(run.path)))
    latest = {each.judge.name: (each.judge.id, each.questions) for each in stored.passes if each.questions}

    def signals(episode: Episode) -> dict[int, list[Signal]]:
        found = defaultdict(list)
        for name, (judge_id, questions) in latest.items():
            for each, answer in answers_about(episode, judge_id, questions, stored.answers):
                if answer:
                    found[each.place].append(Signal(name, each.kind, each.name, each.text, answer.probability))
        return dict(found)

    return signals
