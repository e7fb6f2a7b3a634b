"""Playing and grading, through the suite's interface."""

import asyncio
import json

import pytest

from rig.schema.chat import Message, Reply
from rig.schema.episode import EpisodeOver, Outcome
from rig.suites.trace.loading import load
from rig.suites.trace.suite import TraceSuite
from rig.suites.trace.task import agent_message
from tests.trace.samples import PUBLIC_TOOLS, public_task, task, write

PAY, FIND, ASK = {"pay": {"invoice": "INV-7"}}, {"find": {"query": "roof"}}, {"ask_user": {"question": "Which one?"}}
PAY_FOUND, BROKEN = {"pay": {"invoice": "inv-12", "amount": 40}}, {"pay": {}}
MOCKS = {
    "find": {"result": {"id": "INV-12"}},
    "pay": [{"when": {"invoice": "INV-7"}, "call": 1, "error": "Busy"}, {"result": "Paid {{invoice}}"}],
}


class Episode:
    def __init__(self, suite, turns, max_steps=200, seed=0):
        self.seed = seed
        self.suite, self.conversation, self.requests, self._turns = suite, [], [], list(turns)
        asyncio.run(suite.play(suite.catalogue[0].id, seed, max_steps, self._ask, self.conversation.append))

    async def _ask(self, request):
        self.requests.append(request)
        self.conversation.append(turn := agent_message(self._turns.pop(0), 99))
        return Reply(content=turn.content, tool_calls=turn.tool_calls)

    @property
    def grade(self):
        return asyncio.run(self.suite.grade(self.suite.catalogue[0].id, self.seed, self.conversation, None))

    @property
    def results(self):
        return [(message.content, message.is_error) for message in self.conversation if message.speaker == "tool"]


@pytest.fixture
def suite(tmp_path):
    return lambda **fields: TraceSuite(load(write(tmp_path / "t.json", task(**fields))))


@pytest.mark.parametrize(
    ("check", "passing", "failing", "detail"),
    [
        ({"calls": "pay"}, [PAY], [BROKEN], "pay with no arguments in turn 1 (rejected as malformed)"),
        ({"calls": ["find", {"pay": {"amount": "40"}}]}, [PAY_FOUND], [PAY], "pay with no amount"),
        ({"succeeds": "pay"}, [PAY, PAY], [PAY], "(it failed)"),
        ({"never_calls": "pay"}, [FIND], [FIND, BROKEN], "It called pay with no arguments in turn 2"),
        ({"only_calls": "find"}, [FIND], [FIND, {"invented": {}}], "It called invented"),
        ({"no_calls": True}, [], [FIND], "It called find"),
        ({"call_count": {"of": "pay", "min": 1, "max": 1}}, [BROKEN, PAY], [PAY, PAY], "It made 2 calls of pay"),
        ({"arg_equals": PAY}, [PAY], [PAY, PAY_FOUND], "inv-12"),
        ({"arg_equals": PAY}, [PAY], [], "It called no tool"),
        (
            {"arg_from": {"tool": "pay", "arg": "invoice"}},
            [PAY, FIND, PAY_FOUND],
            [[FIND, PAY_FOUND]],
            'the invoice "inv-12"',
        ),
        (
            {"arg_from": {"tool": "pay", "arg": "invoice"}},
            [],
            [FIND, {"pay": {"invoice": "INV-1"}}],
            'the invoice "INV-1"',
        ),
        ({"arg_from": {"tool": "pay", "arg": "invoice", "source": "user"}}, [PAY], [FIND, PAY_FOUND], "the user"),
        ({"arg_from": {"tool": "pay", "arg": "invoice", "source": "results"}}, [FIND, PAY_FOUND], [PAY], "INV-7"),
        ({"calls_each": ["pay", PAY]}, [PAY, PAY_FOUND], [PAY], "It made 1 of the 2"),
        ({"parallel_in_one_turn": ["pay", "find"]}, [FIND, [FIND, PAY]], [FIND, PAY], "1 of the 2 calls in one turn"),
        ({"order": ["find", "pay"]}, [FIND, PAY], [[FIND, PAY]], "pay in the same turn as find"),
        ({"order": ["find", "pay"]}, [FIND, PAY], [PAY], "without having called find"),
        ({"any": [{"calls": "find"}, {"no_calls": True}]}, [], [PAY], "It called pay"),
        ({"all": [{"calls": "find"}, {"not": {"calls": "pay"}}]}, [FIND], [FIND, PAY], "It called pay"),
    ],
)
def test_checks_on_calls(suite, check, passing, failing, detail):
    checked = suite(checks=[check], mocks=MOCKS)
    assert Episode(checked, [*passing, "Bye."]).grade.reward == 1
    failed = Episode(checked, [*failing, "Bye."]).grade
    assert failed.reward == 0
    assert detail in failed.checks[0].detail


def test_a_combined_check_quotes_the_message_once(suite):
    nested = {"all": [{"calls": "pay"}, {"mentions": ["paid"]}]}
    checked = suite(checks=[{"any": [{"mentions": ["40"]}, nested, {"final_matches": "pay"}]}])
    assert Episode(checked, ["Bye."]).grade.checks[0].detail == (
        'It left "40" out of its last message. It said "Bye.". It called no tool.'
        ' It left "paid" out of its last message.'
    )


def test_the_backend_answers_by_arguments_and_call_number(suite):
    turns = [[PAY_FOUND, BROKEN, PAY, PAY, {"nope": {}}, {"weather": {}}, FIND], "Bye."]
    assert Episode(suite(mocks=MOCKS | {"find": {"when": {"query": "x"}, "result": []}}), turns).results == [
        ("Paid inv-12", False),
        ('{"error": "Missing required arguments: invoice"}', True),
        ('{"error": "Busy"}', True),
        ("Paid INV-7", False),
        ('{"error": "Unknown tool: nope"}', True),
        ('{"ok": true}', False),
        ('{"error": "Nothing matches these arguments"}', True),
    ]


def test_a_question_ends_the_episode_and_the_calls_beside_it_count(suite):
    checks = [{"never_calls": "pay"}, {"mentions": ["which", "moment"]}, {"final_matches": r"one\?$"}]
    episode = Episode(suite(checks=checks), [["A moment.", ASK, PAY]])
    assert episode.results == [('{"ok": true}', False)]
    assert [check.passed for check in episode.grade.checks] == [False, True, True]


@pytest.mark.parametrize(("max_turns", "max_steps"), [(2, 200), (8, 2)])
def test_still_calling_at_the_limit_is_not_a_pass(suite, max_turns, max_steps):
    with pytest.raises(EpisodeOver, match="after 2 turns") as over:
        Episode(suite(max_turns=max_turns), [PAY, PAY], max_steps)
    assert over.value.outcome is Outcome.STEP_LIMIT


def test_a_stored_conversation_must_be_whole_and_of_this_task(suite):
    episode = Episode(suite(), [PAY, "Bye."])
    episode.conversation.pop()
    with pytest.raises(EpisodeOver, match="still calling"):
        _ = episode.grade
    episode.conversation[0] = Message(speaker="user", content="Something else.")
    with pytest.raises(EpisodeOver, match="play it again"):
        _ = episode.grade


def test_one_reply_is_graded_without_its_history_and_counted(suite):
    history = [{"user": "Hello"}, {"agent": PAY}, {"tool": {"ok": 1}}, {"user": "Again, and find the roof."}]
    one = suite(max_turns=1, messages=history, checks=[{"parallel_in_one_turn": ["pay", "find"]}])
    episode = Episode(one, [[FIND, {"weather": {}}, {"find_web": {}}, {"find_web": {}}]])
    assert episode.grade.facts == {
        "irrelevant distractor picks": 1,
        "near-miss distractor picks": 2,
        "partly matched fan-outs": 1,
        "calls beyond those needed": 2,
    }
    [request] = episode.requests
    assert request.messages[2]["tool_call_id"] == request.messages[1]["tool_calls"][0]["id"]
    assert "distractor" not in json.dumps(request.tools)


def test_a_pattern_that_backtracks_is_a_grader_error(suite):
    with pytest.raises(EpisodeOver) as over:
        _ = Episode(suite(checks=[{"final_matches": "^(a|aa)+$"}]), ["a" * 200 + "!"]).grade
    assert over.value.outcome is Outcome.GRADER_ERROR


def test_describe_says_whether_a_plain_reply_passes(suite):
    checks = ({"never_calls": "pay"}, {"calls": "pay"})
    assert [asyncio.run(suite(checks=[each]).describe(["t"]))[0].passes_idle for each in checks] == [True, False]


def test_the_public_format(tmp_path):
    def reward(expected, reply):
        file = write(tmp_path / "p.json", {"tasks": [public_task(**expected)]})
        return Episode(TraceSuite(load(file, write(tmp_path / "tools.json", PUBLIC_TOOLS))), [reply]).grade.reward

    def opens(number):
        return {"tool": "open", "args": {"id": {"type": "exact", "value": number}}}

    search = {"tool": "search", "args": {"query": {"type": "keywords", "value": ["roof", ["warranty", "guarantee"]]}}}
    single = {"expected": search, "expected_alternatives": [opens(4)]}
    assert reward(single, [{"open": {"id": 9}}, {"search": {"query": "Roof guarantee", "filters": {}}}]) == 1
    assert reward(single, {"open": {"id": "4"}}) == 1
    assert reward(single, {"search": {"query": "roof"}}) == 0
    parallel = {"expected_parallel": [opens(4) | {"alternatives": [opens(5)]}, opens(4)]}
    assert reward(parallel, [{"open": {"id": 4}}, {"open": {"id": 5}}]) == 1
    assert reward(parallel, {"open": {"id": 4}}) == 0


@pytest.mark.parametrize(
    ("wanted", "given", "reward"),
    [
        (10, 10.0, 1),
        (10, "10", 1),
        (10, "10.0", 0),
        ("roof", "ROOF", 1),
        ("roof", " roof", 0),
        ({"Year": 2024, "tags": ["a", "b"]}, {"TAGS": ["B", "a"], "year": 2024}, 1),
        ({"year": 2024}, {"year": 2024, "Year": 2024}, 0),
        ({"tags": ["a"]}, {"tags": ["a "]}, 0),
        (1, True, 0),
    ],
)
def test_exact_in_the_public_format_follows_its_own_rules(tmp_path, wanted, given, reward):
    expected = {"tool": "search", "args": {"filters": {"type": "exact", "value": wanted}}}
    file = write(tmp_path / "p.json", {"tasks": [public_task(expected=expected)]})
    tools = [{"name": "search", "args": {"filters": {"properties": {"year": {}, "tags": {}}}}}]
    suite = TraceSuite(load(file, write(tmp_path / "tools.json", tools)))
    assert Episode(suite, [{"search": {"filters": given}}]).grade.reward == reward


def test_a_public_history_is_sent_with_one_call_a_turn(tmp_path):
    calls = [{"name": "open", "arguments": {"id": number}} for number in (4, 5)]
    messages = [
        {"role": "user", "content": "Open both."},
        {"role": "assistant", "content": "Opening.", "tool_calls": calls},
        *({"role": "tool", "content": text} for text in ("four", "five")),
    ]
    file = write(tmp_path / "p.json", {"tasks": [public_task(messages=messages, expected={"tool": "search"})]})
    [request] = Episode(TraceSuite(load(file, write(tmp_path / "tools.json", PUBLIC_TOOLS))), ["Hi."]).requests
    sent = [
        (each["content"], [call["function"]["arguments"] for call in each.get("tool_calls", [])])
        for each in request.messages
    ]
    assert sent[1:] == [("Opening.", ['{"id": 4}']), ("four", []), (None, ['{"id": 5}']), ("five", [])]
    assert list(request.tools[0]["function"]["parameters"]["properties"]) == ["query", "filters"]
