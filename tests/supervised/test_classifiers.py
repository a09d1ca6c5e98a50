"""The classifiers of `select` against scikit-learn's."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

from gpuens.supervised.classifier_fitting import fit_classifiers, input_detectors
from gpuens.supervised.extra_trees import extra_trees


def corners(seed, rows):
    """Anomalies lie in two opposite corners of the first two features. The rest are noise, a flag and a constant."""
    random = np.random.default_rng(seed)
    x = np.column_stack([random.normal(size=(rows, 5)), random.random(rows) < 0.1, np.ones(rows)])
    return x.astype(np.float32), (x[:, 0] * x[:, 1] + 0.2 * random.normal(size=rows) > 1).astype(np.uint8)


def test_trees_rank_new_rows_as_well_as_scikit_learns():
    (x, y), (new, truth) = corners(0, 1500), corners(1, 4000)
    ours = extra_trees(x, y, 50, np.random.default_rng(0))
    theirs = ExtraTreesClassifier(50, random_state=0).fit(x, y).predict_proba(new)[:, 1]
    assert average_precision_score(truth, ours.total(new)) > average_precision_score(truth, theirs) - 0.01 > 0.8
    np.testing.assert_allclose(ours.total(x), y, atol=1e-12)
    np.testing.assert_array_equal(ours.threshold, extra_trees(x, y, 50, np.random.default_rng(0)).threshold)


def test_equal_rows_share_a_leaf_and_the_least_difference_parts_others():
    x = np.array([0, 0, 0, 0, 0, 0, 1, 1, np.nextafter(np.float32(1), 2), 0], np.float32)[:, None]
    trees = extra_trees(x, np.array([0] * 8 + [1] * 2), 20, np.random.default_rng(0))
    # With four normal rows for each anomaly, an anomaly weighs 2.
    np.testing.assert_allclose(trees.total(x[[0, 6, 8]]), [2 / (2 + 6), 0, 1], atol=1e-12)


def test_the_regression_is_scikit_learns():
    x, y = corners(2, 400)
    rows, scores = x.astype(float) + y[:, None] * (np.arange(7) == 2), np.abs(x[:, :1]).astype(float)
    fitted = fit_classifiers(rows, scores, ("knn",), y, 0)
    columns = fitted.inputs(rows, scores) * ([1] * 7 + [2])  # a column twice as large has a quarter of the ridge
    expected = LogisticRegression(C=0.5, tol=1e-10).fit(columns, y).predict_proba(columns)[:, 1]
    np.testing.assert_allclose(fitted.probabilities(rows, scores)[:, 1], expected, atol=1e-5)


@pytest.mark.parametrize(("count", "width"), [(200, 5), (200, 90), (20, 90)])
def test_the_axes_are_the_normal_rows_principal_ones(count, width):
    random, y = np.random.default_rng(3), (np.arange(count) < 5).astype(np.uint8)
    rows = random.normal(size=(count, 3)) @ random.normal(size=(3, width)) + random.normal(size=(count, width)) / 5
    fitted = fit_classifiers(rows, rows[:, :1], ("knn",), y, 0)
    expected = PCA(3, svd_solver="full").fit(fitted.inputs(rows, rows[:, :1])[y == 0, :width]).components_
    np.testing.assert_allclose(np.abs(expected @ fitted.axes[:, :3]), np.eye(3), atol=1e-6)


def test_only_the_rotated_trees_see_a_thin_slanted_gap():
    def slanted(seed, count):
        random, y = np.random.default_rng(seed), (np.arange(count) % 10 == 0).astype(np.uint8)
        along, across = random.normal(size=(2, count))
        return np.column_stack([along, along + (across + 5 * y) / 200]), random.random((count, 1)), y

    (rows, scores, y), (new, new_scores, truth) = slanted(0, 200), slanted(1, 1000)
    fitted = fit_classifiers(rows, scores, ("knn",), y, 0)
    found = dict(zip(fitted.names, fitted.probabilities(new, new_scores).T, strict=True))
    assert average_precision_score(truth, found["extratrees"]) < 0.3
    assert average_precision_score(truth, found["rotatedtrees"]) > 0.9


def test_the_best_two_detectors_of_a_pool_are_the_inputs():
    assert input_detectors(["pca", "knn", "gp:view=minmax", "gp"]) == ("gp:view=minmax", "gp")
    assert input_detectors(["pca", "hbos", "lof"]) == ("lof", "pca")
