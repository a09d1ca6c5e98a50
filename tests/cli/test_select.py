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
from tests.matrices import make_matrix

MATRIX = make_matrix(anomalies=30, normals=40)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPUENS_CACHE", str(tmp_path / "cache"))
    gpuens.save_scores(MATRIX, "scores.npz")


def run(command):
    return CliRunner().invoke(main, command.split())


def table(command):
    result = run(command)
    assert result.exit_code == 0, result.stderr
    return pd.read_csv(io.BytesIO(result.stdout.encode()), engine="pyarrow")


def test_from_a_score_matrix_to_predictions_and_a_recipe():
    result = run("select scores.npz -o model --recipe recipe.json --plain -p mean:zscore --seed 2")
    selection = gpuens.select(MATRIX, supervised=False, procedures="mean:zscore", seed=2)
    assert result.stdout == f"{selection}\n".replace("smooth", "scores")
    predicted, recipe = table("predict model scores.npz"), json.loads(Path("recipe.json").read_text())
    np.testing.assert_array_equal(predicted["score"], selection.combine(MATRIX.scores))
    columns = pd.DataFrame(MATRIX.scores, columns=MATRIX.names)[recipe["members"]]
    scores = ((columns - recipe["shift"]) / recipe["scale"]).mean(axis=1)
    np.testing.assert_allclose(predicted["score"], scores)
    np.testing.assert_array_equal(predicted["label"], scores > recipe["threshold"])


def test_a_table_of_scores_keeps_its_inverted_columns_inverted():
    frame = pd.DataFrame({"forest": -5.0 * MATRIX.labels + np.linspace(0, 1, 70) ** 2, "other": MATRIX.scores[:, 0]})
    frame.assign(label=MATRIX.labels).to_csv("table.csv", index=False)
    estimates = table("select table.csv --invert forest -o model --format csv")
    assert estimates.loc[0, ["choice", "auc", "members"]].tolist() == ["chosen", 1, "forest"]
    predicted = table("predict model table.csv")
    np.testing.assert_array_equal(predicted["label"], MATRIX.labels)
    np.testing.assert_allclose(gpuens.select("table.csv", invert="forest").combine(frame), predicted["score"])


def test_from_a_labelled_file_to_predictions():
    worn = np.arange(400) % 8 == 0
    rows = np.random.default_rng(0).normal(size=(400, 3)) * np.where(worn, 4, 1)[:, None]
    frame = pd.DataFrame(rows, columns=["heat", "noise", "flow"]).assign(state=np.where(worn, "worn", "ok"))
    frame[:300].to_csv("pumps.csv", index=False)
    frame[300:][["flow", "noise", "heat"]].to_csv("today.csv", index=False)
    pool = "-d gmm,ecod,sod,lmdd,sos --include ecod -j 1"
    result = run(f"select pumps.csv --label state --anomaly-label worn {pool} -o model")
    assert "Left out lmdd: a row's score depends on the other rows" in result.stderr
    assert "do not repeat" not in result.stderr
    predicted = table("predict model today.csv")
    assert roc_auc_score(worn[300:], predicted["score"]) > 0.9
    ensemble = gpuens.Ensemble.load("model")
    assert "ecod" in ensemble.members_
    np.testing.assert_array_equal(ensemble.predict(frame[300:]), predicted["label"])


def test_too_few_anomalies_are_refused_before_any_detector_runs():
    pd.DataFrame({"heat": np.sin(np.arange(100)), "label": np.arange(100) % 50 == 7}).to_csv("few.csv", index=False)
    result = run("select few.csv -o model")
    assert result.exit_code == 2
    assert "2 anomalies" in result.stderr
    assert not Path("cache").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o scores.npz", "would replace"),
        ("--report page.csv", "Name it page.html"),
        ("--group site", "these scores have no others"),
        ("-d kpca -o model", "--with-rows"),
        ("-o scores.npz --overwrite", "would replace"),
        ("-o a --recipe a", "would replace"),
        ("--max-seconds 3", "does not give every detector's seconds"),
        ("-p maen:zscore", "Did you mean"),
    ],
)
def test_bad_options(options, message):
    result = run(f"select scores.npz {options}")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_the_model_is_saved_before_anything_is_printed(monkeypatch):
    def closed(text):
        raise BrokenPipeError

    monkeypatch.setattr("click.echo", closed)
    run("select scores.npz -o model --plain")
    assert gpuens.load_model("model").names


def test_the_page_has_both_figures_and_keeps_names_as_text():
    gpuens.save_scores(gpuens.ScoreMatrix(MATRIX.scores[:, :2], MATRIX.labels, names=["<b>$a$", "b&c"]), "odd.npz")
    assert run("select odd.npz --report page.html").exit_code == 0
    page = Path("page.html").read_text()
    assert page.count("<img") == 2 and "alerts per 1,000 rows" in page and "random forest" in page
    assert "&lt;b&gt;$a$" in page and "<b>" not in page
