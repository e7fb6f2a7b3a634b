"""Each family's syntax for calls and thinking, through a real llama-server's template, grammar and parser."""

import json
import re
from pathlib import Path

import pytest

from rig.profiles.loading import load_profile
from tests.support.preflight import AFTER_TWO_CALLS, AIRLINE, TRACE, says_only, verdicts
from tests.support.scripted_model import write_scripted_model
from tests.support.user import OFFLINE

TEMPLATES = Path(__file__).parent / "templates"
THOUGHT = ["I should", " look this", " person up."]
NAME, ARGUMENTS = "get_user_details", '{"user_id": "mia_li_3668"}'
XML_CALL = [f"\n<function={NAME}>\n", "<parameter=user_id>\n", "mia_li_3668", "\n</parameter>\n</function>\n"]
SCRIPTS = {
    "qwen35": [*THOUGHT, "</think>", "\n\n", "<tool_call>", *XML_CALL, "</tool_call>"],
    "hermes": ["<tool_call>", f'\n{{"name": "{NAME}", "arguments": ', ARGUMENTS, "}\n", "</tool_call>"],
    "gpt-oss": [
        *("<|channel|>", "analysis", "<|message|>", *THOUGHT, "<|end|>", "<|start|>"),
        *(f"assistant<|channel|>commentary to=functions.{NAME} <|constrain|>json<|message|>", ARGUMENTS),
    ],
    "gemma4": [
        *("<|channel>", "thought\n", *THOUGHT, "<channel|>"),
        *("<|tool_call>", f"call:{NAME}", '{user_id:<|"|>mia_li_3668<|"|>}', "<tool_call|>"),
    ],
}
HARMONY_ENDS = ("<|return|>", "<|call|>")  # without them, llama.cpp takes <|end|> for the end of the reply
USER_FIRST = """
{%- if messages[0].role == 'system' and messages[1] and messages[1].role == 'assistant' -%}
  {{- raise_exception('The user must speak first') -}}
{%- endif -%}"""
SHORT_IDS = """
{%- for message in messages if message.role == 'tool' and message.tool_call_id | length > 9 -%}
  {{- raise_exception('That id is too long') -}}
{%- endfor -%}"""
ONE_CALL = """
{%- for message in messages if (message.tool_calls or []) | length > 1 -%}
  {{- raise_exception('One call at a time') -}}
{%- endfor -%}"""


def install(rig, family, settings="", change=lambda template: template):
    """Writes the profile `model`, and returns its path."""
    template = change((TEMPLATES / f"{family}.jinja").read_text())
    weights = write_scripted_model(rig.folder / "model.gguf", SCRIPTS[family], HARMONY_ENDS, template=template)
    lines = f'weights = "{weights}"\ncontext = 8192\ngpu_layers = 0\nargs = ["--threads", 1]\n{settings}'
    return str(rig.write("profiles/model.toml", lines))


def play(rig):
    """Two replies of the agent in an airline episode."""
    rig.serve(lambda _: "I am Mia.", "customer")
    options = ("--domain", "airline", *OFFLINE, "--limit", 1, "--max-steps", 4, "--out", "runs/a", "--json")
    return rig("run", "--profile", "model", "--user", "customer", *options)


@pytest.mark.parametrize(
    ("family", "settings", "reasoning_tokens"),
    [
        ("qwen35", "agent = {thinking = true, send_reasoning = true}", 3),
        ("hermes", "agent.thinking = false", 0),
        ("gpt-oss", "agent = {reasoning_effort = 'high', send_reasoning = true}", 3 + 3),  # with the opening markers
        ("gemma4", "agent = {thinking = true, send_reasoning = true}", 2 + 3),
    ],
)
def test_a_call_and_its_reasoning_are_exact_before_and_after_a_tool_result(rig, family, settings, reasoning_tokens):
    install(rig, family, settings)
    result = play(rig)
    calls = [each["call"] for each in rig.journal(event="called") if each["call"]["role"] == "agent"]
    assert (result.outcomes, len(calls)) == (["step_limit"], 2)
    assert "mia.li" in next(each["message"]["content"] for each in rig.journal(event="noted")[1:])
    for call in calls:
        (made,) = call["reply"]["tool_calls"]
        assert (made["name"], json.loads(made["arguments"])) == (NAME, json.loads(ARGUMENTS))
        assert call["reply"].get("reasoning") == ("".join(THOUGHT) if reasoning_tokens else None)
        assert (call["meter"]["reasoning_tokens"], call["reply"].get("content")) == (reasoning_tokens, None)
    assert calls[0]["meter"]["cached_tokens"] > 0.95 * calls[0]["meter"]["prompt_tokens"]
    assert any("one tool call a turn" in note for note in result.json["notes"]) is (family == "gpt-oss")


@pytest.mark.parametrize(
    ("family", "cases"),
    [
        (
            "qwen35",
            [
                ({"agent": {"thinking": False}, "user": {"thinking": True}}, None),
                ({"agent": {"reasoning_effort": "high"}}, 'agent.reasoning_effort = "high" has no effect'),
                ({"user": {"reasoning_effort": "medium"}}, 'user.reasoning_effort = "medium" has no effect'),
                ({"user": {"send_reasoning": True}}, "user.send_reasoning = true has no effect"),
                ({"agent": {"max_tokens": 2}}, "cut at its cap of 2 tokens. Raise `agent.max_tokens`"),
            ],
        ),
        (
            "hermes",
            [
                ({"agent": {"reasoning_effort": "none"}}, None),
                ({"agent": {"thinking": True}}, "agent.thinking = true has no effect"),
                ({"agent": {"send_reasoning": True}}, "agent.send_reasoning = true has no effect"),
            ],
        ),
        (
            "gpt-oss",
            [
                ({"agent": {"thinking": True, "reasoning_effort": "medium"}}, "allows one tool call a turn"),
                ({"agent": {"thinking": False}}, "agent.thinking = false has no effect"),
                ({"agent": {"reasoning_effort": "none"}}, "the model thinks anyway"),
            ],
        ),
    ],
)
def test_a_setting_is_refused_unless_it_changes_the_prompt_or_is_true(rig, family, cases):
    openings = AIRLINE if family == "qwen35" else TRACE
    found = verdicts(load_profile(install(rig, family)), rig.folder, [case for case, _ in cases], openings)
    assert all(says_only(verdict, expected) for verdict, (_, expected) in zip(found, cases, strict=True)), found


@pytest.mark.parametrize(
    ("change", "openings", "expected"),
    [
        (lambda template: SHORT_IDS + template, AIRLINE, "rejects the server's own call id"),
        (lambda template: USER_FIRST + SHORT_IDS + template, TRACE, None),
        (lambda template: ONE_CALL + template, AFTER_TWO_CALLS, "allows one tool call a turn"),
        (lambda template: template.replace("in messages", "in messages if message.role != 'tool'"), TRACE, "results"),
        (
            lambda template: template.replace("in messages", "in messages[messages[-1].role == 'tool' and 1 or 0:]"),
            TRACE,
            "leaves out the system prompt after a tool result",
        ),
    ],
)
def test_a_template_is_held_to_the_shapes_that_the_suite_sends(rig, change, openings, expected):
    profile = load_profile(install(rig, "hermes", change=change))
    # Every case also has the server deny, as b7880 does, that the template renders tools.
    (verdict,) = verdicts(profile, rig.folder, [{}], openings, template_has_tools=False)
    assert says_only(verdict, expected), verdict


def test_the_remedy_for_a_template_that_wants_the_user_first_works(rig):
    profile = Path(install(rig, "hermes", change=lambda template: USER_FIRST + SHORT_IDS + template))
    error = play(rig).error(1)
    assert "rejects an assistant who speaks first" in error and "set `template` to it" in error
    copy = re.search(r" is at (.*\.jinja)", error)[1]
    profile.write_text(f'{profile.read_text()}\ntemplate = "{copy}"')
    assert play(rig).outcomes == ["step_limit"]
