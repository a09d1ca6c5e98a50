"""Naming and building detectors."""

import numpy as np
import pytest
from pyod.models.iforest import IForest
from pyod.models.knn import KNN
from pyod.models.lmdd import LMDD

from gpuens import InputError
from gpuens.detectors.models import build
from gpuens.detectors.specs import PRESETS, pyod_modules, resolve_detectors


def names(detectors):
    return [detector.name for detector in resolve_detectors(detectors)]


def test_presets():
    assert len(set(PRESETS["all"]) & pyod_modules().keys()) == 21
    assert names("paper") == names("all")[:12]
    neural = {detector.name for detector in resolve_detectors("all") if detector.needs_torch}
    assert neural == {"deepsvdd", "autoencoder", "vae", "anogan"}
    assert not neural.intersection(names("quick"))


def test_lists_removal_and_grids():
    assert names(["quick, KNN, mcd", "-pca"]) == [*(name for name in PRESETS["quick"] if name != "pca"), "mcd"]
    grid = resolve_detectors("knn:n_neighbors=5/10:method=mean,gmm:weights_init=[0.5,0.5]:warm_start=true")
    assert grid[1].name == "knn:n_neighbors=10:method=mean"
    assert [detector.params for detector in grid] == [
        {"n_neighbors": 5, "method": "mean"},
        {"n_neighbors": 10, "method": "mean"},
        {"weights_init": [0.5, 0.5], "warm_start": True},
    ]


def test_objects_get_distinct_names():
    assert names([KNN(), KNN(n_neighbors=9), "lof"]) == ["knn", "knn-2", "lof"]
    assert names({"near": KNN(), "far": "knn:n_neighbors=50"}) == ["near", "far"]


@pytest.mark.parametrize(
    ("detectors", "message"),
    [
        ("iforst", "Did you mean iforest"),
        ("knn:k=3", "no parameter 'k'. It has .*n_neighbors"),
        ("knn:3", "name=value"),
        ("knn,-knn", "No detectors"),
        (KNN, "not its class"),
        (3, "fit and decision_function"),
        ({"many": "quick"}, "gives 12"),
    ],
)
def test_mistakes_are_refused(detectors, message):
    with pytest.raises(InputError, match=message):
        resolve_detectors(detectors)


def test_the_seed_fills_only_an_open_random_state():
    mine = IForest()
    chosen = resolve_detectors(["iforest", mine, "iforest:random_state=1", IForest(random_state=1)])
    assert [build(detector, 3, 7).random_state for detector in chosen] == [7, 7, 1, 1]
    assert mine.random_state is None
    states = (
        model.random_state_.get_state()[1]
        for model in (build(resolve_detectors(LMDD())[0], 3, 7), LMDD(random_state=7))
    )
    np.testing.assert_array_equal(*states)
