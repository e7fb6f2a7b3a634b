"""A real Ray cluster of several nodes, all on this machine's loopback."""

from contextlib import closing

import pytest

from tests.support.cluster import Cluster


@pytest.fixture
def cluster(rig):
    with closing(Cluster(rig)) as started:
        yield started
