"""Each family's syntax for calls and thinking, through a real llama-server's template, grammar and parser."""

import json
from pathlib import Path

import pytest

from tests.support.scripted_model import write_scripted_model
from tests.support.user import OFFLINE

TEMPLATES = Path(__file__).parent / "templates"
THOUGHT = ["I should", " look this", " person up."]
ARGUMENTS = {"user_id": "mia_li_3668"}
QWEN35_CALL = [
    "\n<function=get_user_details>\n",
    "<parameter=user_id>\n",
    "mia_li_3668",
    "\n</parameter>\n</function>\n",
]
# The reply's tokens, and how many of them count as reasoning.
SCRIPTS = {"qwen35": ([*THOUGHT, "</think>", "\n\n", "<tool_call>", *QWEN35_CALL, "</tool_call>"], 3)}


@pytest.mark.parametrize("family", SCRIPTS)
def test_a_call_and_its_reasoning_are_exact_before_and_after_a_tool_result(rig, family):
    script, reasoning_tokens = SCRIPTS[family]
    write_scripted_model(rig.folder / "model.gguf", script, template=(TEMPLATES / f"{family}.jinja").read_text())
    rig.write(
        "profiles/model.toml",
        f'weights = "{rig.folder}/model.gguf"\ncontext = 8192\ngpu_layers = 0\nargs = ["--threads", 1]',
    )
    rig.serve(lambda _: "I am Mia.", "customer")
    result = rig(
        "run",
        "--profile",
        "model",
        "--user",
        "customer",
        "--domain",
        "airline",
        *OFFLINE,
        "--limit",
        1,
        "--max-steps",
        4,
        "--out",
        "runs/a",
        "--json",
    )
    assert result.outcomes == ["step_limit"]
    calls = [each["call"] for each in rig.journal(event="called") if each["call"]["role"] == "agent"]
    assert len(calls) == 2
    for call in calls:
        (made,) = call["reply"]["tool_calls"]
        assert (made["name"], json.loads(made["arguments"])) == ("get_user_details", ARGUMENTS)
        assert (call["reply"]["reasoning"], call["meter"]["reasoning_tokens"]) == ("".join(THOUGHT), reasoning_tokens)
