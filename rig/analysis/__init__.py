"""Pure functions of runs: scores, intervals, costs, limits and forecasts."""
