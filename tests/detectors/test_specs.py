"""Naming and building detectors."""

import numpy as np
import pytest
from pyod.models.abod import ABOD
from pyod.models.iforest import IForest
from pyod.models.knn import KNN
from pyod.models.lmdd import LMDD

from gpuens import InputError
from gpuens.detectors.building import build
from gpuens.detectors.catalogue import CATALOGUE, PRESETS, register_detector
from gpuens.detectors.specs import Detector, detector_class, resolve_detectors


def names(detectors):
    return [detector.name for detector in resolve_detectors(detectors)]


def test_presets():
    assert len(set(PRESETS["all"]) & CATALOGUE.keys()) == 21
    assert names("default") == names("all,-lmdd,-anogan")
    assert len(names("classical")) == 16
    assert names("paper") == names("all")[:12]
    neural = {detector.name for detector in resolve_detectors("all") if detector.entry.needs}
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
        ("lscp", "Unknown detector"),
        ("knn:train_rows=few", "train_rows must be"),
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


@pytest.mark.parametrize("kind", [kind for kind in CATALOGUE if not Detector(kind, kind).unavailable])
def test_every_detector_of_the_catalogue_can_be_built(kind):
    model = build(Detector(kind, kind), 3, 0)
    assert isinstance(model, detector_class(kind))
    assert CATALOGUE[kind].neighbours in (0, getattr(model, "n_neighbors", None))


def test_parameters_decide_whether_a_detector_freezes():
    chosen = resolve_detectors(["ocsvm:kernel=rbf/poly", "kpca", KNN(method="mean"), ABOD(method="default")])
    assert [detector.freezes for detector in chosen] == [True, False, False, True, False]


def test_dear_detectors_train_on_a_sample_unless_told_otherwise():
    chosen = resolve_detectors("gmm,kde,kde:train_rows=50/all")
    assert [detector.training_rows(10**6, 10) for detector in chosen] == [10**6, 10_000, 50, 10**6]
    assert (chosen[1].training_rows(10**6, 400), chosen[1].training_rows(70, 400)) == (5_000, 70)


def test_a_registered_detector_takes_a_grid():
    register_detector("my_knn", KNN)
    assert [d.model.n_neighbors for d in resolve_detectors("my_knn:n_neighbors=2/3")] == [2, 3]
    with pytest.raises(InputError, match="my_knn:depth=1 could not be made: TypeError"):
        resolve_detectors("my_knn:depth=1")
    with pytest.raises(InputError, match="built in"):
        register_detector("knn", KNN)
