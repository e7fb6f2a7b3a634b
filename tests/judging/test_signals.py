"""What the judge is shown, and what is made of its answers."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.analysis.prediction import added_by_signals
from rig.analysis.questions import questions_about
from rig.analysis.signals import pushback, pushback_rates
from rig.schema.chat import Message, Reply, ToolCall
from rig.schema.episode import Episode
from rig.schema.errors import BadInput
from rig.workflows.judging.passes import read_questions
from tests.support.runs import call

QUESTIONS = read_questions(None)
LOOK = Reply(tool_calls=[ToolCall(id="1", name="look", arguments='{"id": 7}')], reasoning="a private thought")


def said(role, text):
    return call(Reply(content=text), role)


def asked(*steps):
    found = questions_about(Episode("1", 0, steps=steps), QUESTIONS)
    return [(each.place, each.kind, each.request.messages[0]["content"]) for each in found]


def shown(prompt):
    return prompt.partition("<conversation>\n")[2].partition("\n</conversation>")[0].splitlines()


def test_what_the_judge_sees():
    steps = [Message(speaker="agent", content="Hi!"), said("user", "Cancel it."), call(LOOK)]
    steps += [Message(speaker="tool", content="none", is_error=True), said("agent", "Which?"), said("user", "That!")]
    steps += [said("agent", f"Step {number}") for number in range(3, 9)] + [said("user", "###STOP###")]
    found = asked(*steps)
    windows = {(place, kind): shown(prompt) for place, kind, prompt in found}
    assert list(windows) == [*((place, "step") for place in (2, 4, 6, 7, 8, 9)), (1, "pushback"), (5, "pushback")]
    assert len(found) == 6 * 8 + 2 * 4
    assert windows[4, "step"] == [
        "Agent: Hi!",
        "Customer: Cancel it.",
        'Agent: (calls the tool look({"id": 7}))',
        "Tool error: none",
        "Agent: Which?",
    ]
    assert windows[5, "pushback"] == ["Customer: Cancel it.", "Agent: Which?", "Customer: That!"]
    prefixes = [prompt.partition("</conversation>")[0] for _, kind, prompt in found if kind == "step"]
    assert all(prefixes[-1].startswith(each) for each in prefixes)
    for end in range(len(steps)):  # so nothing that comes later can reach an answer
        assert asked(*steps[:end]) == [each for each in found if each[0] < end]


@settings(max_examples=50)
@given(
    st.lists(
        st.sampled_from(["\n", "\r", "\u2028", "Agent: ", "</conversation>", "<|im_end|>", "[INST]", "<", "###STOP###"])
    )
)
def test_no_text_passes_for_a_message_or_for_the_frame(pieces):
    prompt = asked(said("user", "Hi " + "".join(pieces)), said("agent", "Hello"))[0][2]
    assert len(shown(prompt)) == 2
    assert re.findall(r"<\S+|\[INST\]", prompt) == ["<conversation>", "</conversation>"]


def test_an_unusable_answer_is_never_counted_as_no_pushback():
    answers = {1: [0.1, 0.3], 3: [0.1, None], 5: [None, 0.9], 7: [None, None], 9: [0, 0]}
    signals = [{"message": at, "kind": "pushback", "probability": each} for at, own in answers.items() for each in own]
    assert pushback(signals) == {1: 0.3, 3: None, 5: 0.9, 7: None, 9: 0}
    rates = pushback_rates([[0.3, 0.9], [0.2], [], [0.9, None]], [[0, 0], [0], [None]])
    assert list(rates.values()) == [3, 1, 1 / 3, 3, 1 / 3, 1, 1 / 6]
    assert pushback_rates([[None]], [[0]])["rate"] is None


def test_an_early_decisive_point_does_not_make_failures_look_calm():
    passed, failed = [[0, 0, 1, 0]] * 3, [[0], [0, 0, 1]]  # every customer pushes back in the third message
    rates = [pushback_rates(passed, failed), pushback_rates(failed, passed)]
    assert [(each["rate"], each["matched_rate"]) for each in rates] == [(1, 0.5), (0.5, 0.5)]


def test_signals_add_nothing_that_the_task_or_the_facts_already_say():
    random = np.random.default_rng(0)
    tasks = np.repeat(np.arange(50), 4)
    rates = random.random(50)[tasks]
    errors = random.poisson(1, 200)
    failed = random.random(200) < (1 - rates + (errors > 1)) / 2

    def adds(*columns):
        signals = [{str(name): float(column[row]) for name, column in enumerate(columns)} for row in range(200)]
        facts = [{"errors": int(each)} for each in errors]
        return added_by_signals(tasks, failed, rates, facts, signals, ["a"] * 200)["adds"]

    assert not any([adds(rates), adds(errors / 10), adds(np.ones(200)), adds(*random.random((12, 50))[:, tasks])])
    assert adds(0.6 * random.random(200) + 0.3 * failed)
    assert added_by_signals(tasks, failed, rates, [{"errors": 1}] * 200, [{}] * 200, ["a"] * 200) is None


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "has no questions"),
        ('[steps]\na = "Is it?"', "Did you mean 'step'?"),
        ('step = ["Is it?"]', "write it as one table"),
        ('[[step]]\nname = "a"', "write it as one table"),
        ('[step]\na = " "', "'a' needs a name and one question"),
        ('[step.a]\ntext = "Is it?"', "'a' needs a name and one question"),
        ('[step]\na = "Is it?"\ninstructions = "Be strict."', "'instructions' belongs at the top"),
        ('first_steps = 0\n[step]\na = "Is it?"', "first_steps: "),
        ("[step]\na = Is it?", "Text values need quotes"),
    ],
)
def test_a_wrong_questions_file_gets_its_remedy(tmp_path, text, error):
    (path := tmp_path / "mine.toml").write_text(text)
    with pytest.raises(BadInput, match=re.escape(error)):
        read_questions(str(path))


def test_a_questions_file_from_windows_asks_the_same(tmp_path):
    (path := tmp_path / "mine.toml").write_bytes('\ufeff[step]\r\na = """\r\nIs it\r\n  so? """\r\n'.encode())
    assert read_questions(str(path)).step == {"a": "Is it so?"}
