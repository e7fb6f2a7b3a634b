import pytest

from rig.analysis.intervals import pass_interval
from rig.analysis.summary import summarise
from rig.schema.chat import Reply
from rig.schema.hardware import GpuReading, Sample
from tests.support.runs import call, write_run


def summary(tmp_path, trials, samples=(), **details):
    return summarise(write_run(tmp_path / "a", trials, **details).read(), samples)


def test_only_interrupted_and_unplayed_episodes_leave_the_denominator(tmp_path):
    found = summary(tmp_path, ["PPFLTEI-"], idle={0, 2})
    assert [found[key] for key in ("planned", "started", "scored", "passed")] == [8, 7, 6, 2]
    assert [found[key] for key in ("pass_rate", "pass_rate_min", "pass_rate_max")] == [2 / 6, 2 / 7, 5 / 7]
    assert (found["do_nothing"]["pass_rate"], found["do_nothing"]["other_pass_rate"]) == (2 / 6, 1 / 4)
    assert [each["reward"] for each in found["episodes"]] == [1, 1, 0, 0, None, None, None, None]


def test_pass_k_is_tau2s(tmp_path):
    assert summary(tmp_path, ["PP", "PP", "PF"])["pass_k"] == pytest.approx({1: 5 / 6, 2: 2 / 3, 3: 1 / 2})


def test_intervals_stay_honest_at_the_ends_and_count_tasks_not_trials():
    low, high = pass_interval([(1, 1)] * 3)
    assert 0.3 <= low <= 0.45 and high == 1
    assert pass_interval([(0, 1)] * 3) == pytest.approx((0, 1 - low), abs=0.02)
    assert pass_interval([(4, 4), (0, 4)] * 10) == pass_interval([(1, 1), (0, 1)] * 10)
    assert pass_interval([]) is None


def test_a_count_that_one_call_lacks_is_unknown(tmp_path):
    found = summary(tmp_path, ["P"], calls=lambda *_: [call(), call(reasoning_tokens=None)])
    assert (found["agent"]["reasoning_tokens"], found["agent"]["completion_tokens"]) == (None, 200)
    assert found["judge"]["decode_tps"] is None and set(found["hardware"].values()) == {None}


def test_leaked_markup_and_a_lost_cache_mark_the_run(tmp_path):
    found = summary(tmp_path, ["P"], calls=lambda *_: [call(), call(), call(Reply(content="Well</think>Hi"))])
    assert found["marks"] == ["leaked_markup", "repeated_prefill"]


def test_energy_comes_from_a_counter_where_there_is_one_and_else_from_power(tmp_path):
    def sample(at):
        counted = GpuReading("a", power_w=999, energy_j=300 * at, memory_bytes=at, throttled=at > 17)
        return Sample(at, gpus=(counted, GpuReading("b", power_w=60, memory_bytes=1, gtt_bytes=100)), shared=False)

    found = summary(tmp_path, ["PF"], map(sample, range(-1, 22, 2)))
    first, second = (each["hardware"] for each in found["episodes"])
    assert (first["energy_wh"], first["joules_per_token"], found["hardware"]["energy_wh"]) == pytest.approx((1, 36, 2))
    assert (first["throttled"], second["throttled"], second["shared"], second["peak_gpu_memory_bytes"]) == (
        False,
        True,
        False,
        122,
    )


def test_energy_is_unknown_if_one_card_or_much_of_the_time_is(tmp_path):
    cards = (GpuReading("a", power_w=100), GpuReading("b"))
    samples = [Sample(at, gpus=cards if at > 12 else cards[:1]) for at in range(0, 21, 2)]
    found = summary(tmp_path, ["PF"], samples)
    assert [each["hardware"]["mean_power_w"] for each in (*found["episodes"], found)] == [100, None, None]
