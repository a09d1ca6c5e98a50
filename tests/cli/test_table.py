import json

import numpy as np
import pytest

import gpuens
from tests.study.helpers import matrix, run, sweep

HEADER = "procedure,auc,ge_worst,ge_mean,ge_best,dauc_worst,dauc_mean,dauc_best,derr_worst,derr_mean,derr_best"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    scores = matrix(6)
    named = gpuens.ScoreMatrix(scores.scores, scores.labels, name="50%_a", left_out={"sod": "it timed out"})
    return sweep([named, matrix(8, name="b")], tmp_path_factory.mktemp("table") / "study.h5").path


@pytest.mark.parametrize("baseline", ["members", "pool"])
@pytest.mark.parametrize("weighting", ["dataset", "subset"])
def test_csv_has_the_table_at_full_precision(path, baseline, weighting):
    result = run("table", path, "--format", "csv", "--baseline", baseline, "--weighting", weighting)
    assert (result.stdout.splitlines()[0], result.stderr) == (HEADER, "")
    printed = np.loadtxt(result.stdout.splitlines()[1:], delimiter=",", usecols=range(1, 11))
    assert np.array_equal(printed, gpuens.load_study(path).table(baseline, weighting))


def test_other_views_and_formats(path):
    assert run("table", path).stdout.split()[:11] == HEADER.split(",")
    assert r"50\%\_a" in run("table", path, "--show", "by-dataset", "--format", "latex").stdout
    datasets = json.loads(run("table", path, "--show", "datasets", "--format", "json").stdout)
    assert [(row["dataset"], row["subsets"], row["finished"]) for row in datasets] == [("50%_a", 63, 1), ("b", 255, 1)]
    detectors = json.loads(run("table", path, "--show", "detectors", "--format", "json").stdout)
    assert detectors[6] == {"dataset": "50%_a", "detector": "sod", "auc": None, "left_out": "it timed out"}


@pytest.mark.parametrize("view", ["procedures", "by-dataset", "datasets", "detectors"])
@pytest.mark.parametrize("shard", ["1/2", "500/500"])
def test_a_partial_study_says_so_once(view, shard, tmp_path):
    result = run("table", sweep(matrix(), tmp_path / "part.h5", shard=shard).path, "--show", view)
    assert result.exit_code == 0 and result.stderr.count("The study is partial") == 1


def test_a_sample_says_so(tmp_path):
    assert "sample of 10 subsets" in run("table", sweep(matrix(), tmp_path / "study.h5", sample=10).path).stderr


def test_what_is_not_a_study_exits_with_2(tmp_path):
    (tmp_path / "notes.h5").write_text("notes")
    for target, message in [(tmp_path / "notes.h5", "not a gpuens study"), (tmp_path, "is a folder")]:
        result = run("table", target)
        assert result.exit_code == 2 and message in result.stderr
