import pytest

from gpuens.detectors import catalogue
from gpuens.notices import log
from gpuens.procedures import registry


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep tests out of the user's cache of detector scores and data sets."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUENS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def private_registry(monkeypatch):
    """Forget the procedures and detectors that a test registers."""
    monkeypatch.setattr(catalogue, "registered", {})
    for name in ("_normalisers", "_combiners"):
        monkeypatch.setattr(registry, name, dict(getattr(registry, name)))


@pytest.fixture(autouse=True)
def private_log_level():
    """Scripts that run in the test's process set the level for good."""
    level = log.level
    yield
    log.setLevel(level)
