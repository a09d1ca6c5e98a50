"""Squared Mahalanobis distance: the squared length of the z-scores times the inverse Cholesky factor."""

from collections.abc import Sequence

import numpy as np

from gpuens.engine.cpu.rows import Rows, Score, normalised
from gpuens.jit import fma, jit, list_members
from gpuens.procedures.registry import Procedure

_TILE = 512


def scorer(rows: Rows, procedures: Sequence[Procedure]) -> Score:
    values, covariance = normalised(rows, procedures[0]), rows.statistics.covariance
    return lambda masks, out: _score(values, covariance, masks, out[0])


@jit
def _score(values: np.ndarray, covariance: np.ndarray, masks: np.ndarray, out: np.ndarray) -> None:
    width, rows = values.shape
    members = np.empty(width, np.int64)
    factor, inverse, white = np.empty((width, width)), np.empty((width, width)), np.empty(_TILE)
    for subset, mask in enumerate(masks):
        k = list_members(mask, members)
        for i in range(k):
            for j in range(i + 1):
                rest = covariance[members[i], members[j]]
                for p in range(j):
                    rest = fma(-factor[i, p], factor[j, p], rest)
                if j < i:
                    factor[i, j] = rest * inverse[j, j]
            inverse[i, i] = 1 / np.sqrt(rest)
            for j in range(i):
                total = 0.0
                for p in range(j, i):
                    total = fma(factor[i, p], inverse[p, j], total)
                inverse[i, j] = -total * inverse[i, i]
        for start in range(0, rows, _TILE):
            scores = out[subset, start : start + _TILE]
            scores[:] = 0
            for i in range(k):
                white[: len(scores)] = 0
                for j in range(i + 1):
                    weight, x = inverse[i, j], values[members[j], start : start + _TILE]
                    for row in range(len(scores)):
                        white[row] = fma(weight, x[row], white[row])
                for row in range(len(scores)):
                    scores[row] = fma(white[row], white[row], scores[row])
