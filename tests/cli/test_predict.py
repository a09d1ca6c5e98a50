import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import gpuens
from gpuens.cli import main
from gpuens.data import formats
from gpuens.models.prediction import predict_chunks
from tests.matrices import make_matrix

Y = (np.arange(80) % 5 == 0).astype(int)
X = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)) + 3 * Y[:, None], columns=["heat", "noise"])


@pytest.fixture(scope="module")
def ensemble():
    return gpuens.Ensemble("knn,pca").fit(X[Y == 0])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, ensemble):
    monkeypatch.chdir(tmp_path)
    ensemble.save("model")
    X[["noise", "heat"]].assign(note="a, b").to_csv("new.csv", index=False)


def predict(*arguments):
    return CliRunner().invoke(main, ["predict", *arguments])


def read(text):
    return pd.read_csv(io.BytesIO(text.encode()), engine="pyarrow")


def test_scores_labels_and_shares_come_in_input_order(ensemble, monkeypatch):
    monkeypatch.setattr(formats, "CHUNK_CELLS", 90)
    assert [len(chunk) for chunk in predict_chunks(ensemble, "new.csv")] == [30, 30, 20]
    found = read(predict("model", "new.csv", "--shares").stdout)
    assert list(found.columns) == ["score", "label", "note", "share_knn", "share_pca"]
    np.testing.assert_allclose(found["score"], ensemble.decision_function(X), atol=1e-12)
    np.testing.assert_array_equal(found["label"], ensemble.predict(X))
    np.testing.assert_allclose(found[found["label"] == 1].iloc[:, 3:].sum(axis=1), 1)


def test_a_stack_is_scored_too():
    stack = gpuens.StackModel.fit(X, Y, jobs=1)
    stack.save("stack")
    found = read(predict("stack", "new.csv", "--shares").stdout)
    np.testing.assert_array_equal(found["score"], stack.score(X))
    np.testing.assert_array_equal(found["label"], stack.score(X) > 0.5)
    assert "share_rotation_forest" in found


def test_an_empty_cell_of_a_score_table_is_an_anomaly():
    gpuens.select(make_matrix(width=2), include="d0,d1").save("chosen")
    Path("scores.csv").write_text("d0,d1\n,0\n")
    result = predict("chosen", "scores.csv")
    assert read(result.stdout)["label"].tolist() == [1]
    assert "No finite score from d0" in result.stderr


def test_missing_features_are_announced():
    Path("gaps.csv").write_text("heat,noise\n,0.5\n,1.5\n2.5,3.5\n")
    assert "missing heat (2)." in predict("model", "gaps.csv").stderr


def test_the_output_file_is_whole_or_absent(monkeypatch):
    assert predict("model", "new.csv", "-o", "out.csv").stdout == ""
    assert Path("out.csv").read_text() == predict("model", "new.csv").stdout
    assert "already exists" in predict("model", "new.csv", "-o", "out.csv").stderr
    monkeypatch.setattr(formats, "CHUNK_CELLS", 90)
    Path("bad.csv").write_text(Path("new.csv").read_text() + "1,2,x,4,5\n")
    assert "82" in predict("model", "bad.csv", "-o", "other.csv").stderr
    assert not list(Path().glob("*other*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["model", "short.csv"], "has no column 'noise'"),
        (["model", "scores.npz"], "holds detectors' scores"),
        (["new.csv", "new.csv"], "not a gpuens model"),
        (["model", "new.csv", "-o", "new.csv", "--overwrite"], "would replace new.csv"),
        (["model", "new.csv", "-o", "out.parquet"], "Name it out.csv"),
    ],
)
def test_bad_input(arguments, message):
    X[["heat"]].assign(flow=1).to_csv("short.csv", index=False)
    gpuens.save_scores(make_matrix(), "scores.npz")
    result = predict(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
