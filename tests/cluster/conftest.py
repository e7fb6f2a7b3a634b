"""A real Ray cluster of several nodes, all on this machine's loopback."""

from contextlib import closing

import pytest

from tests.real.conftest import tiny, tiny_model  # noqa: F401
from tests.support.cluster import Cluster


@pytest.fixture
def cluster(rig):
    with closing(Cluster(rig)) as started:
        yield started
