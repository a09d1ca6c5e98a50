from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from gpuens import InputError, StackClassifier, StackModel
from gpuens.model_file import ModelFile

Y = (np.arange(90) < 20).astype(int)
FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 3)) + 2 * Y[:, None], columns=["heat", "noise", "load"])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("stack") / "pumps.model"
    StackModel.fit(FRAME, Y, jobs=1).save(path)
    return path


def test_a_loaded_model_equals_the_classifier_of_the_same_seed(saved):
    expected = StackClassifier(random_state=0).fit(FRAME, Y).predict_proba(FRAME)[:, 1]
    np.testing.assert_array_equal(StackModel.load(saved).score(FRAME), expected)


def test_columns_are_matched_by_name_and_gaps_get_the_training_median(saved):
    model = StackModel.load(saved)
    shuffled = FRAME[["load", "heat", "noise"]].assign(extra=1, heat=np.nan)
    np.testing.assert_array_equal(model.score(shuffled), model.score(FRAME.assign(heat=FRAME["heat"].median())))
    with pytest.raises(InputError, match="noise"):
        model.score(FRAME.drop(columns="noise"))


@pytest.mark.parametrize("data", [FRAME, FRAME.to_numpy()], ids=["frame", "array"])
def test_a_classifier_can_be_saved(tmp_path, data):
    classifier = StackClassifier(n_folds=2).fit(data, Y == 1)
    classifier.save(tmp_path / "m")
    np.testing.assert_array_equal(StackModel.load(tmp_path / "m").score(data), classifier.predict_proba(data)[:, 1])


def test_a_classifier_whose_outlier_class_is_unclear_is_not_saved(tmp_path):
    with pytest.raises(InputError, match=r"0 \(normal\) and 1 \(outlier\), not \[-1, 1\]"):
        StackClassifier(n_folds=2).fit(FRAME, 1 - 2 * Y).save(tmp_path / "m")


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("bagging/child", np.zeros_like),
        ("bagging/child", lambda child: child + 10_000),
        ("bagging/roots", lambda roots: roots - 1),
        ("adaboost/feature", lambda feature: feature + 3),
        ("rotation_forest/columns", lambda columns: columns + 1),
        ("random_forest/votes", lambda votes: votes[:-1]),
        ("random_forest/threshold", lambda threshold: threshold.astype(str)),
        ("meta/coefficients", np.ravel),
    ],
)
def test_damaged_arrays_are_refused_before_they_are_walked(saved, tmp_path, name, change):
    file = ModelFile.load(saved)
    replace(file, arrays={**file.arrays, name: change(file.arrays[name])}).save(tmp_path / "m")
    with pytest.raises(InputError, match="damaged stack"):
        StackModel.load(tmp_path / "m")
