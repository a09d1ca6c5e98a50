"""Views, trimming and the added detectors, against scikit-learn and SciPy."""

import json

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn.covariance import ShrunkCovariance
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

import gpuens
from gpuens import InputError
from gpuens.data.split import Sample
from gpuens.detectors.building import build
from gpuens.detectors.catalogue import VIEWS
from gpuens.detectors.fitting import fit
from gpuens.detectors.frozen.batch import Batch
from gpuens.detectors.specs import resolve_detectors
from gpuens.detectors.views import fit_view
from gpuens.detectors.workbench import Workbench
from gpuens.errors import GpuensError
from gpuens.storable import pack, unpack

RANDOM = np.random.default_rng(0)
MIXING = RANDOM.normal(size=(6, 6))
TRAIN, NEW = RANDOM.gamma(3, size=(150, 6)) @ MIXING, RANDOM.gamma(4, size=(9, 6)) @ MIXING


def fitted(name, train=TRAIN):
    (detector,) = resolve_detectors(name)
    return fit(detector, build(detector, train.shape[1], 0), train, Workbench(Sample(train, ())), 0)


def scaling(name, train):
    if name.startswith("robust"):
        scaler = RobustScaler().fit(train)
        return lambda rows: np.arcsinh(1.349 * scaler.transform(rows))
    return (MinMaxScaler() if name.startswith("minmax") else StandardScaler()).fit(train).transform


@pytest.mark.parametrize("train", [TRAIN, TRAIN[:5]], ids=["long", "wide"])
@pytest.mark.parametrize("name", VIEWS)
def test_views_equal_scikit_learns(name, train):
    scaled, found = scaling(name, train), fit_view(name, train)(NEW)
    if name.endswith("whitened"):
        precision = ShrunkCovariance(shrinkage=0.1).fit(scaled(train)).precision_
        ratios = pdist(found) / pdist(scaled(NEW), "mahalanobis", VI=precision)
        np.testing.assert_allclose(ratios, ratios[0])
    else:
        np.testing.assert_allclose(found, scaled(NEW))


def test_a_gross_value_is_no_part_of_the_range():
    train = np.r_[TRAIN, [[1e4, 0, 0, 0, 0, 0]]]
    assert fit_view("minmax", train).scale[0] == np.ptp(TRAIN[:, 0])


@pytest.mark.parametrize("start", [None, 0])
def test_gp_is_the_predictive_variance_given_the_neighbours(start):
    rows, kernel = NEW if start is None else TRAIN[:9], Matern(2 * np.median(pdist(TRAIN)), "fixed", nu=0.5)
    for row, score in zip(rows, fitted("gp").scores(Batch(rows, start)), strict=True):
        near = TRAIN[np.argsort(cdist([row], TRAIN)[0])[int(start == 0) :][:16]]
        spread = GaussianProcessRegressor(kernel, alpha=1e-3).fit(near, np.zeros(16)).predict([row], True)[1]
        assert 1 - np.exp(-score) == pytest.approx(spread[0] ** 2)
    far = fitted("gp").scores(Batch(NEW[:1] * [[1e4], [1e8]]))
    assert far[0] < far[1] < np.inf


@pytest.mark.parametrize("p", [1, 2])
def test_anne_is_the_mean_distance_to_the_nearest_other_row_of_a_sample(p):
    anne = fitted(f"anne:p={p}")
    rows = np.r_[NEW, TRAIN]
    distances = np.array([cdist(rows, sample, "minkowski", p=p) for sample in anne.rows.transpose(1, 0, 2)])
    assert distances.shape == (48, len(rows), 16)
    assert (distances == 0).sum() == 48 * 16
    distances[distances == 0] = np.inf
    np.testing.assert_allclose(anne.scores(Batch(rows)), distances.min(2).mean(0))


def test_under_anne_copies_of_a_row_are_its_neighbours():
    train = np.r_[TRAIN[:20], np.repeat(NEW[:1], 130, axis=0)]
    assert fitted("anne", train).scores(Batch(NEW[:1])) == 0


def test_a_trimmed_detector_is_fitted_on_the_rest_and_no_row_is_its_own_neighbour():
    trimmed = fitted("knn:n_neighbors=1:view=minmax:trim=0.2")
    first_pass = fitted("anne:p=1:view=minmax").scores(Batch(TRAIN, 0))
    np.testing.assert_array_equal(trimmed.kept, first_pass <= np.sort(first_pass)[119])
    rows = MinMaxScaler().fit(TRAIN[trimmed.kept]).transform(TRAIN)
    distances = cdist(rows, rows) + np.diag(np.full(len(rows), np.inf))
    found = np.r_[trimmed.scores(Batch(TRAIN[:70], 0)), trimmed.scores(Batch(TRAIN[70:], 70))]
    np.testing.assert_allclose(found, distances[:, trimmed.kept].min(axis=1))


@pytest.mark.parametrize("name", ["knn", "kde", "knn:metric=chebyshev", "kde:metric=chebyshev:bandwidth=0.4"])
def test_trimming_unmasks_a_cluster_of_anomalies(name):
    random, labels = np.random.default_rng(1), np.arange(200) % 12 == 0
    rows = np.where(labels[:, None], 5 + 0.01 * random.normal(size=(200, 4)), random.normal(size=(200, 4)))
    plain, trimmed = (fitted(name + trim, rows).scores(Batch(rows, 0)) for trim in ("", ":trim=0.2"))
    assert roc_auc_score(labels, plain) < 0.6 < 0.99 < roc_auc_score(labels, trimmed)


@pytest.mark.parametrize(
    "name", ["gp:view=whitened", "anne:view=robust-whitened:trim=0.3", "anne:p=1", "iforest:n_estimators=5:trim=0.1"]
)
def test_a_row_scores_alike_in_any_batch_and_from_a_file(name):
    detector, arrays = fitted(name), {}
    stored = unpack(json.loads(json.dumps(pack(detector, arrays))), arrays)
    np.testing.assert_array_equal([stored.scores(Batch(row[None]))[0] for row in NEW], detector.scores(Batch(NEW)))


def test_the_grid_names_them():
    names = [detector.name for detector in resolve_detectors("knn:view=none/robust:trim=0/0.2,knn")]
    assert names == ["knn", "knn:trim=0.2", "knn:view=robust", "knn:view=robust:trim=0.2"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("knn:view=log", "one of standard, minmax"),
        ("knn:trim=0.9", "from 0 to 0.5"),
        ("gp:k=3", "It has n_neighbors, length"),
    ],
)
def test_mistakes_are_refused(name, message):
    with pytest.raises(InputError, match=message):
        resolve_detectors(name)


@pytest.mark.parametrize("name", ["anne:size=1", "anne:p=3", "anne:n_samples=0", "gp:n_neighbors=0.5", "gp:length=0"])
def test_unusable_parameters_are_named(name):
    with pytest.raises(GpuensError, match=name.partition(":")[2].partition("=")[0]):
        fitted(name)


def test_a_detector_that_cannot_be_frozen_keeps_its_view_in_a_file(tmp_path):
    ensemble = gpuens.Ensemble("ocsvm:kernel=poly:view=robust:trim=0.2", n_jobs=1).fit(TRAIN)
    ensemble.save(tmp_path / "model", with_rows=True)
    loaded = gpuens.Ensemble.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.decision_function(NEW), ensemble.decision_function(NEW))
