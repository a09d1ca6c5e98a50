import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.metrics import roc_auc_score

import gpuens
from gpuens.cli import main

Y = (np.arange(80) % 5 == 0).astype(int)
X = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)) + 2 * Y[:, None], columns=["heat", "noise"])


@pytest.fixture(autouse=True)
def pumps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(state=np.where(Y, "worn", "ok")).to_csv("pumps.csv", index=False)


def stack(*options):
    reading = ["--label", "state", "--anomaly-label", "worn"]
    return CliRunner().invoke(main, ["stack", "pumps.csv", *reading, "--folds", "2", "--jobs", "1", *options])


def test_text_shows_every_learner_the_baseline_and_the_spread():
    heading, means, spreads, _, verdict, notes = stack("--repeats", "2", "--seed", "3").stdout.split("\n\n")
    assert notes.startswith("Rows are taken as independent.")
    assert heading == "pumps: 80 rows, 16 outliers, 2 stratified folds, mean over seeds 3 to 4"
    names = ["Rotation Forest", "Random Forest", "Bagging", "AdaBoost", "Logistic", "Stack", "Always normal"]
    assert [line.split("  ")[0] for line in means.splitlines()[2:]] == names
    assert means.splitlines()[-1].split()[2] == "80.0000"
    assert spreads.splitlines()[-1].split()[2] == "0.0000"
    assert "best single learner" in verdict


def test_a_learner_that_finds_nothing_is_named():
    pd.DataFrame({"heat": 1.5, "state": np.where(Y, "worn", "ok")}).to_csv("pumps.csv", index=False)
    assert "Found no outlier at all: Rotation Forest, Random Forest" in stack().stdout


def test_csv_and_json_hold_the_librarys_table_and_nothing_else():
    table = gpuens.read_table("pumps.csv", label="state", anomaly_label="worn")
    expected = gpuens.evaluate_stack(table, folds=2, jobs=1).table()
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(stack("--format", "csv").stdout), index_col=0), expected)
    result = stack("--format", "json", "--quiet")
    assert (json.loads(result.stdout), result.stderr) == (expected.reset_index().to_dict("records"), "")


def test_the_model_and_the_score_matrix_are_saved():
    rows = json.loads(stack("--save", "pumps.model", "--save-scores", "scores.npz", "--format", "json").stdout)
    matrix = gpuens.load_scores("scores.npz")
    aucs = [roc_auc_score(matrix.labels, column) for column in matrix.scores.T]
    assert dict(zip(matrix.names, aucs, strict=True)) == {row["learner"]: row["auc"] for row in rows[:4]}
    assert roc_auc_score(Y, gpuens.StackModel.load("pumps.model").score("pumps.csv")) > 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--save", "old.model"], "already exists"),
        (["--save", "nowhere/new.model"], "does not exist"),
        (["--save-scores", "scores.csv"], "Name it scores.npz"),
        (["--save", "a.npz", "--save-scores", "a.npz"], "would replace"),
        (["--save", "pumps.csv", "--overwrite"], "would replace"),
    ],
)
def test_bad_outputs_are_refused_before_any_work(options, message):
    Path("old.model").write_text("mine")
    result = stack(*options)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert Path("old.model").read_text() == "mine"
