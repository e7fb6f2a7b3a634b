"""What more boxes do to a forecast."""

import pytest

from tests.support.runs import write_run


def test_boxes_share_the_playing_but_each_loads_and_none_splits_an_episode(rig):
    write_run(rig.folder / "runs/a", ["PF" * 5], seconds=100)
    two, forty = (rig("plan", "--from", "a", "--boxes", boxes, "--json").json for boxes in (2, 40))
    load = two["profiles"][0]["load_seconds"]
    # Ten episodes keep only ten boxes busy.
    assert two["seconds"]["p50"] - load == pytest.approx(5 * (forty["seconds"]["p50"] - load))
