"""From combined scores to counts (see `Problem`).

AUC is first counted on float32 keys. Where an anomaly and a normal share a key, their float64 scores settle it.
Average precision, very many rows and very many shared keys take the plain route: sort each class in float64 and merge.
"""

import numpy as np

from gpuens.engine.cpu.network import LANES, PADDING, key_of, scan_lanes, sort_lanes
from gpuens.engine.jit import inline, jit
from gpuens.engine.problem import Problem

_MOST_NETWORK_ROWS = 1 << 16  # sums of positions must fit 32 bits
_MOST_SHARED_KEYS = 16
_UNSETTLED = -1


class Counter:
    """Counts rows of combined scores, anomalies first. Each thread needs its own."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._by_keys = problem.metric == "auc" and LANES <= problem.rows <= _MOST_NETWORK_ROWS
        if self._by_keys:
            size = LANES << (problem.rows - 1).bit_length()
            room = np.full(size + LANES, PADDING, np.int32)
            aligned = -room.ctypes.data % (4 * LANES) // 4
            self._keys = room[aligned : aligned + size].reshape(-1, LANES)
            self._labels = (np.arange(problem.rows) < problem.anomalies).astype(np.int32)

    def __call__(self, scores: np.ndarray, counts: np.ndarray) -> None:
        """Fill `counts` from the rows of `scores` (subsets, rows), which it may reorder."""
        anomalies = self._problem.anomalies
        if not self._by_keys or len(counts) < LANES:
            counts[:] = self._by_merging(scores)
        elif _count_by_keys(scores, self._labels, anomalies, self._keys, counts):
            unsettled = np.flatnonzero(counts == _UNSETTLED)
            counts[unsettled] = self._by_merging(scores[unsettled])

    def _by_merging(self, scores: np.ndarray) -> np.ndarray:
        problem = self._problem
        scores[:, : problem.anomalies].sort()
        scores[:, problem.anomalies :].sort()
        return _count_sorted(scores, problem.anomalies, float(problem.precision_unit) * (problem.metric == "ap"))


@jit
def _count_by_keys(scores: np.ndarray, labels: np.ndarray, anomalies: int, keys: np.ndarray, counts: np.ndarray) -> int:
    """Return how many counts are left `_UNSETTLED`."""
    found = np.empty((3, LANES), np.int32)
    close = np.empty(len(labels))
    unsettled = 0
    for start in range(0, len(counts), LANES):
        first = min(start, len(counts) - LANES)
        sort_lanes(keys, scores[first : first + LANES], labels)
        scan_lanes(keys, len(labels), found)
        for lane in range(start - first, LANES):
            count = 2 * np.int64(found[0, lane]) - anomalies * (anomalies - 1)
            if found[2, lane]:
                excess = _excess(scores[first + lane], anomalies, keys[:, lane], found[1, lane], found[2, lane], close)
                count = _UNSETTLED if excess < 0 else count - excess
                unsettled += excess < 0
            counts[first + lane] = count
    return unsettled


@inline
def _excess(scores: np.ndarray, anomalies: int, keys: np.ndarray, first: int, last: int, close: np.ndarray) -> int:
    """Return what was overcounted by letting anomalies win on shared keys; negative if that is too much work."""
    rows, bits = len(scores), scores.view(np.int64)
    excess = shared = 0
    for position in range(first, last + 1):
        if keys[np.uint64(position)] ^ keys[np.uint64(position - 1)] != 1:
            continue
        shared += 1
        if shared > _MOST_SHARED_KEYS:
            return -1
        key = np.int32(keys[position - 1])
        holders = anomalous = some = missing = 0
        for row in range(rows):
            held = -np.int64(key_of(scores[row]) == key)
            holders -= held
            anomalous -= held & ((row - anomalies) >> 63)
            some |= bits[row] & held
            missing |= ~bits[row] & held
        pairs = anomalous * (holders - anomalous)
        if not some & missing:  # the scores are identical
            excess += pairs
            continue
        if pairs > 16 * rows:
            return -1
        filled = np.uint64(0)
        for row in range(rows):
            close[filled] = scores[row]
            filled += np.uint64(key_of(scores[row]) == key)
        normals = close[anomalous:holders]
        for anomaly in close[:anomalous]:
            for i in range(len(normals)):
                excess += np.int64(normals[i] >= anomaly) + np.int64(normals[i] > anomaly)
    return excess


@jit
def _count_sorted(scores: np.ndarray, anomalies: int, precision_unit: float) -> np.ndarray:
    """Count rows in which each class is ascending: pairs, or precisions if `precision_unit` is not 0."""
    counts = np.zeros(len(scores), np.int64)
    rows = scores.shape[1]
    below = np.empty(anomalies + 1, np.int64)
    for subset, row in enumerate(scores):
        a, b = np.uint64(0), np.uint64(anomalies)
        while a < anomalies and b < rows:
            below[a] = b
            step = np.uint64(row[b] < row[a])
            a, b = a + np.uint64(1) - step, b + step
        below[a:] = rows
        count = term = 0
        for i in range(anomalies):
            if i == 0 or row[i] != row[i - 1]:
                upto = below[i]
                if precision_unit:
                    term = np.int64(np.rint((anomalies - i) * precision_unit / (anomalies - i + rows - upto)))
                else:
                    while upto < rows and row[upto] == row[i]:
                        upto += 1
                    term = below[i] + upto - 2 * anomalies
            count += term
        counts[subset] = count
    return counts
