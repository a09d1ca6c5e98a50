"""Frozen detectors against PyOD and scikit-learn. They are fitted in this process, as a worker would fit them."""

import json
import pickle
import warnings

import numpy as np
import pytest
from pyod.models.cof import COF
from pyod.models.sod import SOD
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from gpuens.data.split import Sample
from gpuens.detectors.building import build
from gpuens.detectors.catalogue import CATALOGUE
from gpuens.detectors.fitting import fit
from gpuens.detectors.frozen.batch import Batch
from gpuens.detectors.frozen.search import EuclideanSearch
from gpuens.detectors.specs import resolve_detectors
from gpuens.detectors.workbench import Workbench
from gpuens.storable import pack, unpack

RANDOM = np.random.default_rng(0)
TRAIN = RANDOM.gamma(3, size=(300, 6)) * [1, -1, 2, 0.5, 1, 1] / 2
NEW = RANDOM.gamma(3, size=(12, 6)) * [1, -1, 2, 0.5, 1, 1] * np.linspace(0.4, 1.2, 12)[:, None]

LIKE_PYOD = [
    *(
        "knn",
        "knn:method=mean/median",
        "knn:p=1",
        "lof",
        "lof:metric=cosine:n_neighbors=7",
        "abod",
        "abod:n_neighbors=9",
    ),
    *("kde", "kde:bandwidth=2.5/scott", "ocsvm", "ocsvm:gamma=scale/0.3:nu=0.2", "mcd"),
    *("gmm", "gmm:n_components=3:covariance_type=full/tied/diag/spherical"),
    *("pca", "pca:n_selected_components=2:weighted=false:standardization=false", "cblof", "cblof:use_weights=true"),
    *("inne:n_estimators=30", "hbos", "hbos:n_bins=auto", "loda", "loda:n_bins=auto:n_random_cuts=4", "ecod", "copod"),
    *("iforest:n_estimators=20", "iforest:n_estimators=20:max_features=0.5:bootstrap=true:contamination=0.3"),
]
NEURAL = [
    "deepsvdd:epochs=2",
    "deepsvdd:epochs=1:use_ae=true:hidden_neurons=[5,4,3]:hidden_activation=tanh:preprocessing=false",
    "autoencoder:epoch_num=2",
    "autoencoder:epoch_num=1:batch_norm=false:hidden_activation_name=elu/leaky_relu/softplus/softmax",
    "vae:epoch_num=2:batch_norm=true",
]


@pytest.fixture(autouse=True)
def quiet():
    with warnings.catch_warnings(action="ignore"):
        yield


def frozen(word, train=TRAIN):
    (detector,) = resolve_detectors(word)
    assert detector.freezes
    return fit(detector, build(detector, train.shape[1], 3), train, Workbench(Sample(train, ())), 3)


def stock(word, train=TRAIN):
    return build(resolve_detectors(word)[0], train.shape[1], 3).fit(train)


def one_by_one(model, rows):
    return np.concatenate([model.decision_function(row[None]) for row in rows])


@pytest.mark.parametrize("word", [detector.name for detector in resolve_detectors(LIKE_PYOD)])
def test_it_equals_pyod_on_single_rows(word):
    np.testing.assert_allclose(frozen(word).scores(Batch(NEW)), one_by_one(stock(word), NEW), rtol=1e-8, atol=1e-13)


@pytest.mark.parametrize("words", NEURAL)
def test_networks_equal_pyod_on_single_rows(words):
    pytest.importorskip("torch")
    for detector in resolve_detectors(words):
        fitted, model = frozen(detector.name), stock(detector.name)
        if detector.kind == "vae":
            model.model.reparameterize = lambda mean, log_variance: mean
        np.testing.assert_allclose(fitted.scores(Batch(NEW)), one_by_one(model, NEW), rtol=1e-4)


def test_cof_equals_pyods_on_the_training_rows_and_follows_its_formula_on_new_ones():
    fitted = frozen("cof")
    np.testing.assert_allclose(fitted.scores(Batch(TRAIN, 0)), COF().fit(TRAIN).decision_scores_, rtol=1e-8)
    # A row this far out is nobody's neighbour, so adding it to PyOD's batch leaves the others' chains as they were.
    far = 4 * NEW[-3:]
    alone = [COF().fit(np.r_[TRAIN, row[None]]).decision_scores_[-1] for row in far]
    np.testing.assert_allclose(fitted.scores(Batch(far)), alone, rtol=1e-8)


def test_sod_has_pyods_formula_on_the_neighbours_that_share_the_most():
    theirs, own = SOD(), np.argsort(cdist(TRAIN, TRAIN))[:, 1:21]
    for row, score in zip(NEW, frozen("sod").scores(Batch(NEW)), strict=True):
        near = np.argsort(cdist([row], TRAIN)[0])[:20]
        reference = sorted(near, key=lambda other: -len({*near} & {*own[other]}))[:10]
        theirs._snn = lambda X, reference=reference: np.tile(reference, (len(X), 1))
        assert score == pytest.approx(theirs.decision_function(np.r_[TRAIN, row[None]])[-1])


def test_kde_is_exact_far_from_all_rows():
    far = 40 * NEW
    exact = np.log(300) + 3 * np.log(2 * np.pi) - logsumexp(-cdist(far, TRAIN, "sqeuclidean") / 2, axis=1)
    np.testing.assert_allclose(frozen("kde").scores(Batch(far)), exact, rtol=1e-13)


@pytest.mark.parametrize("word", ["knn", "lof", "abod"])
def test_no_training_row_is_its_own_neighbour(word):
    np.testing.assert_allclose(frozen(word).scores(Batch(TRAIN[100:], 100)), stock(word).decision_scores_[100:], 1e-8)


def test_kde_leaves_a_training_rows_own_kernel_out():
    squares = cdist(TRAIN, TRAIN, "sqeuclidean") + np.diag(np.full(300, np.inf))
    exact = np.log(300) + 3 * np.log(2 * np.pi) - logsumexp(-squares / 2, axis=1)
    np.testing.assert_allclose(frozen("kde").scores(Batch(np.r_[TRAIN, NEW], 0))[:300], exact)


@pytest.mark.parametrize("kind", [kind for kind, entry in CATALOGUE.items() if entry.frozen and not entry.needs])
def test_on_rows_full_of_ties_a_score_is_finite_and_the_same_in_any_batch_and_from_its_arrays(kind):
    rows = np.random.default_rng(1).integers(3, size=(440, 3)).astype(float)
    fitted, arrays = frozen(kind, rows[:400]), {}
    batch = fitted.scores(Batch(rows[400:] + [0, 0, 0.5] * (np.arange(40) % 2)[:, None]))
    assert np.isfinite(batch).all()
    restored = unpack(json.loads(json.dumps(pack(fitted, arrays))), arrays)
    for copy in (restored, pickle.loads(pickle.dumps(fitted))):
        alone = [copy.scores(Batch(rows[[at]] + [0, 0, 0.5 * (at % 2)]))[0] for at in range(400, 440)]
        np.testing.assert_array_equal(alone, batch)
    assert bool(fitted.stored_rows) == CATALOGUE[kind].holds_rows


@pytest.mark.parametrize(
    ("rows", "width", "levels"), [(1, 1, 5), (129, 2, 4), (700, 3, 3), (1500, 2, 1000), (900, 21, 9)]
)
def test_the_search_finds_the_nearest_and_of_equally_near_rows_the_first(rows, width, levels):
    random = np.random.default_rng(rows)
    train, queries = (random.integers(levels, size=(count, width)).astype(float) for count in (rows, 150))
    search, k = EuclideanSearch.of(train), min(rows, 11)
    assert sorted(map(tuple, search.rows)) == sorted(map(tuple, train))
    distances = cdist(queries, search.rows)
    found = search.nearest(queries, k)
    np.testing.assert_array_equal(found.positions, np.argsort(distances, kind="stable")[:, :k])
    np.testing.assert_allclose(found.distances, np.sort(distances)[:, :k])


def test_cblof_works_where_pyod_finds_no_small_cluster():
    corners = 10.0 * np.array([[a, b, c] for a in (0, 1) for b in (0, 1) for c in (0, 1)])
    train = np.repeat(corners, 20, axis=0) + RANDOM.normal(size=(160, 3)) / 1000
    with pytest.raises(ValueError, match="cluster separation"):
        stock("cblof", train)
    np.testing.assert_allclose(
        frozen("cblof", train).scores(Batch(NEW[:, :3])), cdist(NEW[:, :3], corners).min(1), 1e-3
    )


@pytest.mark.parametrize(("word", "part"), [("iforest:n_estimators=2", "children"), ("sod", "own")])
def test_arrays_that_point_outside_themselves_are_refused(word, part):
    arrays = {}
    packed = pack(frozen(word), arrays)
    fields = packed["fields"]["trees"]["fields"] if part == "children" else packed["fields"]
    arrays[fields[part]["array"]] += 10_000
    with pytest.raises(ValueError, match=r"outside|not fit"):
        unpack(packed, arrays)
