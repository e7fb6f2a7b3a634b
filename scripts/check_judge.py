"""Checks a judge's pushback answers against model-labelled ones, on 60 recorded messages. docs/judging.md has results.

Run it as: PYTHONPATH=. python scripts/check_judge.py FOLDER PROFILE. It continues where it stopped.
With no arguments, it prints the sample, to be labelled.
"""

import asyncio
import csv
import random
import re
import sys
from pathlib import Path

from sklearn.metrics import cohen_kappa_score, roc_auc_score

from rig.analysis.questions import Question, pushback_questions
from rig.analysis.signals import LIKELY
from rig.cli.output import log_to_stderr
from rig.runner.spec import load_with_weights
from rig.schema.chat import Message
from rig.schema.judging import answer_key
from rig.store.folder import RunFolder
from rig.workflows.judging.passes import Pass, Work, read_questions
from rig.workflows.judging.serving import JudgeSpec
from tests.support import recordings

LABELS = Path(__file__).with_name("judge_labels.tsv")
SEED, MOST_CHARACTERS = 0, 1000  # of a prompt, since a CPU reads slowly
# Pushback is rare, so half of the sample is drawn from messages with words that suggest it.
STRATA = (
    (r"human|supervisor|manager|someone else", 7),
    (r"frustrat|disappoint|unacceptable|upset|ridiculous", 8),
    (r"mistake|incorrect|not (right|correct|what)|that.s not|misunderst", 8),
    (r"as I (said|mentioned)|already (told|said|gave|provided)|I (really|still) (need|want)|insist", 7),
    (r"", 30),
)
SPEAKERS = {"assistant": "agent", "user": "user", "tool": "tool"}
QUESTIONS = read_questions(None)


def sample() -> dict[tuple[str, str, str], list[Question]]:
    """By file, task and place. No two are of one conversation, and none is the customer's first message."""
    found, texts = dict[tuple[str, str, str], list[Question]](), {}
    for file in sorted(recordings.files()):
        for task, simulation in recordings.simulations(file).items():
            said = [
                Message(speaker=SPEAKERS[each["role"]], content=each.get("content")) for each in simulation["messages"]
            ]
            for each in pushback_questions(said, QUESTIONS):
                if each.place > 1:
                    found.setdefault(key := (file, task, str(each.place)), []).append(each)
                    texts[key] = said[each.place].content
    short = [key for key, asked in found.items() if asked[0].request.text_characters <= MOST_CHARACTERS]
    random.Random(SEED).shuffle(short)
    chosen: dict[tuple[str, str], tuple[str, str, str]] = {}
    for words, count in STRATA:
        full = len(chosen) + count
        for key in short:
            if len(chosen) < full and re.search(words, texts[key], re.IGNORECASE):
                chosen.setdefault(key[:2], key)
    return {key: found[key] for key in sorted(chosen.values())}


def main(folder: Path, profile: str) -> None:
    log_to_stderr()
    folder.mkdir(parents=True, exist_ok=True)
    asked, asking = sample(), Pass(JudgeSpec(load_with_weights(profile)), QUESTIONS)
    work = Work(RunFolder(folder), lambda: [[each.request for each in own] for own in asked.values()])
    judge = asyncio.run(asking.run([work]))
    with LABELS.open(newline="") as file:
        labels = {(row["file"], row["task"], row["message"]): row for row in csv.DictReader(file, delimiter="\t")}
    pairs: dict[str, list[tuple[bool, float]]] = {name: [] for name in [*QUESTIONS.pushback, "pushback"]}
    for key, own in asked.items():
        answers = {
            each.name: asking.answers[answer_key(judge.id, each.request.fingerprint)].probability for each in own
        }
        usable = {name: (labels[key][name] == "yes", value) for name, value in answers.items() if value is not None}
        for name, pair in usable.items():
            pairs[name].append(pair)
        if len(usable) == len(own):
            pairs["pushback"].append(tuple(map(max, zip(*usable.values(), strict=True))))
    print("question        usable  labelled yes  judged yes  agree  kappa  AUROC")
    for name, own in pairs.items():
        truth, chances = zip(*own, strict=True)
        said = [each > LIKELY for each in chances]
        agree = sum(a == b for a, b in zip(truth, said, strict=True)) / len(own)
        print(
            f"{name:15} {len(own):6} {sum(truth):13} {sum(said):11} {agree:6.0%} {cohen_kappa_score(truth, said):6.2f}"
            f" {roc_auc_score(truth, chances):6.2f}"
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        main(Path(sys.argv[1]), sys.argv[2])
    else:
        for key, own in sample().items():
            print(*key, own[0].request.messages[0]["content"].partition("<conversation>")[2].partition("</conv")[0])
