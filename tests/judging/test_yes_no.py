"""Reading the probability of yes from what servers send."""

import json

import pytest

from rig.schema.chat import Call, CallMetrics
from rig.servers.stream import Stream
from rig.servers.yes_no import probability_of_yes
from tests.support.model_server import delta, token

UNSURE = {"Yes": 0.6, "No": 0.2}
THOUGHT = token("No", {"No": 0.9, "Yes": 0.1}, "reasoning_content")


def read(*chunks):
    stream = Stream()
    for chunk in chunks:
        stream.feed(json.dumps(chunk))
    assert not stream.fault
    call = Call(role="judge", request="", reply=stream.reply(""), meter=CallMetrics(), tokens=tuple(stream.tokens))
    assert "tokens" not in json.loads(call.model_dump_json())
    return probability_of_yes(call)


def with_logprobs(text, logprobs):
    return {"choices": [{"delta": {"content": text}, "logprobs": logprobs}]}


def whole(content, reasoning, *tokens):
    """From a server that does not stream, and lists the thinking's tokens too."""
    listed = [each["choices"][0]["logprobs"]["content"][0] for each in tokens]
    return {"choices": [{"message": {"content": content, "reasoning": reasoning}, "logprobs": {"content": listed}}]}


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        (
            [
                token(
                    "Yes", {"Yes": 0.3, " yes": 0.2, "YES": 0.1, "No": 0.15, "▁no": 0.05, "Not": 0.1, "Yesterday": 0.1}
                )
            ],
            0.75,
        ),
        ([token("No", {"ĠYes": 0.1, "No": 0.9, "yes": 0})], 0.1),
        ([token("\n", {"\n": 0.9, "No": 0.1}), token("**", {"**": 1}), token("Yes", UNSURE), token("**", {})], 0.75),
        ([token("Yes", UNSURE), token(", ", {}), token("yes", {"yes": 1})], 0.75),
        ([token("The", {"The": 0.2, **UNSURE})], 0.75),
        ([token("The", {"The": 0.9, "Yes": 0.06, "No": 0.02})], None),
        ([token("No", {"No": 0.99, "Yes": 0.01}), token(" idea", {})], None),
        ([THOUGHT, token("Yes", UNSURE)], 0.75),
        ([THOUGHT, delta(content="No")], 0),  # a speculating llama-server lists nothing for a drafted token
        ([THOUGHT], None),
        ([whole("No", "No, wait.", THOUGHT, token("No", {"No": 0.6, "Yes": 0.4}))], 0.4),
        ([token("<think>", {}), token("Yes", {"Yes": 1}), token("</think>", {}), token("Yes", UNSURE)], 0.75),
        ([token("<think>", {}), token("Yes", UNSURE)], None),
        ([token("Yes", {})], 1),
        ([with_logprobs("Yes", None)], 1),
        ([with_logprobs("Yes", {"content": "broken"})], 1),
        (
            [with_logprobs("Yes", {"content": [{"token": "Yes", "top_logprobs": [{"token": "Yes", "logprob": 900}]}]})],
            1,
        ),
        ([with_logprobs("Yes", {"content": [{"token": "Yes", "top_logprobs": [{"token": "No", "logprob": -1}]}]})], 1),
    ],
)
def test_the_probability_is_that_of_the_answers_own_token(chunks, expected):
    assert read(*chunks) == (expected and pytest.approx(expected))


@pytest.mark.parametrize(
    ("expected", "texts"),
    [
        (1, ["yes", " YES.", "**Yes**", "Answer: yes", "Yes it does", "Hm, no.</think>\n\nYes", '"Yes"']),
        (0, ["No", "no, it", "No it does not", "The answer is no", "No\nBecause", "[THINK]yes[/THINK]No."]),
        (
            None,
            ["", "Nothing", "Yesterday", "No idea", "Yes or no", "yes/no", "Yes and no", "I cannot say", "0", "Não"],
        ),
    ],
)
def test_plain_words(expected, texts):
    assert {text: read(delta(content=text)) for text in texts} == dict.fromkeys(texts, expected)
