from contextlib import closing

import pytest
from hypothesis import settings

from tests.support import recordings
from tests.support.user import User

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "recordings: reads the real tau2 conversations, and is skipped without them")


def pytest_runtest_setup(item):
    if item.get_closest_marker("recordings") and not recordings.RECORDINGS.is_dir():
        pytest.skip(recordings.MISSING)


@pytest.fixture
def rig(tmp_path):
    with closing(User(tmp_path)) as user:
        yield user
