"""The axes that a tree splits on: the features themselves, or principal components of random groups of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuens.jit import inline, jit

Index = int | np.uint64  # an unsigned index spares the compiled code its test for negative ones


class Axes(NamedTuple):
    """Axis a of a row x is ``sum((x[columns[a]] - centre[a]) * loadings[a])``. All have shape (n_axes, group size)."""

    columns: np.ndarray
    centre: np.ndarray
    loadings: np.ndarray

    @classmethod
    def identity(cls, n_features: int) -> "Axes":
        """Return the features themselves."""
        return cls(np.arange(n_features).reshape(-1, 1), np.zeros((n_features, 1)), np.ones((n_features, 1)))

    def project(self, X: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return some rows of `X` on these axes, with shape (n_axes, len(rows))."""
        projected = np.empty((len(self.columns), len(rows)))
        _project(X, rows, *self, projected)
        return projected


def random_rotation(
    X: np.ndarray,
    classes: Sequence[np.ndarray],
    ranges: np.ndarray,
    group_size: int,
    sample_fraction: float,
    rng: np.random.Generator,
) -> Axes:
    """Draw the axes of one Rotation Forest tree (Rodríguez, Kuncheva and Alonso, 2006).

    The features that vary are dealt into random groups; random features of the other groups fill the last. A group's
    axes are all its principal components, standardised, on a sample of the rows of a random subset of the classes.

    Parameters
    ----------
    classes : sequence of int64 ndarray
        The training rows of each class that occurs.
    ranges : ndarray of shape (n_features,)
        Each feature's range on those rows. It is the unit of a feature that is constant in a sample.
    """
    varying = np.flatnonzero(ranges)
    if not len(varying):
        return Axes.identity(1)
    size = min(group_size, len(varying))
    groups = np.resize(rng.permutation(varying), (-(-len(varying) // size), size))
    chosen = rng.random((len(groups), len(classes))) < 0.5
    chosen[np.arange(len(groups)), rng.integers(len(classes), size=len(groups))] |= ~chosen.any(axis=1)

    centre, covariance = np.zeros(groups.shape), np.zeros((*groups.shape, size))
    for g, group in enumerate(groups):
        pool = np.concatenate([rows for rows, taken in zip(classes, chosen[g], strict=True) if taken])
        _moments(X, pool, rng.random(len(pool)), sample_fraction, group, centre[g], covariance[g])
    deviation = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
    unit = np.where(deviation > 0, deviation, ranges[groups])[:, None, :]
    components = np.linalg.eigh(covariance / unit / unit.mT).eigenvectors.mT
    return Axes(groups.repeat(size, axis=0), centre.repeat(size, axis=0), (components / unit).reshape(-1, size).copy())


@inline
def coordinate(
    X: np.ndarray, row: Index, axis: Index, columns: np.ndarray, centre: np.ndarray, loadings: np.ndarray
) -> float:
    """Return one row on one axis. Unlike a matrix product, this rounds the same in every batch."""
    value = 0.0
    for k in range(columns.shape[1]):
        value += (X[row, np.uint64(columns[axis, k])] - centre[axis, k]) * loadings[axis, k]
    return value


@jit
def _project(
    X: np.ndarray, rows: np.ndarray, columns: np.ndarray, centre: np.ndarray, loadings: np.ndarray, out: np.ndarray
) -> None:
    for i, row in enumerate(rows):
        for axis in range(len(columns)):
            out[axis, i] = coordinate(X, np.uint64(row), axis, columns, centre, loadings)


@jit
def _moments(
    X: np.ndarray,
    pool: np.ndarray,
    uniform: np.ndarray,
    fraction: float,
    group: np.ndarray,
    mean: np.ndarray,
    covariance: np.ndarray,
) -> None:
    """Sample a `fraction` of `pool`, overwriting it, and fill the zeroed `mean` and `covariance` of its `group`."""
    n, taken = max(1, round(fraction * len(pool))), 0
    for i in range(len(pool)):
        pool[taken] = pool[i]
        taken += uniform[i] * (len(pool) - i) < n - taken
    origin = X[pool[0]]  # measured from one of its own rows, a constant feature has a variance of exactly 0
    for row in pool[:n]:
        for a in range(len(group)):
            offset = X[row, group[a]] - origin[group[a]]
            mean[a] += offset
            for b in range(a + 1):
                covariance[a, b] += offset * (X[row, group[b]] - origin[group[b]])
    for a in range(len(group)):
        for b in range(a + 1):
            covariance[a, b] = covariance[b, a] = covariance[a, b] / n - mean[a] / n * mean[b] / n
    for a in range(len(group)):
        mean[a] = origin[group[a]] + mean[a] / n
