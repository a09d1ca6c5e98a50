import dataclasses
import json
import os
import pickle
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from pyod.models.ecod import ECOD
from pyod.models.knn import KNN
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import OneClassSVM
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuens
from gpuens import Ensemble, InputError
from gpuens.model_file import ModelFile

RANDOM = np.random.default_rng(0)
X = RANDOM.gamma(3, size=(200, 4)) * [1, -1, 10, 0.1]
Y = np.arange(60) % 4 == 0
NEW = (RANDOM.gamma(3, size=(60, 4)) + 6 * Y[:, None]) * [1, -1, 10, 0.1]
FEW = "gmm,knn,pca"


class Norm:
    def __init__(self, seconds=0.0):
        self.seconds = seconds

    def fit(self, X):
        time.sleep(self.seconds)

    def decision_function(self, X):
        return np.where(X[:, 0] == X[:, 0].clip(-50, 50), np.linalg.norm(X, axis=1), np.nan)


class BatchNorm(Norm):
    def decision_function(self, X):
        return np.linalg.norm(X - X.mean(axis=0), axis=1)


class Noisy(Norm):
    def decision_function(self, X):
        return np.linalg.norm(X, axis=1) + RANDOM.random(len(X))


def test_it_keeps_pyods_contract():
    ensemble = Ensemble(FEW, contamination=0.2)
    with pytest.raises(NotFittedError):
        ensemble.decision_function(NEW)
    assert ensemble.fit(X) is ensemble
    assert ensemble.labels_.mean() == 0.2
    scores = ensemble.decision_function(NEW)
    assert roc_auc_score(Y, scores) > 0.99
    np.testing.assert_array_equal(ensemble.predict(NEW), scores > ensemble.threshold_)
    assert np.corrcoef(ensemble.decision_scores_, ensemble.decision_function(X))[0, 1] > 0.99
    for method in ("linear", "unify"):
        np.testing.assert_allclose(ensemble.predict_proba(NEW, method).sum(axis=1), 1)
    for copy in (clone(ensemble).fit(X), pickle.loads(pickle.dumps(ensemble))):
        np.testing.assert_array_equal(copy.decision_function(NEW), scores)
    np.testing.assert_array_equal(gpuens.predict(ensemble, NEW)["score"], scores)
    pipeline = make_pipeline(StandardScaler(), clone(ensemble)).fit(X)
    np.testing.assert_allclose(pipeline.decision_function(NEW), scores, atol=1e-6)
    with pytest.raises(ValueError, match="5 features, but Ensemble is expecting 4"):
        ensemble.predict(np.zeros((2, 5)))


def test_nothing_is_held_back_from_detectors_that_are_fair_to_their_own_rows():
    rows = np.r_[X, [[1e4] * 4]]
    distances = KNN().fit((rows - rows.mean(0)) / rows.std(0)).decision_scores_
    expected = (distances - distances[:-1].mean()) / distances[:-1].std()  # the gross row is no part of the reference
    np.testing.assert_allclose(Ensemble("knn").fit(rows).decision_scores_, expected)


def test_it_is_the_mean_of_zscores_against_the_held_back_rows():
    ensemble = Ensemble([Norm(), KNN(n_neighbors=3)]).fit(X)
    train, reference = np.split(np.random.default_rng(0).permutation((X - X.mean(0)) / X.std(0)), [160])
    knn = KNN(n_neighbors=3).fit(train)
    known, new = (
        np.c_[np.linalg.norm(x, axis=1), knn.decision_function(x)] for x in (reference, (NEW - X.mean(0)) / X.std(0))
    )
    np.testing.assert_allclose(ensemble.decision_function(NEW), ((new - known.mean(0)) / known.std(0)).mean(axis=1))


def test_frames_with_text_and_gaps_are_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abcd")).assign(site=["north", "south"] * 100)
    frame.loc[3, "b"] = np.nan
    ensemble = Ensemble("knn,iforest:n_estimators=10").fit(frame)
    shuffled = frame.iloc[:, ::-1].assign(note="x")
    np.testing.assert_array_equal(ensemble.decision_function(shuffled), ensemble.decision_function(frame))
    assert list(ensemble.shares(frame[5:9]).index) == [5, 6, 7, 8]
    with pytest.raises(InputError, match="no column 'a', 'site'"):
        ensemble.predict(frame[["b", "c", "d"]])


@pytest.mark.parametrize("detector", ["sod", "cof", "ecod", "copod", ECOD(), "vae:epoch_num=1", "lof", OneClassSVM()])
def test_a_row_scores_alike_alone_in_a_batch_and_again(detector):
    if "vae" in str(detector):
        pytest.importorskip("torch")
    ensemble = pickle.loads(pickle.dumps(Ensemble(detector).fit(X)))
    batch = ensemble.decision_function(NEW)
    np.testing.assert_array_equal(ensemble.decision_function(NEW), batch)
    alone = [ensemble.decision_function(NEW[[row]])[0] for row in range(5)]
    np.testing.assert_allclose(alone, batch[:5], atol=1e-12)
    assert roc_auc_score(Y, batch) > 0.8


def test_equal_distances_are_not_settled_by_the_batch():
    rows = np.random.default_rng(0).random((500, 24)) < 0.2
    rows[400:420] = rows[:20]
    ensemble = Ensemble("inne:n_estimators=10:max_samples=100,lof,sod,cof").fit(rows[:400])
    assert len(ensemble.members_) == 4
    alone = [ensemble.decision_function(row[None])[0] for row in rows[400:440]]
    np.testing.assert_allclose(alone, ensemble.decision_function(rows[400:])[:40], atol=1e-10)


def test_unsafe_and_failing_members_are_left_out_with_the_reason():
    ensemble = Ensemble(["lmdd", BatchNorm(), Noisy(), "knn:n_neighbors=999", "pca"]).fit(X)
    assert ensemble.members_ == ("pca",)
    assert all("batch" in ensemble.left_out_[name] for name in ("lmdd", "batchnorm", "noisy"))
    assert "over 999 training rows" in ensemble.left_out_["knn:n_neighbors=999"]
    with pytest.raises(InputError, match=r"no usable detector \(lmdd: .*batch"):
        Ensemble("lmdd").fit(X)


def test_a_members_nan_makes_the_row_an_anomaly():
    row = X.mean(axis=0) + np.array([1000, 0, 0, 0])
    ensemble = Ensemble([Norm(), "ecod"], "min:clip1").fit(X)
    assert ensemble.predict([row, X.mean(axis=0)]).tolist() == [1, 0]


def test_the_time_budget_stops_detectors_but_one_is_always_fitted():
    ensemble = Ensemble(["pca", Norm(600), "gmm"], time_budget=1e-9, n_jobs=1).fit(X)
    assert ensemble.left_out_ == dict.fromkeys(["norm", "gmm"], "the time budget is too short")
    assert Ensemble([Norm(), Norm(600)], time_budget=3, n_jobs=1).fit(X).members_ == ("norm",)


def test_a_member_that_overruns_or_crashes_costs_only_itself():
    class Crashing(Norm):
        def fit(self, X):
            os._exit(3)

    ensemble = Ensemble([Norm(600), Crashing(), Norm()], timeout=1, n_jobs=1).fit(X)
    assert ensemble.left_out_ == {
        "norm": "it took over 1 s, its timeout",
        "crashing": "its process exited with status 3",
    }


@parametrize_with_checks([Ensemble("gmm,hbos", n_jobs=1)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("value", ["auto", None, 0, 0.6])
def test_an_unusable_contamination_is_named(value):
    with pytest.raises(InputError, match="contamination"):
        Ensemble("knn", contamination=value).fit(X)


def test_scikit_learns_detectors_keep_their_direction_however_they_are_wrapped():
    nested = make_pipeline(StandardScaler(), make_pipeline(make_pipeline(OneClassSVM())))
    assert roc_auc_score(Y, Ensemble([nested]).fit(X).decision_function(NEW)) > 0.9


def test_threads_get_the_same_scores_and_change_nothing():
    ensemble, before = Ensemble("gmm,knn,lof,iforest:n_estimators=5").fit(X), (sys.stdout, list(warnings.filters))
    with ThreadPoolExecutor(4) as threads:
        alone = list(threads.map(lambda row: ensemble.decision_function(row[None])[0], NEW))
    np.testing.assert_array_equal(alone, ensemble.decision_function(NEW))
    assert (sys.stdout, warnings.filters) == before


def test_fit_leaves_the_global_generator_and_the_input_alone():
    before, given = pickle.dumps(np.random.get_state()), X.copy()  # noqa: NPY002
    Ensemble("loda").fit(given)
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002
    np.testing.assert_array_equal(given, X)


@pytest.mark.parametrize("procedure", ["max:minmax", "irt", "knn:3", "iforest", "supervised"])
def test_a_saved_ensemble_scores_as_it_did(procedure, tmp_path, caplog):
    ensemble = Ensemble(["loda:n_random_cuts=5", KNN(n_neighbors=3), ECOD()], procedure, random_state=None)
    ensemble.fit(np.r_[X, NEW], np.r_[np.zeros(200), Y]).save(tmp_path / "model")
    loaded = Ensemble.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.decision_function(NEW), ensemble.decision_function(NEW))
    np.testing.assert_array_equal(gpuens.predict(tmp_path / "model", NEW)["label"], ensemble.predict(NEW))
    assert loaded.recipe() == ensemble.recipe()
    assert "do not repeat" not in caplog.text


def test_a_loaded_ensemble_has_no_training_scores_but_all_that_follows_from_them(tmp_path):
    ensemble = Ensemble(FEW).fit(X)
    ensemble.save(tmp_path / "model")
    loaded = Ensemble.load(tmp_path / "model")
    assert not hasattr(loaded, "decision_scores_")
    assert (loaded.n_features_in_, loaded.contamination, loaded.members_) == (4, 0.1, ensemble.members_)
    for method in ("linear", "unify"):
        np.testing.assert_allclose(loaded.predict_proba(NEW, method), ensemble.predict_proba(NEW, method), atol=1e-12)
    np.testing.assert_array_equal(loaded.predict_confidence(NEW), ensemble.predict_confidence(NEW))
    np.testing.assert_array_equal(clone(loaded).fit(X).decision_scores_, ensemble.decision_scores_)


def rows_in(path, prepared):
    """Count the prepared rows of which a model file holds every value."""
    values = np.concatenate([array.ravel() for array in ModelFile.load(path).arrays.values()])
    return np.isin(prepared, values).all(axis=1).sum()


@pytest.mark.parametrize("procedure", ["mean:zscore", "supervised"])
def test_a_file_holds_rows_only_for_members_made_of_them_and_says_so(procedure, tmp_path, caplog):
    rows, labels = np.r_[X, NEW], np.r_[np.zeros(200), Y]
    ensemble = Ensemble("classical", procedure, no_rows=True).fit(rows, labels)
    ensemble.save(tmp_path / "bare")
    assert ensemble.members_ == ("gmm", "hbos", "iforest", "cblof", "pca", "loda")
    prepared = ensemble.model.preparation.transform_plain(rows)
    assert not rows_in(tmp_path / "bare", prepared)
    assert "holds training rows" not in caplog.text

    Ensemble("gmm,knn,lof", procedure).fit(rows, labels).save(tmp_path / "near")
    count = rows_in(tmp_path / "near", prepared)
    assert f"knn ({count}), lof ({count})" in caplog.text
    assert procedure != "supervised" or not rows_in(tmp_path / "near", prepared[labels == 1])
    shapes = [array.shape for array in ModelFile.load(tmp_path / "near").arrays.values()]
    assert shapes.count((count, 4)) == 1  # knn and lof share their rows


def test_loading_and_predicting_import_no_library_that_fits(tmp_path):
    Ensemble("classical").fit(X).save(tmp_path / "model")
    np.save(tmp_path / "rows.npy", NEW)
    script = (
        "import sys, gpuens; gpuens.predict('model', 'rows.npy'); print({'pyod', 'sklearn', 'torch'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "set()\n"


def test_a_detector_that_cannot_be_frozen_is_saved_only_on_request(tmp_path):
    ensemble = Ensemble("pca,ocsvm:kernel=poly").fit(X)
    with pytest.raises(InputError, match=r"ocsvm:kernel=poly cannot be frozen.*with_rows=True"):
        ensemble.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
    ensemble.save(tmp_path / "model", with_rows=True)
    np.testing.assert_array_equal(
        Ensemble.load(tmp_path / "model").decision_function(NEW), ensemble.decision_function(NEW)
    )


def test_a_model_file_holds_and_runs_no_code(tmp_path):
    with pytest.raises(InputError, match="norm is not one"):
        Ensemble(Norm()).fit(X).save(tmp_path / "model", with_rows=True)
    Ensemble("pca").fit(X).save(tmp_path / "model")
    file = ModelFile.load(tmp_path / "model")
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    for old, new in (('"params": "{}"', f'"params": "{code}"'), ('"kind": "pca"', '"kind": "os"'), ('"Pca"', '"eval"')):
        settings = json.loads(json.dumps(file.settings).replace(old, new))
        dataclasses.replace(file, settings=settings).save(tmp_path / "edited", overwrite=True)
        with pytest.raises(InputError, match="damaged"):
            gpuens.load_model(tmp_path / "edited")
    assert not (tmp_path / "ran").exists()
