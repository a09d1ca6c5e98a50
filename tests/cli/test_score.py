"""``gpuens score``."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import gpuens
from gpuens.cli import main
from gpuens.detectors.column import Column
from gpuens.detectors.pool import Pool

Y = np.repeat([0, 1], [60, 10])
X = np.random.default_rng(0).normal(size=(70, 3)) + Y[:, None]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPUENS_CACHE", str(tmp_path / "cache"))
    Path("data").mkdir()
    pd.DataFrame(X).assign(state=np.where(Y, "worn", "ok")).to_csv("pumps.csv")
    np.savez("data/a.npz", X=X, y=Y)


@pytest.fixture
def no_workers(monkeypatch):
    monkeypatch.setattr(
        Pool, "run", lambda pool, detector, split, seed: Column(split.test[:, 0], split.reference[:, 0])
    )


def score(line):
    return CliRunner().invoke(main, ["score", *line.split()], catch_exceptions=False)


def test_from_a_csv_file_to_a_matrix():
    line = "pumps.csv -o out -j 1 -d knn:n_neighbors=2/500 -d pca --label state"
    asked = score(line)
    assert asked.exit_code == 2
    assert "--anomaly-label worn" in asked.stderr
    assert not Path("out").exists()

    done = score(f"{line} --anomaly-label worn")
    assert done.exit_code == 0
    assert done.stdout.startswith(f"{Path('out/pumps.npz')}: 2 of 3 detectors")
    assert "Anomalies: 'worn' (10 rows). Normal: 'ok' (60 rows)." in done.stderr
    assert "left out knn:n_neighbors=500: ValueError" in done.stderr
    saved = gpuens.load_scores("out/pumps.npz")
    assert list(saved.left_out) == ["knn:n_neighbors=500"]
    assert saved.digest() == gpuens.score(X, Y, detectors=list(saved.names)).digest()


def test_a_file_is_replaced_unasked_only_if_nothing_is_lost(no_workers):
    assert [score(f"data -o out -d {chosen}").exit_code for chosen in ("knn", "knn", "pca,knn")] == [0, 0, 0]
    kept = Path("out/a.npz").read_bytes()
    np.savez("a.npz", X=X**3, y=Y)
    for line in ("data -d knn", "data -d pca,knn --seed 1", "a.npz -d pca,knn"):
        refused = score(f"{line} -o out")
        assert (refused.exit_code, Path("out/a.npz").read_bytes()) == (2, kept)
        assert "--overwrite" in refused.stderr
    assert score("data -o out -d knn --overwrite").exit_code == 0
    assert gpuens.load_scores("out/a.npz").names == ("knn",)


def test_the_data_is_never_replaced():
    refused = score("data -o data --overwrite")
    assert refused.exit_code == 2
    assert "would replace the data" in refused.stderr


def test_a_bad_file_costs_only_its_matrix_and_names_stay_apart(no_workers):
    Path("more").mkdir()
    for name in ("more/a.npz", "data/b.npz"):
        np.savez(name, X=X, y=Y)
    pd.DataFrame(X).assign(y=Y).to_csv("data/b.csv")
    Path("data/bad.csv").write_text("a,b\n1,2\n")
    result = score("data more -o out -d knn -q")
    assert result.exit_code == 3
    assert "bad.csv has no column with a usual name" in result.stderr
    assert sorted(path.stem for path in Path("out").iterdir()) == ["b-csv", "b-npz", "data-a", "more-a"]


def test_given_train_and_test_files(no_workers):
    np.save("normal.npy", np.random.default_rng(1).normal(size=(50, 3)))
    result = score("data/a.npz --train normal.npy -o out -d knn")
    assert "all of its rows are taken as normal" in result.stderr
    saved = gpuens.load_scores("out/a.npz")
    np.testing.assert_array_equal(saved.labels, Y)
    assert len(saved.reference) == 10


def test_results_are_not_taken_for_data(no_workers):
    Path("same").mkdir()
    pd.DataFrame(X).assign(y=Y).to_csv("same/b.csv")
    assert score("same -o same -d knn,pca").exit_code == 0
    swept = CliRunner().invoke(main, ["sweep", "same/b.npz", "-o", "same/study.h5"], catch_exceptions=False)
    assert swept.exit_code == 0
    assert score("same -o same -d knn,pca").exit_code == 0
    assert sorted(path.name for path in Path("same").glob("[!.]*")) == ["b.csv", "b.npz", "study.h5"]
    assert "b.npz is a score matrix" in score("same/b.npz -o out -d knn").stderr
    for read in (gpuens.read_table, gpuens.load_scores):
        with pytest.raises(gpuens.InputError, match=r"study\.h5 is a study"):
            read("same/study.h5")
    Path("same/b.csv").unlink()
    assert "only score matrices or studies" in score("same -o out -d knn").stderr
