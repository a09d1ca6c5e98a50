"""The tables from which both backends grow the same isolation forest for any subset.

A tree's row sample depends only on the seed. Its splits come from a hash of the members' keys, the tree and the
node, so they do not depend on batching. Values are float32, as in scikit-learn.
"""

from typing import NamedTuple

import numpy as np

TREES = 100
MOST_ROWS = 256
PATH_BITS = 18  # path lengths are summed in fixed point, with this many fractional bits


class Forest(NamedTuple):
    """The sampled reference rows. With at most `MOST_ROWS` of them, all trees share one sample."""

    ascending: np.ndarray  # float32 (samples, detectors, MOST_ROWS): sorted values, padded with inf
    ranks: np.ndarray  # uint8 (samples, detectors, MOST_ROWS): each row's place in `ascending`
    remaining_path: np.ndarray  # uint32 (MOST_ROWS + 1,): expected further depth of a leaf of that many rows
    rows: int
    depth: int


def single_precision(zscores: np.ndarray) -> np.ndarray:
    """Round to float32, without the denormals that a GPU would read as zero."""
    return np.where(np.abs(zscores) < 1e-30, 0, zscores).astype(np.float32)


def draw_samples(total: int, seed: int) -> np.ndarray:
    """Return which of `total` reference rows each tree sees, as (samples, rows)."""
    random, rows = np.random.default_rng(seed), min(total, MOST_ROWS)
    return np.array([random.choice(total, rows, replace=False) for _ in range(TREES if total > rows else 1)])


def prepare_forest(reference: np.ndarray, picks: np.ndarray) -> Forest:
    """Rank the sampled reference z-scores, given as (detectors, rows)."""
    rows = picks.shape[1]
    values = np.full((len(picks), len(reference), MOST_ROWS), np.inf, np.float32)
    values[:, :, :rows] = single_precision(reference[:, picks]).swapaxes(0, 1)

    order = values.argsort(axis=2, kind="stable")
    ranks = np.empty(values.shape, np.uint8)
    np.put_along_axis(ranks, order, np.arange(MOST_ROWS, dtype=np.uint8), axis=2)

    size = np.arange(3, MOST_ROWS + 1)
    path = np.r_[0, 0, 1, 2 * (np.log(size - 1) + np.euler_gamma) - 2 * (size - 1) / size]
    fixed = np.rint(path * 2**PATH_BITS).astype(np.uint32)
    return Forest(np.take_along_axis(values, order, axis=2), ranks, fixed, rows, (rows - 1).bit_length())
