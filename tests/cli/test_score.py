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
        Pool, "run", lambda pool, job, sample, *limits: Column(tuple(rows[:, 0] for rows in sample.scored))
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
    assert "left out knn:n_neighbors=500: it needs over 500 training rows" in done.stderr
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


PLUGIN = """
import numpy as np
import gpuens

class Norm:
    def fit(self, X):
        pass

    def decision_function(self, X):
        return np.linalg.norm(X, axis=1)

gpuens.register_detector("norm", Norm)
"""


@pytest.fixture
def repeated(tmp_path, monkeypatch):
    """Two repeats of one table in the folder s, a plugin, and a function that scores into that folder."""
    monkeypatch.chdir(tmp_path)
    y = np.arange(90) % 6 == 0
    np.savez("t.npz", X=np.random.default_rng(0).normal(size=(90, 3)) + y[:, None], y=y)
    (tmp_path / "mine.py").write_text(PLUGIN)

    def score(options):
        return CliRunner().invoke(main, f"score t.npz -o s -j 1 --repeats 2 {options}".split())

    assert score("-d gmm,pca --seed 4").exit_code == 0
    return score


def test_repeats_are_the_splits_of_successive_seeds(repeated):
    first, second = (gpuens.load_scores(f"s/{name}.npz") for name in ("t", "t-r1"))
    assert [(m.origin.source, m.origin.repeat, m.origin.seed) for m in (first, second)] == [("t", 0, 4), ("t", 1, 5)]
    alone = gpuens.score("t.npz", detectors="gmm,pca", seed=5, jobs=1)
    assert second.digest() == alone.digest() != first.digest()
    assert alone.origin.table_digest == first.origin.table_digest


def test_a_plugins_detector_is_added_to_every_repeat(repeated):
    before = gpuens.load_scores("s/t-r1.npz")
    assert repeated("--plugin mine.py --add --seed 4").exit_code == 0
    after = gpuens.load_scores("s/t-r1.npz")
    assert after.take(None, before.names).digest() == before.digest()
    assert (after.names[2], after.forms["norm"].algorithm) == ("norm", "own code")
    np.testing.assert_allclose(after.scores[:, 2], np.linalg.norm(gpuens.read_split("t.npz", seed=5).test, axis=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-d hbos", "made with --seed 4"),
        ("-d hbos --seed 4 --protocol natural", "made with --protocol paper"),
        ("-d hbos --seed 4 --ignore x1", "other rows, columns or labels"),
        ("-d hbos --seed 4 --repeats 3", "no matrix s/t-r2.npz"),
    ],
)
def test_a_column_of_another_split_is_never_added(repeated, tmp_path, options, message):
    before = {file: file.read_bytes() for file in (tmp_path / "s").iterdir()}
    result = repeated(f"--add {options}")
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert {file: file.read_bytes() for file in (tmp_path / "s").iterdir()} == before
