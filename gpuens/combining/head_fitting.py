"""Fitting the supervised head by ridge regression.

The kernel part has few centres (Nyström), so fitting is linear in the rows, and the score that a row would get had it
been left out has a closed form. The constants are the same for every data set.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve, solve_triangular
from threadpoolctl import ThreadpoolController

from gpuens.combining.supervised_head import Head, Knots, kernel, product, raw_features
from gpuens.data.matrix import ScoreMatrix
from gpuens.procedures.normalisers import Affine, fit_zscore

_KNOTS = 256
_CENTRES = 256
_ROWS_PER_CENTRE = 2  # a centre is their mean, so that a saved head holds no labelled row
_WHITENING_FLOOR = 0.05
_LINEAR_VARIANCE = 0.5
_RIDGE = 0.5
_RANKING_RIDGE = 20.0
_JITTER = 1e-6  # equal rows make equal centres

_libraries = cache(ThreadpoolController)


class _Regression(NamedTuple):
    """Standardised (features, rows), with each row's target and weight. Both classes weigh alike."""

    zscore: Affine
    knots: Knots
    standardise: Affine
    features: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, matrix: ScoreMatrix) -> "_Regression":
        counts, columns = np.bincount(matrix.labels), matrix.scores.T.copy()
        weights = (counts.min() / counts)[matrix.labels]
        zscore, knots = fit_zscore(matrix.reference.T), [_rank_knots(column, weights) for column in columns]
        raw = raw_features(columns, zscore, knots)
        mean = np.average(raw, axis=1, weights=weights)
        spread = np.sqrt(np.average((raw - mean[:, None]) ** 2, axis=1, weights=weights)) + 1e-9
        standardise = Affine(mean, spread)
        return cls(zscore, knots, standardise, standardise(raw), 2.0 * matrix.labels - 1, weights)

    @property
    def gram(self) -> np.ndarray:
        return (self.features * self.weights) @ self.features.T


def fit_head(
    matrix: ScoreMatrix, folds: Sequence[tuple[np.ndarray, np.ndarray]] = (), rows_per_centre: int = _ROWS_PER_CENTRE
) -> tuple[Head, np.ndarray]:
    """Return the head, and each row's score had it been left out: alone, or with its fold of (training, held) rows."""
    with _libraries().limit(limits=1):  # BLAS rounds differently on several threads
        problem = _Regression.of(matrix)
        features, root = problem.features, np.sqrt(problem.weights)
        variances, axes = np.linalg.eigh(problem.gram / problem.weights.sum())
        floored = variances + _WHITENING_FLOOR
        whitening = (axes / np.sqrt(floored * (variances / floored).sum())).T.copy()
        white = product(whitening, features)
        centres = _centres(white, matrix.labels, rows_per_centre)
        factor = cholesky(kernel(centres.T.copy(), centres) + _JITTER * np.eye(len(centres)), lower=True)
        linear = np.sqrt(_LINEAR_VARIANCE / len(features))
        design = np.vstack([solve_triangular(factor, kernel(white, centres), lower=True), linear * features]) * root

        normal, targets = design @ design.T + _RIDGE * np.eye(len(design)), root * problem.targets
        solution = solve(normal, design @ targets, assume_a="pos")
        left_out = _without_folds(design, targets, normal, folds) if folds else _without_rows(design, targets, normal)
        on_centres = solve_triangular(factor.T, solution[: len(centres)])
    on_features = linear * solution[len(centres) :]
    head = Head(problem.zscore, problem.knots, problem.standardise, whitening, centres, on_features, on_centres)
    return head, left_out / root


def _without_rows(design: np.ndarray, targets: np.ndarray, normal: np.ndarray) -> np.ndarray:
    basis = solve_triangular(cholesky(normal, lower=True), design, lower=True)
    leverage = np.square(basis).sum(axis=0)
    return (basis @ targets @ basis - leverage * targets) / (1 - leverage)


def _without_folds(
    design: np.ndarray, targets: np.ndarray, normal: np.ndarray, folds: Sequence[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    moment, left_out = design @ targets, np.empty(len(targets))
    for training, held in folds:
        unused, their_targets = np.delete(design, training, axis=1), np.delete(targets, training)
        solution = solve(normal - unused @ unused.T, moment - unused @ their_targets, assume_a="pos")
        left_out[held] = solution @ design[:, held]
    return left_out


def rank_members(matrix: ScoreMatrix, prices: Sequence[float], kept: Sequence[str]) -> list[str]:
    """Order the detectors, the most useful to a head for its price first, after those in `kept`.

    A linear fit is made, the member whose loss raises its error least per price is dropped, and so on.
    """
    with _libraries().limit(limits=1):
        problem, names = _Regression.of(matrix), matrix.names
        gram, moment = problem.gram, problem.features @ (problem.weights * problem.targets)
        left, dropped = list(range(len(names))), []
        while free := [at for at, member in enumerate(left) if names[member] not in kept]:
            used = np.add.outer(left, [0, len(names)]).ravel()
            inverse = np.linalg.inv(gram[np.ix_(used, used)] + _RANKING_RIDGE * np.eye(len(used)))
            pairs = (inverse @ moment[used]).reshape(-1, 2, 1)[free]
            blocks = inverse.reshape(len(left), 2, len(left), 2)[free, :, free]
            loss = (pairs * np.linalg.solve(blocks, pairs)).sum(axis=(1, 2)) / [prices[left[at]] for at in free]
            dropped.append(left.pop(free[loss.argmin()]))
    return [names[member] for member in left + dropped[::-1]]


def _centres(white: np.ndarray, labels: np.ndarray, rows_per_centre: int) -> np.ndarray:
    """Return (centres, features): around each of some rows of both classes, the mean of the nearest rows."""
    picked, count = white[:, _spread_over_classes(labels)].T.copy(), min(rows_per_centre, len(labels))
    nearest = np.argpartition(-kernel(white, picked), count - 1, axis=1)[:, :count]
    return white.T[np.sort(nearest, axis=1)].mean(axis=1)


def _rank_knots(column: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return some of a column's values, and the share of the weight below each, ties counting half."""
    values, position = np.unique(column, return_inverse=True)
    mass = np.bincount(position, weights) / weights.sum()
    ranks = mass.cumsum() - mass / 2
    kept = np.unique(ranks.searchsorted(np.linspace(ranks[0], ranks[-1], _KNOTS)))
    return values[kept], ranks[kept]


def _spread_over_classes(labels: np.ndarray) -> np.ndarray:
    """Return up to `_CENTRES` evenly spaced rows, half from each class if it has that many."""
    rare, common = sorted((np.flatnonzero(labels == label) for label in (0, 1)), key=len)
    first = min(len(rare), _CENTRES // 2)
    counts = first, min(len(common), _CENTRES - first)
    return np.concatenate([rows[np.arange(n) * len(rows) // n] for rows, n in zip((rare, common), counts, strict=True)])
