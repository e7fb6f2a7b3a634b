"""What a judge's answers say of episodes. They never change a score."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from rig.analysis.questions import answers_about
from rig.analysis.score import ratio
from rig.schema.episode import Episode
from rig.schema.judging import Answered, Judge, Questions
from rig.schema.record import Json

LIKELY = 0.5  # a probability above this counts as a yes
Pushback = Sequence[Sequence[float | None]]  # of each message of each episode


@dataclass(frozen=True)
class Judged:
    """A pass over some runs, finished or not."""

    judge: Judge
    questions: Questions
    answers: Mapping[str, Answered]

    def signals(self, episode: Episode) -> list[Json] | None:
        """None until every question about it has been asked."""
        found = answers_about(episode, self.judge.id, self.questions, self.answers)
        signals = [
            {"message": each.place, "kind": each.kind, "name": each.name, "probability": answer.probability}
            for each, answer in found
            if answer
        ]
        return signals if len(signals) == len(found) else None


def features(signals: Iterable[Json], before: float = float("inf")) -> dict[str, float]:
    """For each question, the mean over the steps, or the highest over the customer's messages, before a place."""
    usable = defaultdict(list)
    for each in signals:
        if each["message"] < before and each["probability"] is not None:
            usable[each["kind"], each["name"]].append(each["probability"])
    pooled: dict[str, Callable[[list[float]], float]] = {"step": fmean, "pushback": max}
    return {f"{kind}.{name}": pooled[kind](values) for (kind, name), values in usable.items()}


def pushback(signals: Iterable[Json]) -> dict[int, float | None]:
    """The highest answer at each message. It is unknown if an unusable one could have turned a no into a yes."""
    answers = defaultdict(list)
    for each in signals:
        if each["kind"] == "pushback":
            answers[each["message"]].append(each["probability"])
    highest = {place: max(filter(None, own), default=0.0) for place, own in answers.items()}
    return {place: None if None in answers[place] and most <= LIKELY else most for place, most in highest.items()}


def pushback_rates(episodes: Pushback, others: Pushback) -> Json:
    """`others` are the episodes with the other result."""
    known = _known(episodes)
    pushed, messages = sum(map(any, known)), sum(map(len, known))
    return {
        "episodes": len(known),
        "with_pushback": pushed,
        "rate": ratio(pushed, len(known)),
        "messages": messages,
        "message_rate": ratio(sum(map(sum, known)), messages),
        "unknown": len(episodes) - len(known),
        "matched_rate": _matched_rate(known, _known(others)),
    }


def _known(episodes: Pushback) -> list[list[bool]]:
    """One with an unknown message is left out whole."""
    return [[(value or 0) > LIKELY for value in each] for each in episodes if None not in each]


def _matched_rate(episodes: Sequence[list[bool]], others: Sequence[list[bool]]) -> float | None:
    """Over all pairs of one of each, both cut to the shorter: more messages alone would give more pushback."""
    firsts, lengths = Counter(each.index(True) for each in episodes if any(each)), Counter(map(len, others))
    pairs = sum(firsts[first] * lengths[length] for first in firsts for length in lengths if first < length)
    return ratio(pairs, len(episodes) * len(others))
