from pathlib import Path

from click.testing import CliRunner

import gpuens
from gpuens.cli import main


def test_the_demo_runs_twice_and_replaces_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPUENS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("gpuens.demo.DETECTORS", "gmm,lof,knn,pca,ocsvm")

    def demo(*words):
        return CliRunner().invoke(main, ["demo", "--backend", "cpu", "-j", "1", *words])

    first = demo()
    study = gpuens.load_study("gpuens-demo/breast-cancer.h5")
    assert study.datasets[0].singles.min() > 0.85  # the malignant tumours are the anomalies
    assert f"{study.table()['auc'].max():.4f}" in first.stdout
    assert Path("gpuens-demo/report.html").resolve().as_uri() in first.stdout

    Path("gpuens-demo/report.html").write_text("mine")
    assert demo().stdout == first.stdout.replace("gpuens-demo", "gpuens-demo-2")
    assert "Findings" in Path("gpuens-demo-2/report.html").read_text("utf-8")
    refused = demo("-o", "gpuens-demo")
    assert refused.exit_code == 2
    assert "already exists" in refused.stderr
    assert Path("gpuens-demo/report.html").read_text() == "mine"
