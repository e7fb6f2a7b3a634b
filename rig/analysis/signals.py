"""What a judge's answers say of episodes. They never change a score."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from rig.analysis.questions import answers_about
from rig.analysis.score import ratio
from rig.schema.episode import Episode
from rig.schema.judging import Answered, Judge, Questions
from rig.schema.record import Json

LIKELY = 0.5  # a probability above this counts as a yes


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


def pushback_rates(episodes: Sequence[Sequence[float | None]]) -> Json:
    """Each episode is given as the pushback of its messages. One with an unknown message is left out whole."""
    known = [[(value or 0) > LIKELY for value in each] for each in episodes if None not in each]
    pushed, messages = sum(map(any, known)), sum(map(len, known))
    return {
        "episodes": len(known),
        "with_pushback": pushed,
        "rate": ratio(pushed, len(known)),
        "messages": messages,
        "message_rate": ratio(sum(map(sum, known)), messages),
        "unknown": len(episodes) - len(known),
    }
