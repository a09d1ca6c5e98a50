import subprocess
import sys

import pytest

import gpuens
from gpuens.engine.engine import Engine
from gpuens.study import lock
from tests.study.helpers import matrix, sweep


@pytest.fixture
def output(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.02)
    return tmp_path / "study.h5"


def test_a_second_writer_is_refused(output):
    link = output.with_name("link.h5")
    link.symlink_to(output)
    with lock.locked(output):
        for path in (output, link):
            with pytest.raises(gpuens.GpuensError, match="Another process is writing"):
                sweep(matrix(), path, overwrite=True)
    assert sweep(matrix(), link).complete
    assert link.is_symlink() and sorted(output.parent.iterdir()) == [link, output]


def test_a_killed_writer_blocks_nobody(output, caplog):
    program = "import os, sys, pathlib, gpuens.study.lock as lock\n"
    program += "with lock.locked(pathlib.Path(sys.argv[1])): os._exit(0)"
    subprocess.run([sys.executable, "-c", program, output], check=True)
    assert len(list(output.parent.iterdir())) == 1
    assert sweep(matrix(), output).complete
    assert "Waiting" not in caplog.text and list(output.parent.iterdir()) == [output]


@pytest.mark.parametrize("contents", ["", "0badcafe-1 another machine 17"])
def test_a_silent_marker_is_taken_over_after_a_wait(contents, output, monkeypatch, caplog):
    monkeypatch.setattr(lock, "SILENCE_SECONDS", 0.5)
    output.with_name(".study.h5.writer").write_text(contents)
    assert sweep(matrix(), output).complete
    assert "Waiting" in caplog.text and list(output.parent.iterdir()) == [output]


def test_a_writer_that_was_taken_over_writes_nothing(output, monkeypatch):
    sweep(matrix(name="a"), output)
    marker, before, summarise = output.with_name(".study.h5.writer"), output.read_bytes(), Engine.summarise

    def suspended(*arguments):
        marker.unlink()
        marker.write_text("its successor")
        return summarise(*arguments)

    monkeypatch.setattr(Engine, "summarise", suspended)
    with pytest.raises(gpuens.GpuensError, match="has taken over"):
        sweep(matrix(name="b"), output)
    assert (output.read_bytes(), marker.read_text()) == (before, "its successor")
