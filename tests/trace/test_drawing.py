"""Variables and twins."""

import asyncio
import json
import re
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.schema.episode import EpisodeOver
from rig.schema.record import digest
from rig.suites.trace.documents import Flaw
from rig.suites.trace.drawing import Draw
from rig.suites.trace.functions import FUNCTIONS, plain
from rig.suites.trace.loading import load
from rig.suites.trace.sizes import tokens_in
from rig.suites.trace.suite import TraceSuite
from tests.trace.samples import guide, task, write
from tests.trace.test_episodes import Episode

SEEDS = st.integers(0, 1_000_000)
EVERY_KIND = {
    "id": {"$id": "AB-#{3}@%*"},
    "alike": {"$like": "${id}"},
    "digits": {"$list": {"$id": "#"}, "count": 7},
    "who": {"$name": "person"},
    "names": [{"$name": kind} for kind in ("full", "first", "last", "company", "place")],
    "numbers": {"$list": {"$int": [0, 20], "step": 5, "distinct": "n"}, "count": 5},
    "price": {"$amount": [1, 2]},
    "day": {"$date": ["2026-01-05", "2026-03-01"], "step": 7},
    "size": {"$choice": [{"name": "small", "kg": 1}, {"name": "large", "kg": 9}]},
    "two": {"$shuffle": [1, 2, 3], "count": 2},
    "rows": {"$list": {"n": "${index}"}, "count": 100, "insert": ["first", "second"], "at": [0.4, 0.6]},
    "notes": {"$filler": "notes", "tokens": 500, "insert": ["It is ${id}."]},
    "log": {"$filler": "log", "count": 3},
}


def drawn(variables, seed=0):
    return plain(Draw(seed, "t").values(variables, {}))


@settings(max_examples=40)
@given(SEEDS)
def test_each_value_keeps_to_its_declaration(seed):
    got = drawn(EVERY_KIND, seed)
    assert all(re.fullmatch(r"AB-\d{3}[A-Z][0-9a-f][A-Z\d]", got[name]) for name in ("id", "alike"))
    assert sum(first != second for first, second in zip(got["id"], got["alike"], strict=True)) in (1, 2)
    assert (len(set(got["digits"]) - {"0"}), sorted(got["numbers"]), len(set(got["two"]))) == (7, [0, 5, 10, 15, 20], 2)
    assert 1 <= got["price"] == round(got["price"], 2) <= 2
    assert date.fromisoformat(got["day"]).weekday() == 0
    assert 40 <= got["rows"].index("first") < got["rows"].index("second") <= 61
    assert 480 <= tokens_in(got["notes"]) <= 560
    assert got["notes"].count(got["id"]) == 1


def test_a_seed_gives_the_same_values_everywhere():
    assert digest(drawn(EVERY_KIND, 7))[:16] == "e1b5015a1c08373b", "Raise drawing.VERSION."
    assert drawn({"extra": {"$int": [1, 9]}} | EVERY_KIND, 7)["price"] == drawn(EVERY_KIND, 7)["price"]


@settings(max_examples=40)
@given(SEEDS)
def test_a_twin_differs_only_in_its_fact_even_where_values_are_scarce(seed):
    variables, draw = {"fact": {"$id": "#"}, "rest": {"$list": {"$id": "#"}, "count": 6}}, Draw(seed, "t")
    assert draw.values(variables, {"fact": "none"})["rest"] == drawn(variables, seed)["rest"]


@pytest.mark.parametrize(
    ("expression", "value"),
    [("-7.5 // 2", -4), ("-7.5 % 2", 0.5), ("-7 % 2", 1), ("'' or 'x'", "x"), ("1 and []", []), ("1 or 1 / 0", 1)],
)
def test_expressions_mean_what_they_do_in_python(expression, value):
    assert drawn({"x": f"${{{expression}}}"}, 0)["x"] == value


@pytest.mark.parametrize(
    ("said", "varies"),
    [("${fixed}", False), ("${rows}", False), ("${id}", True), ("${derived.a}", True), ("${buried}", True)],
)
def test_a_task_varies_only_if_the_agent_sees_a_drawn_value(tmp_path, said, varies):
    """Or greedy trials of one problem would count as new evidence."""
    rows = {"$list": "${fixed}", "count": 2}
    variables = {"id": {"$id": "##"}, "fixed": "x", "derived": {"a": "${id}"}, "rows": rows}
    variables["buried"] = rows | {"insert": ["y"]}
    suite = TraceSuite(load(write(tmp_path / "a.json", task(variables=variables, messages=f"Pay {said}."))))
    assert suite.catalogue[0].varies == varies


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("${0.1 + 0.2}", 0.3),
        ("$${price * 2}, ${money(price * 1000)}", "$2.50, 1,250.00"),
        ("${round(2.5)} ${round(1 / 3, 2)} ${ceil(7 / 2)} ${7 // 2}", "3 0.33 4 3"),
        ("${sum([row.n * 2 for row in rows if row.id != 'b'])}", 2),
        ("${rows.id} and ${sorted(rows, 'n')[-1].id}", "a, b and b"),
        ("${format(day + 2, '%A %-d %B %Y')}", "Sunday 1 March 2026"),
        (["${month_start(day, 1) - 1}", "${day - week_start(day)}", "${clock(545)}"], ["2026-02-28", 4, "09:05"]),
        ("${'x' if price > 1 and not false else null}", "x"),
        ([0, {"$each": "${rows}", "as": "row", "give": {"${row.id}": "${index}"}}], [0, {"a": 0}, {"b": 1}]),
        ("${{amount}} ${'$'}{x}", "${{amount}} ${x}"),
    ],
)
def test_expressions(template, value):
    known = {"price": 1.25, "rows": [{"id": "a", "n": 1}, {"id": "b", "n": 5}], "day": "${date('2026-02-27')}"}
    assert drawn(known | {"it": template})["it"] == value


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"a": "${__import__('os')}"}, "no function"),
        ({"a": "${''.__class__}"}, "only a record has a field"),
        ({"a": "${9 ** 9 ** 9}"}, "not among the forms"),
        ({"a": "${'x' * 999999999999}"}, "wrong kind or size"),
        ({"a0": "x" * 999} | {f"a{n + 1}": [f"${{a{n}}}"] * 9 for n in range(30)}, "limit of 1,000,000 steps"),
        ({"a": {"$list": {"$list": "x" * 999, "count": 9999}, "count": 9999}}, "limit of 1,000,000 steps"),
        ({"a0": 1} | {f"a{n + 1}": [f"${{a{n}}}"] for n in range(99)}, "nested deeper"),
        ({"a": {"$list": {"$id": "#"}, "count": 10}}, "too few different values"),
    ],
)
def test_a_file_can_neither_run_code_nor_take_much(variables, message):
    with pytest.raises(Flaw) as flaw:
        drawn(variables)
    assert message in flaw.value.message


EXPRESSIONS = st.recursive(
    st.sampled_from(["0", "-3", "2.5", "1e999", "'%'", "null", "true", "[]", "who", "day", "price", "two", "size"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [f"({{}} {sign} {{}})" for sign in ("+", "-", "*", "/", "//", "%", "<", "in")]
            + ["{}[{}]", "{}[{}:]", "({}).kg", "[{} for x in {}]"]
            + [name + arguments for name in FUNCTIONS for arguments in ("({})", "({}, {})")]
        ),
        inner,
        inner,
    ),
    max_leaves=4,
)


@settings(max_examples=400)
@given(EXPRESSIONS)
def test_any_expression_gives_json_or_is_refused(expression):
    known = {name: EVERY_KIND[name] for name in ("who", "day", "price", "two", "size")}
    try:
        values = drawn(known | {"it": f"${{{expression}}}"})
    except Flaw as flaw:
        assert flaw.place == ("variables", "it")
    else:
        json.dumps(values, allow_nan=False)


def test_a_twin_is_a_task_that_opens_as_its_trap_does(tmp_path):
    loaded = load(write(tmp_path / "a.json", guide()))
    trap, twin, fixed = TraceSuite(loaded).catalogue
    assert (trap.twin_of, twin.twin_of, trap.varies, fixed.varies) == (None, trap.id, True, False)
    assert trap.prefix == twin.prefix == fixed.prefix is not None
    openings = [[loaded.tasks[each.id].draw(seed).opening[0].content for seed in range(10)] for each in (trap, twin)]
    assert openings[0] == openings[1]
    assert len(set(openings[0])) == 10


def test_filler_is_measured_and_not_recorded(tmp_path):
    variables = {"code": {"$id": "###"}, "notes": {"$filler": "notes", "tokens": 4000, "insert": ["${code}"]}}
    fields = {"mocks": {"find": {"result": "${notes}"}}, "must_pass": {"x": [{"find": {"query": "x"}}, "Found."]}}
    suite = TraceSuite(load(write(tmp_path / "a.json", task(variables=variables, groups={"tier": "hard"}, **fields))))
    [described], [again] = (asyncio.run(suite.describe(["t"])) for _ in range(2))
    assert 4400 < described.context_tokens < 6000 and again is described
    assert re.fullmatch(r"\(.* characters, with inserts at \d+\)", suite.drawn("t", 3)["notes"])
    assert suite.drawn("t", 3)["code"] in Episode(suite, fields["must_pass"]["x"], seed=3).results[0][0]


def test_a_chain_shares_its_variables(tmp_path):
    first = task(id="a", variables={"id": {"$id": "#{9}"}}, messages="Find ${id}.")
    then = task(id="b", continues="a", messages=[{"agent": "Found."}, {"user": "Pay ${id}."}])
    tasks = load(write(tmp_path / "a.json", {"tasks": [first, then]})).tasks
    number = tasks["a"].draw(5).drawn["id"]
    assert [each.content for each in tasks["b"].draw(5).opening] == [f"Find {number}.", "Found.", f"Pay {number}."]


def test_a_draw_that_cannot_be_made_is_a_grader_error(tmp_path):
    variables = {"n": {"$int": [0, 9]}, "share": "${1 / n}"}
    template = load(write(tmp_path / "a.json", task(variables=variables))).tasks["t"]
    with pytest.raises(EpisodeOver, match=r"with seed \d+, field variables.share: .* divides by zero"):
        for seed in range(200):
            template.draw(seed)
