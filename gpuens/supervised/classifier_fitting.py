"""Fitting the classifiers with scikit-learn. Their settings are the same for every data set."""

from collections.abc import Sequence

import numpy as np
from sklearn import config_context
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import ExtraTreeRegressor
from sklearn.utils.extmath import randomized_svd

from gpuens.detectors.catalogue import kind_of
from gpuens.detectors.freezing import scikit_tree
from gpuens.detectors.frozen.trees import Trees, single_precision
from gpuens.supervised.classifiers import Classifiers, Inputs, with_axes
from gpuens.supervised.logistic import Logistic

_TREES = 100
_FEW_ANOMALIES = 50  # with fewer, trees are small and their votes coarse, so there are twice as many
_MOST_AXES = 32
_FEATURES_PER_SPLIT = 0.3
_MOST_FEATURES_PER_SPLIT = 32
_RIDGE = 0.5  # scikit-learn's C = 1
_BEST_INPUTS = ("knn", "gmm", "lof", "iforest")  # more detectors than these made the classifiers worse


def input_detectors(pool: Sequence[str]) -> tuple[str, ...]:
    """Pick the detectors whose scores the classifiers see: one of each of the best kinds, or others in their place."""
    best = [next((name for name in pool if kind_of(name) == kind), None) for kind in _BEST_INPUTS]
    return tuple(dict.fromkeys([*filter(None, best), *pool]))[: len(_BEST_INPUTS)]


def fit_classifiers(
    rows: np.ndarray, scores: np.ndarray, detectors: tuple[str, ...], labels: np.ndarray, seed: int
) -> Classifiers:
    """Fit on prepared rows and on scores from `detectors` that had not seen them."""
    low, typical, high = np.percentile(scores[labels == 0], [25, 50, 75], axis=0)
    spread = np.where(high > low, high - low, _deviation(scores))
    raw = Inputs(detectors, typical, spread, np.zeros(1), np.ones(1))(rows, scores)
    inputs = Inputs(detectors, typical, spread, raw.mean(axis=0), _deviation(raw))
    columns = inputs(rows, scores)

    normal = columns[labels == 0, : rows.shape[1]]
    axes = randomized_svd(normal - normal.mean(axis=0), _MOST_AXES, random_state=seed)[2].T.copy()
    regression, votes = Logistic.fit(columns, labels, _RIDGE), _extra_trees(with_axes(columns, axes), labels, seed)
    weights, bias = np.diff(regression.coefficients, axis=0)[0], float(np.diff(regression.intercepts)[0])
    return Classifiers(inputs, axes, votes, weights, bias - float(weights @ regression.centre))


def _extra_trees(columns: np.ndarray, labels: np.ndarray, seed: int) -> Trees:
    """Grow what ExtraTreesClassifier would, without its checks, which on small tables take longer than the growing.

    On 0/1 targets, the squared error is the Gini impurity.
    """
    tried = int(np.clip(_FEATURES_PER_SPLIT * columns.shape[1], 1, _MOST_FEATURES_PER_SPLIT))
    grower = ExtraTreeRegressor(max_features=tried, random_state=np.random.RandomState(seed))
    by_column, targets = np.asfortranarray(columns), labels.astype(np.float64)
    count = 2 * _TREES if labels.sum() < _FEW_ANOMALIES else _TREES
    with config_context(skip_parameter_validation=True):
        trees = [grower.fit(by_column, targets, check_input=False).tree_ for _ in range(count)]
    return Trees.of([scikit_tree(tree, tree.value[:, 0, 0] / count) for tree in trees], columns.shape[1])


def random_forest(rows: np.ndarray, labels: np.ndarray, new: np.ndarray, seed: int) -> np.ndarray:
    """Return what scikit-learn's random forest, as it comes, makes of `new` rows. It is the rival to beat."""
    forest = RandomForestClassifier(random_state=seed).fit(single_precision(rows), labels)
    return forest.predict_proba(single_precision(new))[:, -1]


def _deviation(columns: np.ndarray) -> np.ndarray:
    return np.where(np.ptp(columns, axis=0) > 0, columns.std(axis=0), 1.0)
