"""The supervised head: ridge regression of the labels on the members' scores, with a linear and a kernel part.

Each member gives two features, the asinh of its z-score and its rank among the labelled rows. The kernel compares
whitened features with those of a few labelled rows (Nyström), so fitting is linear in the rows, and the score that a
row would get had it been left out has a closed form. The constants are the same for every data set.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from threadpoolctl import ThreadpoolController

from gpuens.combining.combiner import SUPERVISED, Combiner
from gpuens.data.matrix import ScoreMatrix
from gpuens.engine.cpu.weighted import weighted_sums
from gpuens.jit import fma, jit

_KNOTS = 256
_CENTRES = 256
_WHITENING_FLOOR = 0.05
_KERNEL_RATE = 0.125
_LINEAR_VARIANCE = 0.5
_RIDGE = 0.5
_RANKING_RIDGE = 20.0
_JITTER = 1e-6  # equal rows make equal centres

_libraries = cache(ThreadpoolController)


class Head(Combiner):
    """All of a matrix's detectors under the supervised head. Scores are near 1 for anomalies and −1 for normal rows."""

    def __init__(self, matrix: ScoreMatrix, seed: int) -> None:
        super().__init__(matrix, SUPERVISED, seed)
        # A regression says nothing far outside its data, and may slope downwards there.
        seen = np.vstack([matrix.scores, matrix.reference])
        self.far = seen.max(axis=0) + np.ptp(seen, axis=0)
        counts, columns = np.bincount(matrix.labels), matrix.scores.T.copy()
        weights = (counts.min() / counts)[matrix.labels]  # both classes count alike
        self._knots = [_rank_knots(column, weights) for column in columns]
        features = self._raw_features(columns)
        self._mean = np.average(features, axis=1, weights=weights)
        features -= self._mean[:, None]
        self._spread = np.sqrt(np.average(features**2, axis=1, weights=weights)) + 1e-9
        features /= self._spread[:, None]
        root = np.sqrt(weights)
        with _libraries().limit(limits=1):  # BLAS rounds differently on several threads
            self._gram, self._moment = (features * weights) @ features.T, features @ (weights * self._targets)
            self._fit(features, root)

    @property
    def _targets(self) -> np.ndarray:
        return 2.0 * self.matrix.labels - 1

    def _fit(self, features: np.ndarray, root: np.ndarray) -> None:
        variances, axes = np.linalg.eigh(self._gram / np.square(root).sum())
        floored = variances + _WHITENING_FLOOR
        self._whitening = (axes / np.sqrt(floored * (variances / floored).sum())).T.copy()
        white, picks = _product(self._whitening, features), _spread_over_classes(self.matrix.labels)
        self._centres = white[:, picks].T.copy()
        kernel = _kernel(white, self._centres)
        factor = cholesky(kernel[:, picks] + _JITTER * np.eye(len(picks)), lower=True)
        linear = np.sqrt(_LINEAR_VARIANCE / len(features))
        design = np.vstack([solve_triangular(factor, kernel, lower=True), linear * features]) * root

        normal = cholesky(design @ design.T + _RIDGE * np.eye(len(design)), lower=True)
        basis = solve_triangular(normal, design, lower=True)
        projection, leverage = basis @ (root * self._targets), np.square(basis).sum(axis=0)
        self._left_out = (projection @ basis / root - leverage * self._targets) / (1 - leverage)
        solution = solve_triangular(normal.T, projection)
        self._on_centres = solve_triangular(factor.T, solution[: len(picks)])
        self._on_features = linear * solution[len(picks) :]

    def fitted_scores(self) -> np.ndarray:
        return self._left_out

    def ranking(self, prices: Sequence[float], kept: Sequence[str]) -> list[str]:
        """Order the members, the most useful for its price first, after those in `kept`.

        A linear fit is made, the member whose loss raises its error least per price is dropped, and so on.
        """
        width = len(self.members)
        left, dropped = list(range(width)), []
        while free := [at for at, member in enumerate(left) if self.members[member] not in kept]:
            used = np.add.outer(left, [0, width]).ravel()
            inverse = np.linalg.inv(self._gram[np.ix_(used, used)] + _RANKING_RIDGE * np.eye(len(used)))
            pairs = (inverse @ self._moment[used]).reshape(-1, 2, 1)[free]
            blocks = inverse.reshape(len(left), 2, len(left), 2)[free, :, free]
            loss = (pairs * np.linalg.solve(blocks, pairs)).sum(axis=(1, 2)) / [prices[left[at]] for at in free]
            dropped.append(left.pop(free[loss.argmin()]))
        return [self.members[member] for member in left + dropped[::-1]]

    def recipe(self) -> dict[str, Any]:
        arrays = {
            "shift": self.zscore.shift,
            "scale": self.zscore.scale,
            "far": self.far,
            "mean": self._mean,
            "spread": self._spread,
            "weights": self._on_features,
            "whitening": _KERNEL_RATE * self._whitening,
            "centres": _KERNEL_RATE * self._centres,
            "centre_weights": self._on_centres,
        }
        knots = [[part.tolist() for part in pair] for pair in self._knots]
        return {"knots": knots} | {name: array.tolist() for name, array in arrays.items()}

    def _raw_features(self, columns: np.ndarray) -> np.ndarray:
        ranks = [np.interp(column, *knots) for column, knots in zip(columns, self._knots, strict=True)]
        return np.vstack([np.arcsinh(self.zscore(columns)), *ranks])

    def _score(self, columns: np.ndarray) -> np.ndarray:
        features = (self._raw_features(columns) - self._mean[:, None]) / self._spread[:, None]
        kernel = _kernel(_product(self._whitening, features), self._centres)
        return (_product(self._on_features[None], features) + _product(self._on_centres[None], kernel))[0]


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


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A matrix product that, unlike BLAS, rounds a column alike in any batch."""
    out = np.empty((len(left), right.shape[1]))
    weighted_sums(right, left, out)
    return out


@jit
def _kernel(white: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return (1 + rate × distance)⁻⁴, a Laplace kernel without the cost of exp, as (centres, rows)."""
    out = np.zeros((len(centres), white.shape[1]))
    for centre, total in enumerate(out):
        for feature, at in enumerate(centres[centre]):
            x = white[feature]
            for row in range(len(x)):
                total[row] = fma(x[row] - at, x[row] - at, total[row])
        for row in range(len(total)):
            square = (1 + _KERNEL_RATE * np.sqrt(total[row])) ** 2
            total[row] = 1 / (square * square)
    return out
