import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import gpuens
from gpuens.procedures import registry
from tests.analysis.studies import sweep
from tests.matrices import make_matrix

SCRIPTS = Path(__file__).parents[2] / "scripts"
reproduction = runpy.run_path(str(SCRIPTS / "reproduce_study.py"))


def test_reproduction_from_scores_is_sampled_on_a_cpu_and_judges_the_claims(tmp_path):
    (tmp_path / "scores").mkdir()
    labels, names = np.arange(40) < 20, ["abod", "lmdd", "copod", *"uvwxyz"]
    for seed in range(5):
        random = np.random.default_rng(seed)
        scores = random.normal(scale=[1, 9, 1, 1, 1, 1, 1, 1, 1], size=(40, 9)) + labels[:, None] * [
            6,
            0,
            1.5,
            0,
            0,
            0,
            0,
            0,
            0,
        ]
        matrix = gpuens.ScoreMatrix(scores, labels, random.normal(size=(12, 9)), names)
        gpuens.save_scores(matrix, tmp_path / f"scores/{seed}.npz")
    line = ["-o", tmp_path, "--scores", tmp_path / "scores", "--backend", "cpu", "--sample", 100, "-j", 1]
    result = CliRunner().invoke(reproduction["main"], list(map(str, line)))
    assert result.stdout.startswith("Sampled"), result.output
    assert (tmp_path / "comparison.md").read_text("utf-8") == result.stdout
    assert (tmp_path / "report.html").exists()
    for verdict in (
        "ABOD helps most | **holds",
        "LMDD hurts | **holds",
        "COPOD hurts | **fails",
        "ECOD hurts | cannot",
    ):
        assert verdict in result.stdout
    table = pd.read_csv(tmp_path / "table1.csv", index_col="procedure")
    np.testing.assert_allclose(table["dauc_mean"], gpuens.load_study(tmp_path / "study.h5").table("pool")["dauc_mean"])
    assert table.loc["max:minmax", "auc_paper"] == 0.766
    assert f"| all 50 | {spearmanr(table['auc'], table['auc_paper'], nan_policy='omit')[0]:.3f} |" in result.stdout
    assert "already exists" in CliRunner().invoke(reproduction["main"], list(map(str, line))).stderr


def test_reproduction_refuses_a_study_of_other_procedures(tmp_path):
    sweep(output=tmp_path / "s.h5")
    result = CliRunner().invoke(reproduction["main"], ["-o", str(tmp_path), "--study", str(tmp_path / "s.h5")])
    assert result.exit_code == 1
    assert "the paper's 50 procedures" in result.stderr


def test_the_sign_flip_spares_the_first_two_procedures_and_needs_a_negative_mean(monkeypatch):
    monkeypatch.setattr(registry, "_normalisers", dict(registry._normalisers))
    changes = runpy.run_path(str(SCRIPTS / "paper_sign_flip.py"))["changes"]
    m = make_matrix(width=5)
    for shift, share in ((1e6, 0), (-1e6, 1)):
        matrix = gpuens.ScoreMatrix(m.scores + shift, m.labels, m.reference + shift)
        flipped, change = changes(matrix, np.array([0.5]), 0)
        auc = gpuens.evaluate(matrix, ["mean:zscore"], [31], backend="cpu").item()
        assert flipped == share
        expected = [0, 0, 0, share * (1 - 2 * auc)]
        assert change.loc[["max:minmax", "max:zscore", "knn:1", "mean:zscore"], "auc"].tolist() == pytest.approx(
            expected
        )


def test_figure_1_draws_the_mean_that_a_sweep_evaluates(tmp_path):
    example, random = runpy.run_path(str(SCRIPTS / "figure1.py")), np.random.default_rng(0)
    train, reference, normal = (example["points"](100, random) for _ in range(3))
    rows, labels = np.vstack([normal, random.uniform(-2, 2, (100, 2))]), np.arange(200) >= 100
    test, usual = (pd.DataFrame(example["scores"](train, reference, part)) for part in (rows, reference))
    matrix = gpuens.ScoreMatrix(test.iloc[:, :2], labels, usual.iloc[:, :2])
    swept = gpuens.evaluate(matrix, ["mean:zscore"], [3], backend="cpu")
    assert roc_auc_score(labels, test["Their mean"]) == pytest.approx(swept.item())
    CliRunner().invoke(example["main"], ["-o", str(tmp_path / "f.pdf")])
    assert (tmp_path / "f.pdf").read_bytes().startswith(b"%PDF")
