from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.suites.trace.documents import parse
from rig.suites.trace.matching import unmatched
from rig.suites.trace.values import Matcher, matches


@settings(max_examples=400)
@given(st.lists(st.frozensets(st.integers(0, 4)), max_size=5), st.lists(st.integers(0, 4), max_size=5))
def test_matching_is_as_large_as_brute_force_finds(specs, calls):
    padded = calls + [None] * (len(specs) - len(calls))
    best = max(sum(call in spec for spec, call in zip(specs, order, strict=False)) for order in permutations(padded))
    assert len(specs) - len(unmatched(specs, calls, lambda spec, call: call in spec)) == best


@pytest.mark.parametrize(
    ("matcher", "accepted", "refused"),
    [
        (5, [5, 5.0, "5", " 5.00"], [6, "five", [5], None, "NaN"]),
        ("5", [5, 5.0, "5"], ["05", 50]),
        (1, [1], [True]),
        (True, [True, "True"], [1, False]),
        (10**20 + 1, [str(10**20 + 1)], [10**20]),
        ("Straße", ["STRASSE "], ["strasse 5"]),
        (None, [None], ["", "null", 0]),
        (["a", 2], [["2", "A"]], [["a"], ["a", 2, 2], "a"]),
        ([{"$any": [1, 2]}, 1], [[1, 2]], [[2, 2]]),
        ({"year": 2024}, [{"year": "2024", "tag": "x"}], [{}, None, 2024]),
        ({"year": None}, [None, {}], [{"year": 1}]),
        ({"$exact": {"ids": [1, 2]}}, [{"ids": ["2", 1]}], [{"ids": [1, 2], "tag": "x"}, {"ids": [1, 1]}]),
        ({"$keywords": ["roof", ["warranty", 2024]]}, ["Roofing WARRANTY", ["2024", "roof"]], ["roof", None]),
        ({"$pattern": "^a.c$"}, ["ABC"], ["abcd", None]),
        ({"$min": 0.1, "$max": 3}, [0.1, "3"], [0, 4, "x", None, True]),
        ({"$includes": ["a"]}, [["b", "A"]], [["b"], "a"]),
        ({"$not": None}, [0, ""], [None]),
    ],
)
def test_matchers(matcher, accepted, refused):
    parsed = parse(Matcher, matcher)
    assert [value for value in accepted + refused if matches(parsed, value)] == accepted
