"""The tables from which both backends grow the same isolation forest for any subset.

A tree's row sample depends only on the seed. At each node, the detectors stand in a random order that follows from
their keys, and a subset splits on its first member that varies. Each subset's forest is therefore as random as
scikit-learn's, while similar subsets have most of their nodes in common. Values are float32, as in scikit-learn.
"""

from typing import NamedTuple

import numpy as np

TREES = 100
MOST_ROWS = 256
#: The present way to draw splits. Version 1 remains for the models that were saved with it.
VERSION = 2
DETECTOR_AT = 24  # a draw is a detector, above this many random bits that place its threshold
FRACTION = (1 << DETECTOR_AT) - 1

_PATH_BITS = {1: 18, 2: 11}  # path lengths are summed in fixed point, with this many fractional bits


class Forest(NamedTuple):
    """The sampled reference rows and the random draws. With at most `MOST_ROWS` rows, all trees share one sample."""

    ascending: np.ndarray  # float32 (samples, detectors, MOST_ROWS): sorted values, padded with inf
    ranks: np.ndarray  # uint8 (samples, detectors, MOST_ROWS): each row's place in `ascending`
    draws: np.ndarray  # uint32 (TREES, 2**depth, detectors): what each node tries in turn; nodes count as in a heap
    paths: np.ndarray  # uint32 (depth + 1, rows + 1): the path length of a leaf, by its depth and its rows
    usual_path: float  # the expected one, by which scores are divided
    rows: int
    depth: int


def single_precision(zscores: np.ndarray) -> np.ndarray:
    """Round to float32, without the denormals that a GPU would read as zero."""
    return np.where(np.abs(zscores) < 1e-30, 0, zscores).astype(np.float32)


def draw_samples(total: int, seed: int) -> np.ndarray:
    """Return which of `total` reference rows each tree sees, as (samples, rows)."""
    random, rows = np.random.default_rng(seed), min(total, MOST_ROWS)
    return np.array([random.choice(total, rows, replace=False) for _ in range(TREES if total > rows else 1)])


def prepare_forest(reference: np.ndarray, picks: np.ndarray, keys: np.ndarray, version: int = VERSION) -> Forest:
    """Rank the sampled reference z-scores, given as (detectors, rows)."""
    rows = picks.shape[1]
    depth = (rows - 1).bit_length()
    values = np.full((len(picks), len(reference), MOST_ROWS), np.inf, np.float32)
    values[:, :, :rows] = single_precision(reference[:, picks]).swapaxes(0, 1)

    order = values.argsort(axis=2, kind="stable")
    ranks = np.empty(values.shape, np.uint8)
    np.put_along_axis(ranks, order, np.arange(MOST_ROWS, dtype=np.uint8), axis=2)

    size = np.arange(3, rows + 1)
    remaining = np.r_[0, 0, 1, 2 * (np.log(size - 1) + np.euler_gamma) - 2 * (size - 1) / size]
    unit = 1 << _PATH_BITS[version]
    paths = (np.arange(depth + 1)[:, None] * unit + np.rint(remaining * unit)).astype(np.uint32)
    if version == VERSION:
        draws, usual_path = _shared_draws(keys, depth), remaining[rows] * unit
    else:
        draws, usual_path = _own_draws(keys, depth), paths[0, rows]
    return Forest(np.take_along_axis(values, order, axis=2), ranks, draws, paths, float(usual_path), rows, depth)


def _shared_draws(keys: np.ndarray, depth: int) -> np.ndarray:
    """Order the detectors by the upper half of a hash of their key, the tree and the node."""
    nodes = np.arange(TREES, dtype=np.uint64)[:, None] * MOST_ROWS + np.arange(1 << depth, dtype=np.uint64)
    hashes = _mix(_mix(nodes)[:, :, None] + keys)
    hashes &= np.uint64(0xFFFFFFFF << 32 | FRACTION)
    hashes |= np.arange(len(keys), dtype=np.uint64) << DETECTOR_AT
    return np.sort(hashes).astype(np.uint32)


def _own_draws(keys: np.ndarray, depth: int) -> np.ndarray:
    """Version 1, for the subset of all these detectors: each attempt picks among those not yet tried."""
    trees, width = _mix(np.arange(TREES, dtype=np.uint64) + keys.sum()), len(keys)
    nodes = trees[:, None] + np.arange(1 << depth, dtype=np.uint64) * 64
    untried, draws = np.tile(np.arange(width, dtype=np.uint64), (*nodes.shape, 1)), []
    for attempt in range(width):
        random = _mix(nodes + attempt)
        picked = np.arange(width - attempt) == ((random >> 32) * (width - attempt) >> 32)[:, :, None]
        draws.append(untried[picked].reshape(nodes.shape) << DETECTOR_AT | random & FRACTION)
        untried = untried[~picked].reshape(*nodes.shape, width - attempt - 1)
    return np.dstack(draws).astype(np.uint32)


def _mix(state: np.ndarray) -> np.ndarray:
    """A 64-bit hash: the SplitMix64 finaliser."""
    state = (state ^ state >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> 27) * np.uint64(0x94D049BB133111EB)
    return state ^ state >> 31
