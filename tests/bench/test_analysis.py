import random

import pytest
from scipy import stats

from rig.analysis.bench import paired, summary
from rig.analysis.ratios import critical_t
from rig.schema.bench import Plan
from rig.schema.chat import Call, CallMetrics, Reply, Request
from rig.schema.hardware import GpuReading, Sample
from rig.schema.traffic import Conversation, Turn
from rig.workflows.bench.playing import new_tokens
from rig.workflows.bench.rounds import windows_of_round
from scripts.simulate_bench import NOISES, called_different, measurement, simulated, timing, turn


def speedup(first, other):
    return paired([timing("a", 0, first)], [timing("b", 0, other)]).speedup


@pytest.mark.parametrize("freedom", [1, 2, 3, 4, 7, 99])
def test_critical_values_are_students(freedom):
    assert critical_t(freedom, 0.01) == pytest.approx(stats.t.isf(0.005, freedom))


def test_a_short_reply_does_not_pass_for_speed():
    first = [turn("x", 0, 1, 200, 0.05), turn("y", 100, 1, 100, 0.01)]
    assert speedup(first, [turn("x", 0, 1, 10, 0.05), turn("y", 100, 1, 250, 0.01)]) == pytest.approx(1)
    assert speedup(first, [turn("x", 0, 1, 10, 0.025), turn("y", 100, 1, 250, 0.005)]) == pytest.approx(13 / 7.5)


def test_turns_at_once_gain_only_the_wall_clock_that_they_save():
    first = [turn("x", 0, 1, 100, 0.1), turn("y", 11, 1, 300, 0.1)]
    assert speedup(first, [turn("x", 0, 1, 100, 0.1), turn("y", 0, 1, 300, 0.1)]) == pytest.approx(42 / 31)


def test_a_turn_that_one_profile_lacks_is_left_out_of_both():
    lost = turn("y", 100, 0.01, 100, 0.1).model_copy(update={"is_valid": False})
    same = turn("x", 0, 1, 100, 0.1)
    assert speedup([same, turn("y", 100, 50, 100, 0.1)], [same, lost]) == pytest.approx(1)


@pytest.mark.parametrize(
    ("cached", "thought", "expected"), [(1000, None, 100), (1150, None, 50), (1000, "Hm.", 200), (300, None, 900)]
)
def test_the_recorded_reply_is_free_only_where_a_run_would_have_it_cached(cached, thought, expected):
    messages = [{"role": role, "content": "a" * 400} for role in ("user", "assistant", "user")]
    before, after = (Turn(Request("agent", messages[:count]), Reply(), 0) for count in (1, 3))

    def call(**counts):
        return Call(role="agent", request="", reply=Reply(reasoning=thought), meter=CallMetrics(**counts))

    now = call(prompt_tokens=1200, cached_tokens=cached)
    assert new_tokens(after, now, (before, call(prompt_tokens=1000)), sends_reasoning=False) == expected


def test_an_episode_has_energy_only_where_power_was_read():
    plays = [timing("a", 0, [turn("x", 0, 1, 80, 0.1)]), timing("b", 0, [turn("x", 100, 1, 80, 0.1)])]
    samples = [Sample(at, gpus=(GpuReading("gpu", power_w=200),)) for at in range(0, 12, 2)]
    a, b = summary(measurement([Plan(turns_per_episode=20), *plays]), samples, ["a", "b"])["profiles"]
    assert (a["seconds_per_episode"], a["energy_wh"]) == pytest.approx((180, 10))
    assert (b["energy_wh"], b["interval"], b["verdict"]) == (None, None, None)


@pytest.mark.parametrize(("noise", "rows"), [("5% between loads", 4), ("slows 3% a load", 2), ("wanders 5% a load", 2)])
def test_identical_profiles_are_seldom_called_different(noise, rows):
    assert called_different(noise, [1] * rows, 500) <= 0.05


def test_a_real_difference_is_found_and_its_interval_covers_it():
    rng = random.Random(0)
    rows = [simulated(rng, NOISES["5% between loads"], [1, 1.5])[1] for _ in range(100)]
    assert sum(row["verdict"] == "faster" for row in rows) >= 90
    assert sum(row["interval"][0] < 1.5 < row["interval"][1] for row in rows) >= 90


def test_no_round_plays_a_conversation_twice():
    rng, one = random.Random(0), Turn(Request("agent", []), Reply(), 0)
    for seed in range(200):
        traffic = [Conversation(str(name), [one] * rng.randint(1, 30)) for name in range(rng.randint(1, 9))]
        windows = windows_of_round(traffic, seed, rng.randint(0, 9), 8, 2)
        assert len({window.conversation.id for window in windows}) == len(windows)
        assert len(windows) == len(traffic) or (len(windows) % 2 == 0 and sum(len(w.places) for w in windows) >= 8)
