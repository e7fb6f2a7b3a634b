"""What a judge is asked about a conversation. A request holds nothing from after its message, or of the task."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rig.schema.chat import Call, Message, Request
from rig.schema.episode import Episode, as_message
from rig.schema.judging import Answered, Kind, Questions, answer_key

MESSAGES_BEFORE = 2  # that are shown with a customer's message
_SIMULATORS_MARKS = re.compile(r"###(?:STOP|TRANSFER|OUT-OF-SCOPE)###")
# A server reads a template's special tokens wherever they stand, and the conversation is framed by a tag.
_OPENS_A_TAG = re.compile(r"[<◁](?=[^\s\d=])|\[(?=/?[A-Za-z_]+\])")


class Question(NamedTuple):
    place: int  # of its message in the conversation
    kind: Kind
    name: str
    text: str
    request: Request


def questions_about(episode: Episode, questions: Questions) -> Iterator[Question]:
    """In the order that keeps a server's cache: each step's request begins as the last step's did."""
    said = [(step, message) for step in episode.steps if (message := as_message(step))]
    conversation = [message for _, message in said]
    steps = [place for place, (step, _) in enumerate(said) if isinstance(step, Call) and step.role == "agent"]
    for place in steps[: questions.first_steps]:
        yield from _asked(place, "step", conversation[: place + 1], questions)
    # A scripted line, as in a trace-graded task, is said whatever the agent does.
    yield from (each for each in pushback_questions(conversation, questions) if isinstance(said[each.place][0], Call))


def pushback_questions(conversation: Sequence[Message], questions: Questions) -> Iterator[Question]:
    spoken: list[Message] = []
    for place, message in enumerate(conversation):
        if message.speaker != "tool" and _one_line(message.content):
            spoken = [*spoken[-MESSAGES_BEFORE:], Message(speaker=message.speaker, content=message.content)]
            if message.speaker == "user":
                yield from _asked(place, "pushback", spoken, questions)


def answers_about(
    episode: Episode, judge_id: str, questions: Questions, answers: Mapping[str, Answered]
) -> list[tuple[Question, Answered | None]]:
    """None is a question that was not asked yet."""
    asked = questions_about(episode, questions)
    return [(each, answers.get(answer_key(judge_id, each.request.fingerprint))) for each in asked]


def _asked(place: int, kind: Kind, shown: Sequence[Message], questions: Questions) -> Iterator[Question]:
    """One user message, since some templates take no system prompt. The question is last, after the shared prefix."""
    prefix = "\n".join([questions.instructions, "", "<conversation>", *map(_line, shown), "</conversation>", ""])
    for name, text in (questions.step if kind == "step" else questions.pushback).items():
        prompt = f"{prefix}\nQuestion: {text} Answer Yes or No."
        yield Question(place, kind, name, text, Request("judge", [{"role": "user", "content": prompt}]))


def _line(message: Message) -> str:
    speaker = {"agent": "Agent", "user": "Customer", "tool": "Tool error" if message.is_error else "Tool result"}
    calls = (f"(calls the tool {call.canonical()})" for call in message.tool_calls)
    return f"{speaker[message.speaker]}: {_one_line(' '.join([message.content or '', *calls]))}"


def _one_line(text: str | None) -> str:
    """So that no text can pass for another message, for the end of the conversation, or for a turn of the template."""
    return _OPENS_A_TAG.sub(r"\g<0> ", " ".join(_SIMULATORS_MARKS.sub(" ", text or "").split()))
