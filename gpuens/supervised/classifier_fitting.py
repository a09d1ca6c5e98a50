"""Fitting the classifiers. Their settings are the same for every data set.

Nothing here uses scikit-learn, whose import alone takes longer than all the fits for a small table.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from gpuens.detectors.catalogue import kind_of
from gpuens.supervised.classifiers import Classifiers, Inputs, with_axes
from gpuens.supervised.extra_trees import extra_trees

_FEWEST_TREES, _MOST_TREES = 50, 200  # in each of the two forests
_TREES_TIMES_ANOMALIES = 50_000  # more anomalies make larger trees, whose votes are finer
_MOST_AXES = 32
_SPARE_AXES, _POWER_STEPS = 10, 4
_FEATURE_RIDGE, _SCORE_RIDGE = 2.0, 0.5  # a detector's score is more likely to matter than any one feature
_BEST_INPUTS = ("gp", "knn", "gmm", "lof", "iforest")
_INPUTS = 2  # more detectors made the trees worse


def input_detectors(pool: Sequence[str]) -> tuple[str, ...]:
    """Pick the detectors whose scores the classifiers see: those of the best kinds, or others in their place."""
    best = [name for kind in _BEST_INPUTS for name in pool if kind_of(name) == kind]
    return tuple(dict.fromkeys([*best, *pool]))[:_INPUTS]


def fit_classifiers(
    rows: np.ndarray, scores: np.ndarray, detectors: tuple[str, ...], labels: np.ndarray, seed: int
) -> Classifiers:
    """Fit on prepared rows and on scores from `detectors` that had not seen them."""
    low, typical, high = np.percentile(scores[labels == 0], [25, 50, 75], axis=0)
    spread = np.where(high > low, high - low, _deviation(scores))
    raw = Inputs(detectors, typical, spread, np.zeros(1), np.ones(1))(rows, scores)
    inputs = Inputs(detectors, typical, spread, raw.mean(axis=0), _deviation(raw))
    columns, random = (raw - inputs.mean) / inputs.deviation, np.random.default_rng(seed)

    axes = _principal_axes(columns[labels == 0, : rows.shape[1]], random)
    count = int(np.clip(_TREES_TIMES_ANOMALIES / np.count_nonzero(labels), _FEWEST_TREES, _MOST_TREES))
    seen = with_axes(columns, axes)
    straight, rotated = (extra_trees(part, labels, count, random) for part in (seen[:, : columns.shape[1]], seen))
    ridges = np.repeat([_FEATURE_RIDGE, _SCORE_RIDGE], [rows.shape[1], len(detectors)])
    return Classifiers(inputs, axes, straight, *_logistic(columns, labels, ridges), rotated)


def _principal_axes(rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return (features, axes). Subspace iteration keeps the cost linear in the features."""
    rows = rows - rows.mean(axis=0)
    basis = random.normal(size=(rows.shape[1], _MOST_AXES + _SPARE_AXES))
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(rows.T @ (rows @ basis)).Q
    return basis @ np.linalg.svd(rows @ basis, full_matrices=False).Vh[:_MOST_AXES].T


def _logistic(columns: np.ndarray, labels: np.ndarray, ridges: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the weights and the bias that minimise the summed log-loss plus Σ ridge × weight² / 2."""

    def loss_and_gradient(unknowns: np.ndarray) -> tuple[float, np.ndarray]:
        weights, bias = unknowns[:-1], unknowns[-1]
        odds = columns @ weights + bias
        errors = expit(odds) - labels
        loss = np.logaddexp(0, odds).sum() - odds @ labels + ridges @ weights**2 / 2
        return loss, np.append(errors @ columns + ridges * weights, errors.sum())

    start = np.zeros(columns.shape[1] + 1)
    found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-12, "maxiter": 1000}).x
    return found[:-1], float(found[-1])


def _deviation(columns: np.ndarray) -> np.ndarray:
    return np.where(np.ptp(columns, axis=0) > 0, columns.std(axis=0), 1.0)
