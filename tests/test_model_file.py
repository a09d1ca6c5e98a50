import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gpuens
from gpuens import InputError, model_file
from gpuens.data.preparation import Preparation
from gpuens.model_file import ModelFile

FEATURES = pd.DataFrame({"größe": [1.0, np.nan, 1 / 3], "state": ["new", "worn", "new"]})
MODEL = ModelFile("toy", Preparation.fit(FEATURES), {"depth": [1, 2]}, {"a/b": np.arange(600.0), "c": np.array(["x"])})


@pytest.fixture
def path(tmp_path):
    MODEL.save(tmp_path / "toy.model")
    return tmp_path / "toy.model"


def test_everything_survives_saving(path):
    loaded = ModelFile.load(path)
    assert (loaded.kind, loaded.settings) == ("toy", {"depth": [1, 2]})
    assert (loaded.versions["gpuens"], loaded.versions["numpy"]) == (gpuens.__version__, np.__version__)
    np.testing.assert_equal(loaded.arrays, MODEL.arrays)
    np.testing.assert_array_equal(loaded.preparation.transform(FEATURES), MODEL.preparation.transform(FEATURES))


def test_a_file_is_replaced_only_on_request(path):
    other = replace(MODEL, kind="other")
    with pytest.raises(InputError, match="already exists"):
        other.save(path)
    other.save(path, overwrite=True)
    with pytest.raises(InputError, match="holds a model of kind 'other', not 'toy'"):
        ModelFile.load(path, "toy")


def test_a_newer_format_is_refused(path, monkeypatch):
    monkeypatch.setattr(model_file, "FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="format version 2, newer"):
        ModelFile.load(path)


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: b"a,b\n1,2\n", lambda data: data[:-30], lambda data: data[:700] + data[720:]],
)
def test_other_and_damaged_files_are_refused(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"toy\.model is not a gpuens model, or is damaged"):
        ModelFile.load(path)


def test_pickled_arrays_are_neither_written_nor_read(path):
    objects = np.array([{}], dtype=object)
    with pytest.raises(ValueError, match="allow_pickle"):
        replace(MODEL, arrays={"x": objects}).save(path, overwrite=True)
    with zipfile.ZipFile(path, "a") as file, file.open("x.npy", "w") as member:
        np.save(member, objects)
    with pytest.raises(InputError, match="allow_pickle"):
        ModelFile.load(path)
