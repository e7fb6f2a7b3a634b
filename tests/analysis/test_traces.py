import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from rig.analysis.facts import first_turns, trace_facts
from rig.analysis.prediction import predictiveness
from rig.schema.chat import Message, ToolCall
from rig.schema.episode import Task
from tests.support import recordings

WRITES = {"cancel", "refund", "reboot"}


def tool_call(name, **arguments):
    return ToolCall(id="", name=name, arguments=json.dumps(arguments))


def act(name, speaker="agent", result="ok", **arguments):
    call = Message(speaker=speaker, tool_calls=[tool_call(name, **arguments)])
    return [call, Message(speaker="tool", content=result, is_error=result == "Error")]


def says(speaker, text):
    return [Message(speaker=speaker, content=text)]


TASK = Task(id="1", solution=[tool_call("look", id=1), tool_call("cancel", id=1)])
OPENING = says("user", "Cancel it.") + act("look", id=1)


def test_facts_over_the_whole_and_over_the_first_turns():
    task = Task(id="1", documents={"doc_a": "the end of a", "doc_b": "the end of b", "doc_c": "the end of c"})
    conversation = (
        OPENING
        + act("look", id=1, result="doc_a: the end of a; see doc_b")
        + says("agent", "Sure?")
        + says("user", "Yes")
    )
    conversation += act("cancel", result="Error") + act("transfer_to_human_agents")
    whole, early = trace_facts(conversation, task, WRITES), trace_facts(first_turns(conversation, 1), task, WRITES)
    keys = (
        "calls",
        "reads",
        "writes",
        "repeated_calls",
        "tool_errors",
        "transfers",
        "documents_surfaced",
        "documents_opened",
    )
    assert ([whole[key] for key in keys], [early[key] for key in keys]) == (
        [4, 2, 1, 1, 1, 1, 2, 1],
        [2, 2, 0, 1, 0, 0, 2, 1],
    )
    assert (
        whole["calls_by_tool"]["look"],
        whole["user_characters"],
        trace_facts(conversation, TASK, None)["writes"],
    ) == (2, 6.5, None)


def test_prediction_finds_a_real_signal_and_cannot_learn_the_tasks_by_heart():
    random = np.random.default_rng(0)
    tasks = np.repeat(np.arange(60), 6)
    failed, rates = random.random(60)[tasks] < 0.5, random.random(360).round(1)
    signatures = random.integers(0, 50, (60, 25))[tasks]  # which name the task, and so its result, and nothing more
    by_heart = predictiveness(
        tasks, failed, rates, [dict(zip(map(str, range(25)), row, strict=True)) for row in signatures.tolist()]
    )
    telling = predictiveness(tasks, failed, rates, [{"errors": int(random.poisson(1 + 3 * each))} for each in failed])
    assert by_heart["trace"]["interval"][0] < 0.5 and telling["trace_less_task"]["interval"][0] > 0
    assert telling["task_pass_rate"]["auroc"] == pytest.approx(roc_auc_score(failed, -rates))
    assert predictiveness(tasks, [False] * 360, rates, [{}] * 360) is None


@pytest.mark.recordings
def test_real_runs(rig):
    names = ["airline-sonnet45-aide", "airline-qwen25_7b-ollama", "airline-gptoss120b-langchain"]
    for name in names:
        rig("import", recordings.RECORDINGS / f"{name}.json.gz")
    found = rig("analyze", *names, "--json").json
    rewards = [recordings.expected(f"{name}.json.gz") for name in names]
    assert set(found["everyone_passes"]) == {
        task for task in rewards[0] if all(each[task]["recorded"] == "1.0" for each in rewards)
    }
    assert sum(found["decisive"].values()) == sum(row["recorded"] == "0.0" for each in rewards for row in each.values())
    assert found["prediction"]["facts"]["trace"]["auroc"] > 0.6
    wrong = next(each for each in found["episodes"] if each["decisive"] and each["decisive"]["kind"] == "wrong write")
    assert wrong["reason"][:80] in rig("analyze", names[0]).out
