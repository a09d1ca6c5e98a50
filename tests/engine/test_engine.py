"""Choosing a backend, and what `evaluate` refuses."""

import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from gpuens import ScoreMatrix, evaluate
from gpuens.cli import main
from gpuens.engine.cuda import card
from gpuens.engine.engine import Engine
from gpuens.errors import BackendError, InputError
from tests.matrices import make_matrix


@pytest.fixture
def no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)


@pytest.mark.parametrize(("driver", "advice"), [(None, "No CUDA device"), (12, '".[cuda12]"'), (13, '".[cuda13]"')])
def test_auto_says_why_and_cuda_never_falls_back(no_cupy, monkeypatch, driver, advice):
    monkeypatch.setattr(card, "_driver_version", lambda: driver)
    engine = Engine("auto")
    assert engine.name == "cpu" and advice in engine.announcement
    with pytest.raises(BackendError) as error:
        Engine("cuda")
    assert advice in str(error.value)


def test_info_tests_the_cpu(no_cupy):
    result = CliRunner().invoke(main, ["info"])
    assert result.exit_code == 0
    assert "Backend: cpu" in result.stdout and "on the CPU passed" in result.stdout and "numpy" in result.stdout


def test_info_tests_the_card(cuda):
    result = CliRunner().invoke(main, ["info"])
    assert result.exit_code == 0 and "on the card passed: 3,150 ensembles" in result.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"masks": [3, 0]}, r"masks\[1\] is 0"),
        ({"masks": [64]}, "runs from 1 to 63"),
        ({"masks": [-1]}, r"masks\[0\] is -1"),
        ({"masks": [2**70]}, "runs from 1 to 63"),
        ({"masks": [1.5]}, "sequence of integers"),
        ({"masks": np.ones((2, 2), int)}, "one-dimensional"),
        ({"procedures": "mean:zcore"}, "Did you mean 'mean:zscore'"),
        ({"procedures": []}, "No procedure"),
        ({"backend": "gpu"}, "auto, cuda, cpu"),
        ({"metric": "f1"}, "auc, ap"),
        ({"seed": -1}, "seed"),
        ({"jobs": 0}, "at least 1"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        evaluate(make_matrix(), **options)


def test_limits():
    with pytest.raises(InputError, match="65 detectors; the limit is 64"):
        evaluate(make_matrix(width=65), masks=[1])
    with pytest.raises(InputError, match="Give masks"):
        evaluate(make_matrix(width=40))
    with pytest.raises(InputError, match="1,000,001 test rows"):
        evaluate(ScoreMatrix(np.arange(1_000_001)[:, None], np.arange(1_000_001) % 2))


def test_rows_and_columns_come_as_asked():
    matrix = make_matrix(width=64)
    values = evaluate(matrix, ["knn:3", "mean:zscore", "knn:3", "knn:1"], [2**64 - 1, 1, 2**64 - 1], "cpu")
    assert values.shape == (4, 3) and (values[0] == values[2]).all() and (values[:, 0] == values[:, 2]).all()
    assert values[3, 1] == evaluate(matrix, "knn:1", [1], "cpu")[0, 0]
    assert evaluate(matrix, "irt", [], "cpu").shape == (1, 0)


def test_heavy_libraries_load_only_when_needed():
    program = """
import sys, gpuens, gpuens.cli
gpuens.cli.main(["--help"], standalone_mode=False)
assert "numpy" not in sys.modules
from tests.matrices import make_matrix
gpuens.sweep(make_matrix(), procedures="mean:zscore", backend="cpu")
assert not {"pyod", "torch", "sklearn", "pandas", "cupy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
