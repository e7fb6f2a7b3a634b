"""Read actions, write actions and database match, each as (matched, total)."""

from rig.analysis.matches import ROWS

# From tau2 v1.0.1's compute_metrics, after its evaluator graded each recording on its own tasks.
UPSTREAM_ROWS = {
    "airline-sonnet45-aide.json.gz": [(87, 91), (38, 49), (44, 50)],
    "retail-gpt41-sierra.json.gz": [(115, 123), (48, 56), (33, 40)],
    "telecom-gpt41-sierra.json.gz": [(0, 0), (113, 150), (6, 40)],
    "telecom-gpt41sft-sierra.json.gz": [(0, 0), (114, 119), (13, 34)],
}


def rows(summary):
    return [summary[row] and (summary[row]["matched"], summary[row]["total"]) for row in ROWS]
