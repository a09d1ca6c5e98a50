"""Files written by the first release, with what it predicted from them. `format1/make.py` wrote them."""

import dataclasses
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuens
from gpuens.model_file import ModelFile

FOLDER = Path(__file__).parent / "format1"
ROWS = pd.read_csv(FOLDER / "predictions.csv")


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.model")))
def test_it_predicts_as_it_did_and_goes_on_to_after_saving(name, tmp_path, caplog):
    if name == "neural":
        pytest.importorskip("torch")
    model = gpuens.load_model(FOLDER / f"{name}.model")
    assert "do not repeat" not in caplog.text
    model.save(tmp_path / "new.model", **{"with_rows": True} if name == "other" else {})
    assert ModelFile.load(tmp_path / "new.model").format_version == 2
    assert not {"labels.npy", "rows/test.npy"} & set(zipfile.ZipFile(tmp_path / "new.model").namelist())
    for each in (model, tmp_path / "new.model"):
        found = gpuens.predict(each, ROWS)
        np.testing.assert_allclose(found.score, ROWS[f"{name}_score"], rtol=1e-4 if name == "neural" else 1e-8)
        np.testing.assert_array_equal(found.label, ROWS[f"{name}_label"])


def test_detectors_that_now_fit_otherwise_get_a_new_combiner(tmp_path, caplog, monkeypatch):
    file = ModelFile.load(FOLDER / "head.model")
    scaled = {name: 3 * file.arrays[name] + 1 for name in ("scores", "reference")}
    monkeypatch.setattr("gpuens.model_file.FORMAT_VERSION", 1)
    dataclasses.replace(file, arrays=file.arrays | scaled).save(tmp_path / "elsewhere.model")
    found = gpuens.predict(tmp_path / "elsewhere.model", ROWS)
    assert "do not repeat their earlier scores" in caplog.text
    np.testing.assert_allclose(found.score, ROWS["head_score"])


def test_a_score_matrix_opens_whole():
    matrix, parts = gpuens.load_scores(FOLDER / "matrix.npz"), np.load(FOLDER / "matrix.npz")
    for part in ("scores", "labels", "reference", "names", "seconds"):
        np.testing.assert_array_equal(getattr(matrix, part), parts[part])
    assert list(matrix.left_out) == ["lmdd:n_iter=0"]
    assert (matrix.origin, matrix.forms, matrix.notes) == (None, {}, ())
