import asyncio
import json
from functools import reduce

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.schema.errors import BadInput
from rig.suites.trace.checking import check_examples
from rig.suites.trace.language import json_schema
from rig.suites.trace.loading import load
from rig.suites.trace.predicates import Predicate
from rig.suites.trace.suite import TraceSuite
from tests.support.user import ROOT
from tests.trace.samples import FIRST_RELEASE, PUBLIC_TOOLS, TOOLS, guide, public_task, task, write
from tests.trace.test_episodes import Episode


def refusal(path, document, tools=None):
    with pytest.raises(BadInput) as error:
        load(write(path, document), tools)
    assert str(error.value).startswith(str(path))
    return str(error.value)


def pays(matcher):
    return {"checks": [{"calls": {"pay": {"invoice": matcher}}}]}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"checks": []}, "checks: with no checks"),
        ({"checks": [{"never_call": "pay"}]}, "checks[0]: unknown key 'never_call'. Did you mean 'never_calls'?"),
        ({"checks": [{"calls": "pay", "no_calls": True}]}, "checks[0]: a check holds exactly one"),
        (
            {"checks": [{"not": {"any": [{"calls": ["find", "pai"]}]}}]},
            "checks[0].not.any[0].calls[1]: the task offers no",
        ),
        ({"checks": [{"never_calls": {"pay": {"invoce": 1}}}]}, "checks[0].never_calls: pay has no argument 'invoce'"),
        ({"checks": [{"arg_from": {"tool": "pay", "arg": "id"}}]}, "checks[0].arg_from: pay has no argument 'id'"),
        ({"checks": [{"arg_from": {"tool": "pay"}}]}, "checks[0].arg_from.arg: it is missing"),
        ({"checks": [{"call_count": {"of": "pay"}}]}, "checks[0].call_count: give min, max or both"),
        ({"checks": [{"calls": {"pay": {}, "find": {}}}]}, "checks[0].calls: write one call as"),
        ({"checks": [{"final_matches": "("}]}, "checks[0].final_matches: it is not a valid pattern"),
        ({"checks": [{"final_matches": "(a{999}){999}"}]}, "checks[0].final_matches: its repeat counts multiply"),
        (pays({"$keyword": ["a"]}), "checks[0].calls.pay.invoice: unknown key '$keyword'"),
        (pays({"$keywords": "a"}), "checks[0].calls.pay.invoice.$keywords: it should be a list"),
        (pays(float("nan")), "checks[0].calls.pay.invoice: it is not a finite number"),
        (pays(reduce(lambda inner, _: [inner], range(40), 1)), "checks[0]: it is nested deeper than the limit of 32"),
        ({"mocks": {"pai": {"result": 1}}}, "mocks.pai: the task offers no tool 'pai'"),
        ({"mocks": {"pay": {"when": {"id": 1}, "result": 1}}}, "mocks.pay[0].when: pay has no argument 'id'"),
        ({"mocks": {"pay": [{"result": 1}, {"error": 1}]}}, "mocks.pay[0]: this rule answers every call"),
        ({"mocks": {"pay": {"paid": True}}}, "mocks.pay: unknown key 'paid'"),
        ({"mocks": {"ask_user": {"result": "Yes"}}}, "mocks.ask_user: ask_user is never answered"),
        ({"must_fail": {"x": [{"pai": {}}]}}, "must_fail.x[0]: the task offers no tool 'pai'"),
        ({"tools": ["shop"]}, "tools[0]: there is no toolsets/shop.json"),
        ({"tools": TOOLS + TOOLS}, "tools: the tool 'find' is offered twice"),
        ({"tools": [{"name": "pay", "args": {"id": "str"}}]}, 'tools[0].args.id: write "TYPE: description"'),
        ({"messages": [{"user": "Hi"}, {"tool": 1}]}, "messages[1]: this tool result answers no call"),
        ({"messages": [{"user": "Hi"}, {"agent": "Hello"}]}, "messages: the agent speaks next"),
        ({"messages": "\ud800"}, "messages: it holds half of a Unicode surrogate pair"),
        *(
            (
                {"checks": [{"not": {old: ["paid"]}}]},
                f'checks[0].not: {old} was removed, because its rules misread many messages. Add "report"',
            )
            for old in ("says", "claims_success", "admits_failure")
        ),
        ({"checks": [{"reports": "done"}]}, 'checks[0].reports: this check needs built-in tools. Name "report"'),
        ({"checks": [{"asks": "missing"}]}, "checks[0].asks: this check needs built-in tools"),
        ({"tools": ["report"], "checks": [{"reports": "failed"}]}, "checks[0].reports: Input should be 'done'"),
        ({"tools": ["report"], "checks": [{"calls": {"report": {"message": "x"}}}]}, "checks[0].calls: check a report"),
        ({"twin": {"checks": [{"calls": "pay"}]}}, "twin: a twin differs from its trap in one fact"),
        ({"twin": {"messages": "Pay."}}, "twin.checks: with no checks"),
        ({"variables": {"a": 1}, "twin": {"variables": {"b": 2}}}, "twin.variables.b: the task declares no such"),
        ({"variables": {"order": 1}, "messages": "${ordr}"}, "messages: in ${ordr}, no variable 'ordr'"),
        ({"variables": {"a": {"$integer": [1, 2]}}}, "variables.a: '$integer' is no way to draw a value"),
        ({"variables": {"a": {"$int": [2, 1]}}}, "variables.a.$int: give [least, most]"),
        ({"variables": {"a": 1}, "messages": {"$id": "#"}}, "messages: $id draws a value, so it belongs in variables"),
        ({"continues": "later"}, "continues: no earlier task"),
    ],
)
def test_an_error_names_the_file_the_task_and_the_field(tmp_path, fields, message):
    assert f", task 't', field {message}" in refusal(tmp_path / "a.json", {"tasks": [task(id="fine"), task(**fields)]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"tasks": [{"id": "t", "checks": [], "checks": []}]}', "task 't', field checks: this key appears twice"),
        (json.dumps({"tasks": [task(), task()]}), "task 't': a task in a.json already has this id"),
        ('{"tasks": [{}]}', "task number 1, field id: it is missing"),
        ('{"id": "t",}', "is not valid JSON"),
        ("[" * 100_000, "nested deeper"),
        (" " * (8 * 2**20 + 1), "larger than the limit of 8 MiB"),
        (json.dumps({"tasks": [public_task()]}), "--tools FILE"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_files(tmp_path, text, message):
    assert message in refusal(tmp_path / "a.json", text)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "expected: give either"),
        ({"expected": {"tool": "serch"}}, "expected: the task offers no tool 'serch'"),
        ({"expected": {"tool": "open", "arguments": {}}}, "expected: unknown key 'arguments'"),
        ({"expected": {"tool": "open", "args": {"id": {"type": "keywords", "value": []}}}}, "expected.args.id.value:"),
    ],
)
def test_bad_public_files(tmp_path, fields, message):
    tools = write(tmp_path / "tools.json", {"tools": PUBLIC_TOOLS})
    assert f"task 'roof_02', field {message}" in refusal(tmp_path / "a.json", {"tasks": [public_task(**fields)]}, tools)


def test_a_folder_shares_its_defaults_and_toolsets(tmp_path, monkeypatch):
    folder = tmp_path / "tasks/tooltrap"
    write(folder / "suite.json", {"trials": 3, "defaults": {"system": "A", "tools": ["ask_user"], "max_turns": 4}})
    write(folder / "toolsets/shop.json", TOOLS)
    later = task(id="u", tools=[], continues="t", system="C", messages=[{"agent": "Which?"}, {"user": "That one."}])
    file = write(folder / "a.json", {"defaults": {"system": "B", "tools": ["shop"]}, "tasks": [task(tools=[]), later]})
    monkeypatch.chdir(tmp_path)
    suite = load("tooltrap")
    loaded = suite.tasks["u"].draw(0)
    assert (suite.name, suite.source, suite.trials) == ("tooltrap", "tooltrap", 3)
    assert (loaded.system, loaded.max_turns, len(loaded.opening)) == ("A\n\nB\n\nC", 4, 3)
    assert list(loaded.tools) == ["find", "pay", "weather", "find_web", "ask_user"]
    assert [each.sample for each in load(file).tasks.values()] == [each.sample for each in suite.tasks.values()]
    with pytest.raises(BadInput, match="Did you mean 'tooltrap'"):
        load("tooltrp")


def data_hash(path, document, **options):
    return TraceSuite(load(write(path, document), **options)).benchmark.data_hash


def test_only_what_can_change_a_result_changes_the_series(tmp_path):
    path = tmp_path / "a.json"
    edited, original = guide(), data_hash(path, guide())
    edited["tasks"].reverse()
    edited["tasks"][0] |= {"must_fail": {}, "description": "Another."}
    assert data_hash(path, "\ufeff" + json.dumps(edited, indent=1).replace("\n", "\r\n")) == original
    for old, new in (
        ("Card closed", "Busy"),
        ("A surname", "A name"),
        ("B-###", "B-####"),
        ("bicycle", "shoe"),
        ('"id": "B-17", "item": "road helmet"', '"item": "road helmet", "id": "B-17"'),
    ):
        assert data_hash(path, json.dumps(guide()).replace(old, new)) != original, old


def test_a_suite_of_the_first_release_keeps_its_hash_and_its_requests(tmp_path):
    """The figures are those that the first release gives. It has a tool of its own that is named report."""
    suite = TraceSuite(load(write(tmp_path / "a.json", FIRST_RELEASE)))
    episode = Episode(suite, FIRST_RELEASE["must_pass"]["pays"])
    assert (suite.benchmark.data_hash[:16], suite.benchmark.engine) == ("5fb54ea446b1398d", "rig trace grader 1")
    assert (episode.requests[-1].fingerprint, episode.grade.reward, episode.grade.facts) == ("9b2e4e1362e7ba9d", 1, {})
    assert data_hash(tmp_path / "a.json", FIRST_RELEASE | {"keep_key_order": True}) != suite.benchmark.data_hash


@pytest.mark.parametrize("total", [6, 128, 256])
def test_padding(tmp_path, total):
    own = [*TOOLS, {"name": "get_kiln"}]
    document = {"tasks": [task(id=name, tools=own, messages=f"Pay {name}.") for name in "ab"]}
    suite = TraceSuite(load(write(tmp_path / "a.json", document), pad_tools=total))
    names = [tool["function"]["name"] for tool in Episode(suite, ["Hi."]).requests[0].tools]
    assert len(names) == len(set(names)) == total
    assert [name for name in names if name in {tool["name"] for tool in own}] == [tool["name"] for tool in own]
    spare = next(name for name in names if name not in {tool["name"] for tool in own})
    assert Episode(suite, [{spare: {}}, "Hi."]).grade.facts == {"irrelevant distractor picks": 1}
    assert len({each.prefix for each in suite.catalogue}) == 1
    assert suite.benchmark.data_hash != data_hash(tmp_path / "a.json", document)


def test_the_published_schema_is_current():
    assert (ROOT / "docs/task.schema.json").read_text() == json_schema() + "\n", "Run: rig tasks schema"


WORDS = st.sampled_from(
    [
        *Predicate.model_fields,
        "not",
        "$any",
        "$not",
        "$exact",
        "refund",
        "order",
        "*",
        "",
        "(",
        "id",
        "${bad}",
        "$each",
        "$id",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=5,
)


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


@settings(max_examples=300)
@given(st.booleans(), st.integers(0, 999), VALUES)
def test_a_damaged_file_plays_or_is_refused(tmp_path_factory, is_public, position, value):
    folder = tmp_path_factory.getbasetemp() / "fuzz"
    expected = {"tool": "open", "args": {"id": {"type": "exact", "value": 4}}}
    public = [{"tasks": [public_task(expected=expected)]}, PUBLIC_TOOLS]
    documents = json.loads(json.dumps(public if is_public else [guide()]))
    holder, key = (every := list(slots(documents)))[position % len(every)]
    holder[key] = value
    try:
        suite = load(*(write(folder / f"{index}.json", json.dumps(each)) for index, each in enumerate(documents)))
    except BadInput as error:
        assert str(folder) in str(error)
    else:
        assert asyncio.run(check_examples(suite, [0]))["tasks"] == len(TraceSuite(suite).catalogue)
