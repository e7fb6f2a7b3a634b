import json
import re

from tests.support.user import ROOT

TOOLS = [
    {"name": "find", "args": {"query": "string", "limit?": "integer", "tags?": "string[]"}},
    {"name": "pay", "args": {"invoice": "string: Its id.", "amount?": "number"}},
    {"name": "weather", "distractor": "irrelevant"},
    {"name": "find_web", "distractor": "near_miss"},
]
PUBLIC_TOOLS = [
    {"type": "function", "function": {"name": "search", "parameters": {"properties": {"query": {}, "filters": {}}}}},
    {"type": "function", "function": {"name": "open", "parameters": {"properties": {"id": {}}, "required": ["id"]}}},
]
FIRST_RELEASE = {
    "id": "t",
    "messages": [
        {"user": "Pay ${INV}."},
        {"agent": [{"find": {"query": "a", "limit": 1}}, {"weather": {}}]},
        {"tool": {"z": 1, "a": 2}},
        {"tool": "Dry."},
    ],
    "tools": [*TOOLS, {"name": "report", "args": {"text": "string"}, "result": {"z": 1, "a": 2}}, "ask_user"],
    "mocks": {"pay": {"when": {"invoice": {"$exact": "7"}}, "result": {"paid": "${{amount}}", "at": 1.0}}},
    "checks": [{"calls": {"report": {"text": "x"}}}, {"mentions": ["paid"]}],
    "must_pass": {"pays": [{"pay": {"invoice": "7", "amount": 4}}, {"report": {"text": "x"}}, "Paid."]},
}


def guide():
    """The example file of the guide, so that the guide stays true."""
    return json.loads(re.search(r"```json\n(.*?)```", (ROOT / "docs/tasks.md").read_text(), re.DOTALL)[1])


def task(**fields):
    return {"id": "t", "messages": "Pay INV-7.", "tools": [*TOOLS, "ask_user"], "checks": [{"calls": "pay"}]} | fields


def public_task(**fields):
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Find the roof papers."},
        {"role": "assistant", "content": None, "tool_calls": [{"name": "search", "arguments": {"query": "roof"}}]},
        {"role": "tool", "content": '{"hits": [4, 5]}'},
    ]
    return {
        "task_id": "roof_02",
        "scenario_id": "roof",
        "step": 2,
        "scoring_weights": {},
        "messages": messages,
    } | fields


def write(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(document if isinstance(document, str) else json.dumps(document), encoding="utf-8")
    return str(path)
