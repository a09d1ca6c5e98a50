"""Distances and matrix products that, unlike BLAS, round a row alike in any batch."""

from collections.abc import Callable

import numpy as np

from gpuens.jit import fma, inline, jit, lean
from gpuens.storable import require

BLOCK = 128  # points whose distances from a row are computed together, in vector lanes

_DISTANCES_PER_PIECE = 1 << 16
_FEWEST_ROWS_PER_PIECE = 16


def plain(values: np.ndarray) -> np.ndarray:
    """Return values as the one kind of array that the loops are compiled for: float64, C-ordered and writable."""
    return np.require(values, np.float64, ["C", "W"])


def in_blocks(points: np.ndarray) -> np.ndarray:
    """Lay out (points, features) as (blocks, features, BLOCK), padded with points that are infinitely far away."""
    padded = np.pad(points.astype(np.float64), ((0, -len(points) % BLOCK), (0, 0)), constant_values=np.inf)
    return padded.reshape(-1, BLOCK, points.shape[1]).transpose(0, 2, 1).copy()


@inline
def squared_distances(points: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with a row's squared distances from the first ``len(out)`` of (features, points)."""
    for j in range(len(out)):
        out[j] = 0.0
    whole = len(row) - len(row) % 4
    for f in range(0, whole, 4):  # four features to each load and store of `out`
        a, b, c, d = points[f], points[f + 1], points[f + 2], points[f + 3]
        xa, xb, xc, xd = row[f], row[f + 1], row[f + 2], row[f + 3]
        for j in range(len(out)):
            total = fma(a[j] - xa, a[j] - xa, out[j])
            total = fma(b[j] - xb, b[j] - xb, total)
            total = fma(c[j] - xc, c[j] - xc, total)
            out[j] = fma(d[j] - xd, d[j] - xd, total)
    for f in range(whole, len(row)):
        a, xa = points[f], row[f]
        for j in range(len(out)):
            out[j] = fma(a[j] - xa, a[j] - xa, out[j])


@inline
def _manhattan_distances(points: np.ndarray, row: np.ndarray, out: np.ndarray) -> None:
    """As `squared_distances`, for the sum of the absolute differences."""
    for j in range(len(out)):
        out[j] = 0.0
    whole = len(row) - len(row) % 4
    for f in range(0, whole, 4):
        a, b, c, d = points[f], points[f + 1], points[f + 2], points[f + 3]
        xa, xb, xc, xd = row[f], row[f + 1], row[f + 2], row[f + 3]
        for j in range(len(out)):
            out[j] += (abs(a[j] - xa) + abs(b[j] - xb)) + (abs(c[j] - xc) + abs(d[j] - xd))
    for f in range(whole, len(row)):
        a, xa = points[f], row[f]
        for j in range(len(out)):
            out[j] += abs(a[j] - xa)


def reduce_distances(
    rows: np.ndarray, blocks: np.ndarray, reduce: Callable[[np.ndarray], np.ndarray], manhattan: bool = False
) -> np.ndarray:
    """Apply `reduce` to the (rows, padded points) distances, a few rows at a time, and join the results.

    They are squared Euclidean distances, unless `manhattan`.
    """
    require(rows.shape[1] == blocks.shape[1], "the rows and the points have different features")
    points = len(blocks) * BLOCK
    step = max(_FEWEST_ROWS_PER_PIECE, _DISTANCES_PER_PIECE // points)
    room, results = np.empty((min(step, len(rows)), points)), []
    for start in range(0, max(len(rows), 1), step):
        piece = rows[start : start + step]
        _all_distances(piece, blocks, room[: len(piece)], manhattan)
        results.append(reduce(room[: len(piece)]))
    return np.concatenate(results)


@lean
def _all_distances(rows: np.ndarray, blocks: np.ndarray, out: np.ndarray, manhattan: bool) -> None:
    for block in range(len(blocks)):
        for i in range(len(rows)):
            part = out[i, block * BLOCK : (block + 1) * BLOCK]
            if manhattan:
                _manhattan_distances(blocks[block], rows[i], part)
            else:
                squared_distances(blocks[block], rows[i], part)


def product(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return ``rows @ weights``."""
    require(weights.ndim == 2 and rows.shape[1] == len(weights), "the rows do not fit the weights")
    return _product(plain(rows), plain(weights))


@jit
def _product(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    out = np.zeros((len(rows), weights.shape[1]))
    for start in range(0, len(rows), _FEWEST_ROWS_PER_PIECE):
        for f in range(len(weights)):
            for i in range(start, min(start + _FEWEST_ROWS_PER_PIECE, len(rows))):
                x = rows[i, f]
                for j in range(weights.shape[1]):
                    out[i, j] = fma(x, weights[f, j], out[i, j])
    return out
