import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.decomposition import PCA
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, RandomForestClassifier
from sklearn.preprocessing import scale
from sklearn.tree import DecisionTreeClassifier

from gpuens.data.folds import make_folds
from gpuens.supervised.growing import rank
from gpuens.supervised.learners import BASE_LEARNERS, Training, adaboost
from gpuens.supervised.logistic import Logistic
from gpuens.supervised.rotation import random_rotation

X, Y = load_breast_cancer(return_X_y=True)
TRAIN, TEST = np.arange(0, len(Y), 2), np.arange(1, len(Y), 2)


def training(X, y):
    return Training(np.ascontiguousarray(X), rank(X.T), y.astype(np.uint32), int(y.max()) + 1)


def fitted(name, X, y, rows):
    return BASE_LEARNERS[name](training(X, y), rows, np.random.default_rng(0))


@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
def test_adaboost_equals_scikit_learn(load):
    X, y = load(return_X_y=True)
    data, rows = training(X, y), np.arange(len(y))
    stump = DecisionTreeClassifier(criterion="entropy", max_depth=1)
    reference = AdaBoostClassifier(stump, n_estimators=10, random_state=0).fit(X, y)
    forest = adaboost(data, rows)
    np.testing.assert_allclose(forest.votes[forest.roots].sum(axis=1), reference.estimator_weights_)
    np.testing.assert_array_equal(forest.probabilities(data.X, rows).argmax(axis=1), reference.predict(X))


@pytest.mark.parametrize(
    ("name", "reference", "distance"),
    [
        ("random_forest", RandomForestClassifier(100, criterion="entropy", max_features=5, random_state=0), 0.025),
        ("bagging", BaggingClassifier(DecisionTreeClassifier(criterion="entropy"), random_state=0), 0.08),
    ],
)
def test_random_ensembles_are_close_to_scikit_learns(name, reference, distance):
    ours = fitted(name, X, Y, TRAIN).probabilities(X, TEST)
    assert np.abs(ours - reference.fit(X[TRAIN], Y[TRAIN]).predict_proba(X[TEST])).mean() < distance


@pytest.mark.parametrize("name", BASE_LEARNERS)
def test_rows_outside_the_training_set_have_no_influence(name):
    among_others = fitted(name, X, Y, TRAIN).probabilities(X, TEST)
    alone = fitted(name, X[TRAIN], Y[TRAIN], np.arange(len(TRAIN))).probabilities(X, TEST)
    np.testing.assert_array_equal(among_others, alone)
    assert (alone.argmax(axis=1) == Y[TEST]).mean() > 0.9


@pytest.mark.parametrize("name", BASE_LEARNERS)
def test_one_class_or_constant_features_give_the_class_shares(name):
    assert (fitted(name, X, Y, np.flatnonzero(Y == 0)).probabilities(X, TEST) == [1, 0]).all()
    flat = np.ones((len(Y), 2))
    assert fitted(name, flat, Y, np.arange(len(Y))).probabilities(flat, TEST)[:, 1] == pytest.approx(Y.mean(), abs=0.03)


def test_a_rotation_is_the_pca_of_each_group_and_skips_constant_features():
    features, rows = np.column_stack([np.full(len(X), 0.1), X[:, :7]]), np.arange(len(X))
    axes = random_rotation(features, [rows], np.ptp(features, axis=0), 3, 1.0, np.random.default_rng(0))
    assert axes.columns.shape == (9, 3)
    assert set(axes.columns.ravel()) == set(range(1, 8))
    for group, projected in zip(axes.columns[::3], axes.project(features, rows).reshape(3, 3, -1), strict=True):
        expected = PCA().fit_transform(scale(features[:, group]))
        np.testing.assert_allclose(np.abs(projected[::-1].T), np.abs(expected), atol=1e-9)


def test_a_rotation_samples_rows_from_random_subsets_of_the_classes():
    features = np.arange(2000.0).reshape(-1, 1)
    classes, rng = np.split(np.arange(2000), 2), np.random.default_rng(0)
    centres = np.array([random_rotation(features, classes, np.ones(1), 3, 0.5, rng).centre.item() for _ in range(40)])
    assert set(np.round(centres / 500)) == {1, 2, 3}
    assert len(set(centres)) > 30


@pytest.mark.parametrize("ridge", [1e-8, 0.5, 20])
def test_logistic_minimises_wekas_objective(ridge):
    design = np.column_stack([np.ones(len(X)), scale(X[:, :2])])
    best = minimize(lambda w: np.logaddexp(0, (1 - 2 * Y) * (design @ w)).sum() + ridge * w[1:] @ w[1:], np.zeros(3)).x
    ours = Logistic.fit(X[:, :2], Y, ridge).probabilities(X[:, :2])
    np.testing.assert_allclose(ours[:, 1], expit(design @ best), atol=1e-5)


def test_folds_are_stratified_even_with_fewer_outliers_than_folds():
    y = np.arange(214) < 9
    folds = make_folds(y.astype(np.uint8), 10, np.random.default_rng(0)).assigned
    assert sorted(np.bincount(folds[y], minlength=10)) == [0] + [1] * 9
    assert set(np.bincount(folds)) == {21, 22}
    assert (folds != make_folds(y.astype(np.uint8), 10, np.random.default_rng(1)).assigned).any()
