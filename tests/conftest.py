from contextlib import closing

import pytest
from hypothesis import settings

from tests.support import recordings
from tests.support.tiny_model import write_tiny_model
from tests.support.user import ROOT, User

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


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("weights") / "tiny.gguf")


@pytest.fixture
def tiny(rig, tiny_model):
    """Writes the profile `model`: the tiny model on a real llama-server, with these lines added."""
    base = f"""
        weights = "{tiny_model}"
        template = "{ROOT / "profiles/smoke.jinja"}"
        context = 8192
        gpu_layers = 0
        args = ["--threads", 1]
        agent.max_tokens = 8
        user.max_tokens = 8
        run = {{tau2 = "tau2-nvidia-26.3", domain = "airline", limit = 1, max_steps = 4}}
    """
    rig.write("profiles/tiny.toml", base)
    return lambda lines="", name="model": rig.write(f"profiles/{name}.toml", f'extends = "tiny"\n{lines}')
