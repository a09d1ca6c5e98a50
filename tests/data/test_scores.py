"""Score matrices in files."""

import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io

from gpuens import InputError, ScoreMatrix, load_scores, save_scores
from gpuens.data.scores import score_files

RANDOM = np.random.default_rng(2)
SCORES, REFERENCE = RANDOM.normal(size=(20, 3)), RANDOM.normal(size=(15, 3))
LABELS = np.repeat([0, 1], [15, 5])
NAMES = ["knn", "lof", "iforest"]
MATRIX = ScoreMatrix(SCORES, LABELS, REFERENCE, NAMES, [1, 2, 3], left_out={"sod": "it took over 60 s"})


def test_round_trip_without_heavy_imports(tmp_path):
    save_scores(MATRIX, tmp_path / "pumps.npz")
    loaded = load_scores(tmp_path / "pumps.npz")
    assert (loaded.name, loaded.digest(), loaded.left_out) == ("pumps", MATRIX.digest(), MATRIX.left_out)
    assert list(loaded.seconds) == [1, 2, 3]
    with pytest.raises(InputError, match="already exists"):
        save_scores(MATRIX, tmp_path / "pumps.npz")
    code = "import sys, gpuens; gpuens.load_scores(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, tmp_path / "pumps.npz"], text=True).split()
    assert not {"pandas", "sklearn", "pyod", "torch", "scipy", "pyarrow"}.intersection(modules)


def test_plain_arrays(tmp_path):
    np.savez(tmp_path / "plain.npz", scores=SCORES, y=np.where(LABELS, -1, 1))
    plain = load_scores(tmp_path / "plain.npz", ignore="d1")
    assert plain.digest() == ScoreMatrix(SCORES[:, [0, 2]], LABELS, names=["d0", "d2"]).digest()
    parts = {"scores": SCORES, "labels": LABELS, "reference": REFERENCE, "names": np.array(NAMES, dtype=object)}
    scipy.io.savemat(tmp_path / "tool.mat", parts)
    assert load_scores(tmp_path / "tool.mat").digest() == MATRIX.digest()


def test_a_table_from_another_tool(tmp_path):
    signs = [1, 1, -1]
    table = pd.DataFrame(SCORES * signs, columns=NAMES).assign(broken=np.inf, note="ok", Truth=LABELS)
    table.to_csv(tmp_path / "tool.csv", sep=";", decimal=",")
    reference = pd.DataFrame(REFERENCE * signs, columns=NAMES).assign(broken=1.0, truth=0)
    pd.concat([reference, reference[:2].assign(truth=1)]).iloc[:, ::-1].to_parquet(tmp_path / "normal.parquet")
    loaded = load_scores(tmp_path / "tool.csv", reference=tmp_path / "normal.parquet", invert="IForest")
    assert loaded.digest() == MATRIX.digest()
    assert loaded.left_out.keys() == {"broken", "note"}
    assert not load_scores(tmp_path / "tool.csv").has_reference
    with pytest.raises(InputError, match="no column 'lof'"):
        load_scores(tmp_path / "tool.csv", reference=reference.drop(columns="lof"))
    with pytest.raises(InputError, match="no column 'forest'"):
        load_scores(tmp_path / "tool.csv", invert=["forest"])


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"scores": SCORES, "labels": LABELS, "format_version": 3}, "format version 3"),
        ({"X": SCORES, "y": LABELS}, "Run `gpuens score`"),
        ({"scores": SCORES}, "no array 'labels'"),
        ({"scores": SCORES.T, "labels": LABELS}, r"scores has shape \(3, 20\)"),
        ({"scores": SCORES, "labels": LABELS, "names": NAMES[:2]}, r"names has \(2,\)"),
        ({"scores": SCORES, "labels": LABELS, "names": np.array(NAMES, dtype=object)}, "pickled"),
    ],
)
def test_bad_files(tmp_path, parts, message):
    np.savez(tmp_path / "bad.npz", **parts)
    with pytest.raises(InputError, match=f"bad.npz.*{message}"):
        load_scores(tmp_path / "bad.npz")


def test_score_files(tmp_path):
    (tmp_path / "inner").mkdir()
    for name in ("b.npz", "a.csv", ".a.tmp.npz", "~$a.xlsx", "notes.txt", "report.html", "inner/c.npz"):
        (tmp_path / name).touch()
    with h5py.File(tmp_path / "study.h5", "w") as study:
        study.attrs["format_version"] = 1
    assert score_files([tmp_path / "b.npz", tmp_path]) == [tmp_path / "a.csv", tmp_path / "b.npz"]
    with pytest.raises(InputError, match="does not exist"):
        score_files([tmp_path / "c.npz"])


def test_the_label_in_disguise_is_no_detector(tmp_path):
    scores = np.c_[SCORES, LABELS * np.arange(1, 21)]
    np.savez(tmp_path / "tool.npz", scores=scores, labels=LABELS)
    pd.DataFrame(scores).add_prefix("d").assign(label=LABELS).to_csv(tmp_path / "tool.csv", index=False)
    for name in ("tool.npz", "tool.csv"):
        matrix = load_scores(tmp_path / name)
        assert matrix.left_out == {"d3": "whether it is zero tells the label"}
        assert matrix.notes == ("Left out 'd3': whether it is zero tells the label.",)
        assert "d3" in load_scores(tmp_path / name, keep="d3").names
    np.savez(tmp_path / "timed.npz", scores=scores, labels=LABELS, seconds=np.ones(4))
    save_scores(ScoreMatrix(scores, LABELS), tmp_path / "own.npz")
    assert all("d3" in load_scores(tmp_path / name).names for name in ("timed.npz", "own.npz"))


def test_a_column_that_runs_the_wrong_way_is_named(caplog):
    table = pd.DataFrame(SCORES - [0, 9, 0] * LABELS[:, None], columns=NAMES).assign(label=LABELS)
    load_scores(table, invert="lof")
    assert "invert" not in caplog.text
    np.testing.assert_array_equal(load_scores(table).scores, table[NAMES])
    assert "'lof' (AUC 0.00). If lower means more anomalous there, say invert='lof'." in caplog.text


def test_an_array_is_pointed_to_score_matrix():
    with pytest.raises(InputError, match=r"ScoreMatrix\(scores, labels\)"):
        load_scores(SCORES)
