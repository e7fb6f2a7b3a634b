"""The rules of time limits, in process. tests/runner/test_limits.py plays them."""

from dataclasses import replace

import pytest

from rig.analysis.limits import Allowance, TimeLimits, has_work, is_spent, measured_limit, next_limit
from rig.schema.chat import Message
from rig.schema.episode import Episode, Limit, Outcome
from rig.schema.hardware import Speeds
from tests.support.runs import call

UNKNOWN = Speeds()
MEASURED = Limit(seconds=100, source="measured")


def took(seconds, outcome=Outcome.FAILED, task="1", **fields):
    return Episode(task, 0, outcome, charged_seconds=seconds, **fields)


def limits(history=(), task_timeout=None):
    return TimeLimits(history, 1000, task_timeout, UNKNOWN)


@pytest.mark.parametrize("outcome", [Outcome.FAILED, Outcome.TIMEOUT, Outcome.SERVER_ERROR])
def test_a_timeout_that_continues_counts_once_toward_the_limit(outcome):
    graded = [took(100 * number) for number in range(1, 6)]
    learning, before, after = limits(graded), took(1200, Outcome.TIMEOUT), took(2400, outcome)
    learning.learn(Episode(*before.key), before)
    assert learning.current(UNKNOWN) == limits([*graded, before]).current(UNKNOWN) != limits(graded).current(UNKNOWN)
    learning.learn(before, after)
    assert learning.current(UNKNOWN) == limits([*graded, after]).current(UNKNOWN)


def test_episodes_that_broke_early_do_not_shorten_the_limit():
    broken = [took(1, outcome) for outcome in (Outcome.SERVER_ERROR, Outcome.LOOP, Outcome.INTERRUPTED)] * 3
    assert limits([took(100)] * 5 + broken).current(UNKNOWN).seconds == 400


def test_the_limit_leaves_time_for_the_longest_pass_and_for_one_full_reply():
    quick = [took(10, Outcome.PASSED)] * 5
    assert measured_limit([*quick, took(900, Outcome.PASSED), took(5000)], UNKNOWN, 1000).seconds == 900
    assert measured_limit(quick, Speeds(decode_tps=2), 1000).seconds == 500


def test_a_first_limit_allows_for_slow_prefill_and_counts_only_calls_without_a_speed():
    quick, slow, unknown = (measured_limit([], Speeds(prefill_tps=tps, decode_tps=20), 1) for tps in (900, 90, None))
    assert quick.seconds < slow.seconds < unknown.seconds
    blind = measured_limit([], UNKNOWN, 1)
    assert not is_spent(blind, 10**9, blind.calls - 1) and is_spent(blind, 0, blind.calls)
    again = next_limit(took(5, Outcome.TIMEOUT, limit=blind, turns=blind.calls), blind)
    assert (again.seconds, again.calls) == (None, 2 * blind.calls)


def test_a_timeout_continues_under_a_longer_limit_and_a_stopped_episode_under_its_own():
    measured = limits([took(1000)] * 5)
    assert measured.limit_for(took(50, Outcome.INTERRUPTED, limit=MEASURED), UNKNOWN) == MEASURED
    assert measured.limit_for(took(100, Outcome.TIMEOUT, limit=MEASURED), UNKNOWN).seconds == 8000


def test_an_episode_that_was_stopped_with_no_time_left_gets_no_more():
    last = Limit(seconds=100, source="twice measured", final=True)
    stopped = took(100, Outcome.INTERRUPTED, limit=last, turns=Allowance().calls)
    assert limits().limit_for(stopped, UNKNOWN) == last
    assert limits(task_timeout=60).limit_for(stopped, UNKNOWN) == Limit.users(60)


def test_what_a_resume_would_play():
    timeout = took(60, Outcome.TIMEOUT, limit=Limit.users(60))
    assert [has_work(timeout, seconds) for seconds in (60, 61, None)] == [False, True, True]
    assert not has_work(replace(timeout, turns=Allowance().calls), None)
    assert [has_work(took(1, Outcome.SERVER_ERROR, resumable=each), None) for each in (True, False)] == [True, False]
    due = {outcome for outcome in Outcome if has_work(took(1, outcome), None)}
    assert due == {Outcome.NOT_RUN, Outcome.INTERRUPTED, Outcome.TIMEOUT}


def test_a_twin_that_has_taken_as_many_calls_as_a_pass_is_still_open():
    allowance = Allowance.shared_by([took(1, Outcome.PASSED, turns=190)])
    steps = (Message(speaker="tool", content="Done"), call())
    twins = [took(1, Outcome.TIMEOUT, turns=turns, steps=steps) for turns in (190, 191)]
    assert list(map(allowance.leaves_open, twins)) == [True, False]


def test_a_first_timeout_continues_once_however_much_it_has_generated():
    assert has_work(took(100, Outcome.TIMEOUT, limit=MEASURED, steps=(call(completion_tokens=10**6),)), None)
