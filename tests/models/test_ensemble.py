import dataclasses
import pickle
import time

import numpy as np
import pandas as pd
import pytest
from pyod.models.cof import COF
from pyod.models.copod import COPOD
from pyod.models.ecod import ECOD
from pyod.models.knn import KNN
from pyod.models.sod import SOD
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import OneClassSVM

import gpuens
from gpuens import Ensemble, InputError
from gpuens.model_file import ModelFile
from gpuens.models.rowwise import RowCOF, RowCOPOD, RowECOD, RowSOD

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


def test_the_default_is_the_papers_best_practice():
    assert (Ensemble().detectors, Ensemble().procedure) == ("paper", "mean:zscore")


def test_it_is_the_mean_of_zscores_against_the_held_back_rows():
    ensemble = Ensemble([Norm(), KNN(n_neighbors=3)]).fit(X)
    train, reference, *_ = ensemble.model_.members.sample
    assert (len(train), len(reference)) == (160, 40)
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
    np.testing.assert_allclose(alone, batch[:5], atol=1e-5 if "vae" in str(detector) else 1e-12)
    assert roc_auc_score(Y, batch) > 0.8


def test_equal_distances_are_not_settled_by_the_batch():
    rows = np.random.default_rng(0).random((500, 24)) < 0.2
    rows[400:420] = rows[:20]
    ensemble = Ensemble("inne:n_estimators=10:max_samples=100,lof,sod,cof").fit(rows[:400])
    assert len(ensemble.members_) == 4
    alone = [ensemble.decision_function(row[None])[0] for row in rows[400:440]]
    np.testing.assert_allclose(alone, ensemble.decision_function(rows[400:])[:40], atol=1e-10)


@pytest.mark.parametrize(("ours", "theirs"), [(RowECOD, ECOD), (RowCOPOD, COPOD)])
def test_tail_detectors_equal_pyods_on_one_row(ours, theirs):
    train, new = np.c_[X.round(1), np.ones(200)], np.c_[NEW[:8].round(1), np.ones(8)]
    with pytest.warns(RuntimeWarning):  # the skewness of a constant column
        alone = [theirs().fit(train).decision_function(row[None])[0] for row in new]
        np.testing.assert_allclose(ours().fit(train).decision_function(new), alone)


def test_cof_equals_pyods_on_the_training_rows():
    np.testing.assert_allclose(RowCOF().fit(X).decision_scores_, COF().fit(X).decision_scores_, rtol=1e-8)


def test_sod_has_pyods_formula(monkeypatch):
    ours, theirs = RowSOD().fit(X), SOD()
    shared = [[len({*near} & {*ours.near_[other]}) for other in near] for near in ours.near_]
    sets = np.take_along_axis(ours.near_, np.argsort(-np.array(shared), kind="stable")[:, :10], axis=1)
    monkeypatch.setattr(theirs, "_snn", lambda X: sets)
    np.testing.assert_allclose(ours.decision_scores_, theirs.decision_function(X))


def test_unsafe_and_failing_members_are_left_out_with_the_reason():
    ensemble = Ensemble(["lmdd", BatchNorm(), Noisy(), "knn:n_neighbors=999", "pca"]).fit(X)
    assert ensemble.members_ == ("pca",)
    assert all("batch" in ensemble.left_out_[name] for name in ("lmdd", "batchnorm", "noisy"))
    assert "ValueError" in ensemble.left_out_["knn:n_neighbors=999"]
    with pytest.raises(InputError, match=r"no usable detector \(lmdd: .*batch"):
        Ensemble("lmdd").fit(X)


def test_a_members_nan_makes_the_row_an_anomaly():
    row = X.mean(axis=0) + np.array([1000, 0, 0, 0])
    ensemble = Ensemble([Norm(), "ecod"], "min:clip1").fit(X)
    assert ensemble.predict([row, X.mean(axis=0)]).tolist() == [1, 0]


def test_the_time_budget_drops_the_later_detectors():
    ensemble = Ensemble([Norm(0.05), "pca"], time_budget=0.04).fit(X)
    assert ensemble.left_out_ == {"pca": "the time budget is too short"}
    assert Ensemble(FEW, time_budget=1e-9).fit(X).members_ == ("gmm",)


def test_a_detector_expected_to_take_most_of_the_budget_is_skipped(monkeypatch):
    clock = [0.0]

    class Quadratic(Norm):
        def fit(self, X):
            clock[0] += len(X) ** 2 / 1e6

    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    rows = RANDOM.normal(size=(12_500, 2))  # 100 s for the 10,000 training rows, and 4.5 s for the trials
    assert Ensemble([Quadratic(), Norm()], time_budget=190).fit(rows).members_ == ("norm",)
    assert Ensemble([Quadratic(), Norm()], time_budget=220).fit(rows).members_ == ("quadratic", "norm")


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


def test_detectors_that_fit_otherwise_after_loading_get_a_new_combiner(tmp_path, caplog):
    ensemble = Ensemble(FEW).fit(X)
    ensemble.save(tmp_path / "model")
    file = ModelFile.load(tmp_path / "model")
    scaled = {name: 3 * file.arrays[name] + 1 for name in ("scores", "reference")}
    dataclasses.replace(file, arrays=file.arrays | scaled).save(tmp_path / "elsewhere")
    loaded = Ensemble.load(tmp_path / "elsewhere")
    assert "do not repeat their earlier scores" in caplog.text
    np.testing.assert_allclose(loaded.decision_function(NEW), ensemble.decision_function(NEW))
    np.testing.assert_array_equal(loaded.predict(X), ensemble.predict(X))


def test_a_model_file_holds_and_runs_no_code(tmp_path):
    with pytest.raises(InputError, match="norm is not one"):
        Ensemble(Norm()).fit(X).save(tmp_path / "model")
    Ensemble("pca").fit(X).save(tmp_path / "model")
    file = ModelFile.load(tmp_path / "model")
    for change in ({"params": f"open({str(tmp_path / 'ran')!r}, 'w')"}, {"kind": "os"}):
        settings = file.settings | {"detectors": [file.settings["detectors"][0] | change]}
        dataclasses.replace(file, settings=settings).save(tmp_path / "edited", overwrite=True)
        with pytest.raises(InputError, match="damaged"):
            gpuens.load_model(tmp_path / "edited")
    assert not (tmp_path / "ran").exists()
