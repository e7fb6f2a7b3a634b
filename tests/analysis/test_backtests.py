import pytest

from scripts import backtest

pytestmark = pytest.mark.recordings


def test_the_loop_guard_ends_every_recorded_loop_and_no_passing_conversation():
    found = backtest.loops()
    assert (found["step_limit_loops"], found["ended"], found["passing_ended"]) == (10, 10, 0)
    assert found["most_repeats"] <= 12


def test_measured_limits_lose_at_most_one_pass_in_a_hundred():
    found = backtest.limits(orders=100)
    assert found["passing_lost"] <= 0.01
    assert found["passing_parked"] > found["passing_lost"]


@pytest.mark.parametrize(("seen", "most"), [(5, 0.20), (10, 0.13)])
def test_the_forecast_is_close_and_its_interval_honest(seen, most):
    found = backtest.forecasts(backtest.long_airline_runs(), seen, samples=400)
    assert found["median_error"] <= most
    assert 0.7 <= found["coverage"] <= 0.9
