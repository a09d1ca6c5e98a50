"""Opening a card where CuPy, or its cache, is broken."""

import os
import sys
from types import SimpleNamespace

import pytest

from gpuens.engine.cuda import card, source
from gpuens.engine.engine import Engine
from gpuens.errors import BackendError


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Return a function that installs some code as CuPy, on a machine that has a driver."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "cupy", None)  # so that the real one, or its absence, is restored
    del sys.modules["cupy"]
    monkeypatch.setattr(card, "_driver_version", lambda: 12)
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "kernels"))
    monkeypatch.setenv("CUPY_CACHE_IN_MEMORY", "0")
    return (tmp_path / "cupy.py").write_text


@pytest.mark.parametrize(
    "code",
    [
        "raise OSError(30, 'Read-only file system')",
        "raise RuntimeError",
        "class cuda:\n class runtime:\n  getDeviceCount = int",
    ],
)
def test_a_broken_cupy_leaves_the_cpu(install, code):
    install(code)
    engine = Engine("auto")
    assert engine.name == "cpu" and "Error" in engine.announcement and "cuda12" in engine.announcement
    assert card.list_cards() == {}
    with pytest.raises(BackendError, match="unavailable"):
        Engine("cuda")


def test_cupy_is_imported_although_its_cache_cannot_be_made(install, tmp_path):
    (tmp_path / "kernels").write_text("a file is in the way")
    install(
        "import os\nos.makedirs(os.environ['CUPY_CACHE_DIR'], exist_ok=True)\n"
        "class cuda:\n class runtime:\n  getDeviceCount = int"
    )
    assert card._import_cupy().cuda and os.environ["CUPY_CACHE_IN_MEMORY"] == "1"


def test_a_kernel_compiles_although_the_cache_is_full(install):
    def get_function(name):
        if os.environ["CUPY_CACHE_IN_MEMORY"] != "1":
            raise OSError(28, "No space left on device")
        return name

    class Cupy:
        RawModule = staticmethod(lambda **code: SimpleNamespace(get_function=get_function))

    assert card._function(Cupy, 0, source.Kernel("prepare.cu", "count_up")) == "count_up"
