import importlib
import sys
from pathlib import Path

import numba
import pytest
from numba.core.codegen import JITCPUCodegen

HELPERS = "from gpuens.jit import inline\nSTEP = {step}\n@inline\ndef step(x):\n    return x {sign} STEP\n"
LOOPS = "from gpuens.jit import jit\nfrom sample.helpers import step\n@jit\ndef twice(x):\n    return step(step(x))\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Import a small package afresh. Return its compiled function's result, and whether that came from the disk."""
    (tmp_path / "sample").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "compiled"))

    def run(step=1, sign="+", more=""):
        (tmp_path / "sample/helpers.py").write_text(more + HELPERS.format(step=step, sign=sign))
        (tmp_path / "sample/loops.py").write_text(LOOPS)
        importlib.invalidate_caches()
        twice = importlib.import_module("sample.loops").twice
        result = twice(10)
        for name in ("sample", "sample.loops", "sample.helpers"):
            del sys.modules[name]
        return result, bool(twice.stats.cache_hits)

    return run


def test_only_what_is_compiled_in_makes_code_stale(run):
    assert [run(), run(), run(more="UNUSED = 1\n")] == [(12, False), (12, True), (12, True)]
    assert [run(step=2), run(sign="-")] == [(14, False), (8, False)]


@pytest.mark.parametrize("damage", [lambda data: data[:40], lambda data: data[:900] + bytes(64) + data[964:]])
def test_a_damaged_file_is_replaced(run, tmp_path, damage):
    run()
    (file,) = tmp_path.rglob("*.nbc")
    file.write_bytes(damage(file.read_bytes()))
    assert [run(), run()] == [(12, False), (12, True)]


def test_each_processor_has_its_own_file(run, tmp_path, monkeypatch):
    run()
    with monkeypatch.context() as patch:
        patch.setattr(JITCPUCodegen, "magic_tuple", lambda self: ("another", "processor", ""))
        assert run() == (12, False)
    assert run() == (12, True) and len(list(tmp_path.rglob("*.nbc"))) == 2


def test_a_full_disk_costs_only_the_cache(run, tmp_path, monkeypatch):
    def full(path, data):
        path.touch()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    assert run() == (12, False)
    assert not any(path.is_file() for path in (tmp_path / "compiled").rglob("*"))
