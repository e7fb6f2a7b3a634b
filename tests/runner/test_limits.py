import itertools
import time
from datetime import datetime

import pytest

from rig.analysis.limits import measured_limit, next_limit
from rig.cli.deadline import parse_deadline
from rig.runner.repetition import RepetitionGuard
from rig.schema.chat import Reply, ToolCall
from rig.schema.episode import Episode, EpisodeOver, Limit, Outcome
from rig.schema.errors import BadInput
from rig.schema.hardware import Speeds
from tests.support.model_server import Says
from tests.support.runs import call
from tests.support.user import EASY, HARD, chat, fresh_words


def took(seconds, outcome=Outcome.FAILED, **fields):
    return Episode("1", 0, outcome, charged_seconds=seconds, **fields)


@pytest.mark.parametrize("arguing", [(0, 1), (3, 4), (1, 3)])
def test_the_motivating_night(rig, arguing):
    """Three tasks finish in 16, 22 and 21 turns, and two argue in ever-new words."""
    scenarios, lengths = [], iter([8, 11, 10])
    turns = [999 if place in arguing else next(lengths) for place in range(5)]

    def user(asked):
        if asked.messages[0] not in scenarios:
            scenarios.append(asked.messages[0])
        return "###STOP###" if asked.turn >= turns[scenarios.index(asked.messages[0])] else None

    rig.serve(chat(999, user=user))
    result = rig.run("--tasks", "0,1,4,6,10").json
    assert (result["passed"], result["scored"], result["pass_rate_max"]) == (3, 5, 1)
    assert result["outcomes"] == {"passed": 3, "timeout": 2}

    events = rig.journal()
    starts = [place for place, event in enumerate(events) if event["event"] == "started"]
    first_pass = sum(event["event"] == "called" for event in events[: starts[5]])
    tau2_run = 17 + 23 + 21 + 2 * 200
    assert (len(starts), first_pass) == (7, 17 + 23 + 21 + 2 * 80)
    assert first_pass <= 0.65 * tau2_run


def test_a_parked_episode_continues_where_it_stopped_after_the_others(rig):
    def user(asked):
        return "###STOP###" if asked.messages[0] != server.requests[0].messages[0] and asked.turn else None

    server = rig.serve(chat(50, user=user))
    result = rig.run("--tasks", f"{EASY[0]},{EASY[1]}")
    long, short = (each["task"] for each in result.json["episodes"])
    ended = [(each["task"], each["outcome"]) for each in rig.journal(event="ended")]
    assert ended == [(long, "timeout"), (short, "passed"), (long, "passed")]
    assert len(server.requests) == 101 + 3


def test_earlier_runs_of_the_series_set_the_limit_and_the_forecast(rig):
    rig.serve(chat())
    new = rig.run("--limit", "5")
    again = rig.run("--tasks", HARD[0], out="runs/b")
    assert "No forecast" in new.err and "from 5 episodes of series" in again.err
    assert new.json["episodes"][4]["limit"]["calls"] == 80
    assert again.json["episodes"][0]["limit"]["calls"] is None


def test_a_slow_quant_gets_as_much_work_as_a_fast_one():
    fast, slow = (measured_limit([], Speeds(prefill_tps=10 * tps, decode_tps=tps), 1000) for tps in (60, 20))
    assert slow.seconds == pytest.approx(3 * fast.seconds)


def test_cut_episodes_keep_the_limit_from_ratcheting_down():
    quick = [took(100)] * 5
    assert measured_limit(quick, Speeds(), 1).seconds == 400
    assert measured_limit(quick + [took(400, Outcome.TIMEOUT)] * 6, Speeds(), 1).seconds == 1600


def test_a_limit_is_doubled_until_the_allowance_is_used():
    limit = Limit(seconds=100, source="measured")
    doubled = next_limit(took(100, Outcome.TIMEOUT, limit=limit), limit)
    assert (doubled.seconds, doubled.final) == (200, True)
    assert next_limit(took(150, Outcome.TIMEOUT, limit=doubled), limit) == doubled
    again = next_limit(took(200, Outcome.TIMEOUT, limit=doubled, turns=159), limit)
    assert (again.seconds, again.calls) == (400, 160)
    assert next_limit(took(201, Outcome.TIMEOUT, limit=again, turns=160), limit) is None
    assert next_limit(took(200, Outcome.TIMEOUT, limit=doubled, steps=(call(completion_tokens=10**5),)), limit) is None
    assert next_limit(took(200, Outcome.TIMEOUT, limit=doubled), Limit.users(200)) is None


def replies_until_stopped(replies):
    guard = RepetitionGuard()
    for count, reply in enumerate(itertools.islice(replies, 100), 1):
        guard.hear("agent", reply)
        try:
            guard.check()
        except EpisodeOver:
            return count
    return None


def test_loops_are_exact_near_or_cyclic_but_not_a_long_list_of_lookups():
    def lookup(number):
        return Reply(tool_calls=[ToolCall(id="1", name="get", arguments=f'{{"id": {number}}}')])

    apology = "I am sorry, but as I said before our policy does not allow me to cancel this reservation today, {}."
    assert replies_until_stopped(Reply(content=apology.format(number)) for number in itertools.count()) == 11
    assert replies_until_stopped(lookup(number % 3) for number in itertools.count()) == 13
    assert replies_until_stopped(map(lookup, itertools.count())) is None
    assert replies_until_stopped(Reply(content=fresh_words(number)) for number in itertools.count()) is None


@pytest.fixture
def berlin(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(("day", "hours"), [("2026-10-24", 9), ("2026-03-28", 7), ("2026-06-01", 8)])
def test_a_deadline_is_the_clocks_across_daylight_saving(berlin, day, hours):
    bedtime = datetime.fromisoformat(f"{day} 23:00").timestamp()
    assert [parse_deadline(each, None, bedtime) - bedtime for each in ("07:00", "7am")] == [hours * 3600] * 2
    assert parse_deadline("07:00", "1h 30m", bedtime) - bedtime == 5400


@pytest.mark.parametrize("text", ["7", "24:00", "13pm", "soon"])
def test_an_unclear_deadline_is_refused(text):
    with pytest.raises(BadInput, match="like 07:00"):
        parse_deadline(text, None, 0)


def test_the_end_of_daylight_saving_changes_no_episode(rig):
    def agent(asked):
        if asked.turn == 0:
            return Says(calls=[("list_all_airports", {})], delay=max(0, change - time.time()) + 0.1)
        return None

    rig.serve(chat(2, agent))
    change = int(time.time()) + 6
    summer = time.gmtime(change + 3600)
    rig.env["TZ"] = f"STD0DST,0/-48,{summer.tm_yday - 1}/{time.strftime('%H:%M:%S', summer)}"
    assert rig.run("--tasks", EASY[0]).outcomes == ["passed"]
    said = rig("show", "a", "--task", EASY[0], "--json").json["episodes"][0]["messages"]
    assert [each["speaker"] for each in said] == ["agent", "user", "agent", "tool", "agent", "user", "agent", "user"]
