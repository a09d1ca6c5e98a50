"""From combined scores to counts (see `Problem`).

AUC is first counted on float32 keys. Where an anomaly and a normal share a key, their float64 scores settle it.
Average precision, very many rows and very many shared keys take the plain route: sort each class in float64 and merge.
"""

from typing import NamedTuple

import numpy as np

from gpuens.engine.cpu.network import LANES, PADDING, key_of, scan_lanes, sort_lanes
from gpuens.engine.problem import Problem
from gpuens.jit import aligned, inline, jit, lean

_MOST_NETWORK_ROWS = 1 << 16  # sums of positions must fit 32 bits
_MOST_SHARED_KEYS = 16
UNSETTLED = -1


class Room(NamedTuple):
    """The working arrays of `count_by_keys`."""

    keys: np.ndarray
    labels: np.ndarray
    found: np.ndarray
    close: np.ndarray
    hints: np.ndarray  # per shared key, the row that held it in the last subset


class Counter:
    """Counts rows of combined scores, anomalies first. Each thread needs its own.

    Its `room` is None if the problem takes the plain route.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, self.room = problem, None
        if problem.metric == "auc" and LANES <= problem.rows <= _MOST_NETWORK_ROWS:
            keys = aligned((max(16, 1 << (problem.rows - 1).bit_length()), LANES), np.int32)
            keys[:] = PADDING
            labels = (np.arange(problem.rows) < problem.anomalies).astype(np.int32)
            found, hints = np.empty((3, LANES), np.int32), np.zeros(_MOST_SHARED_KEYS, np.int64)
            self.room = Room(keys, labels, found, np.empty(problem.rows), hints)

    def __call__(self, scores: np.ndarray, counts: np.ndarray) -> None:
        """Fill `counts` from the rows of `scores` (subsets, rows), which it may reorder."""
        if not self.room or len(counts) < LANES:
            counts[:] = self._by_merging(scores)
        elif count_by_keys(scores, self._problem.anomalies, self.room, counts):
            unsettled = np.flatnonzero(counts == UNSETTLED)
            counts[unsettled] = self._by_merging(scores[unsettled])

    def _by_merging(self, scores: np.ndarray) -> np.ndarray:
        problem = self._problem
        scores[:, : problem.anomalies].sort()
        scores[:, problem.anomalies :].sort()
        return _count_sorted(scores, problem.anomalies, float(problem.precision_unit) * (problem.metric == "ap"))


@lean
def count_by_keys(scores: np.ndarray, anomalies: int, room: Room, counts: np.ndarray) -> int:
    """Count at least LANES subsets, and return how many are left `UNSETTLED`."""
    unsettled = 0
    for start in range(0, len(counts), LANES):
        first = min(start, len(counts) - LANES)
        sort_lanes(room.keys, scores[first : first + LANES], room.labels)
        scan_lanes(room.keys, len(room.labels), room.found)
        for lane in range(start - first, LANES):
            count = 2 * room.found[0, lane] - anomalies * (anomalies - 1)
            if room.found[2, lane]:
                excess = _excess(scores[first + lane], anomalies, room, np.uint64(lane))
                count = UNSETTLED if excess < 0 else count - excess
                unsettled += excess < 0
            counts[first + lane] = count
    return unsettled


@inline
def _excess(scores: np.ndarray, anomalies: int, room: Room, lane: np.uint64) -> int:
    """Return what was overcounted by letting anomalies win on shared keys; negative if that is too much work."""
    rows, keys = len(scores), room.keys
    excess = shared = 0
    position, last = np.int64(room.found[1, lane]), room.found[2, lane]
    while position <= last:
        key = keys[np.uint64(position - 1), lane]
        if keys[np.uint64(position), lane] ^ key != 1:
            position += 1
            continue
        if shared == _MOST_SHARED_KEYS:
            return -1
        plain, odd = _run(keys, lane, position - 1, -1, position), _run(keys, lane, position, 1, rows - position)
        row = room.hints[shared]
        while key_of(scores[np.uint64(row)]) != key:
            row = row + 1 if row + 1 < anomalies else 0
        room.hints[shared], score, equal = row, scores[row], 0
        for row in range(rows):
            equal += scores[row] == score
        if equal == plain + odd:
            excess += plain * odd
        elif plain * odd > 16 * rows:
            return -1
        else:
            filled = np.uint64(0)
            for row in range(rows):
                room.close[filled] = scores[row]
                filled += np.uint64(key_of(scores[row]) == key)
            normals = room.close[odd : odd + plain]
            for anomaly in room.close[:odd]:
                for i in range(plain):
                    excess += int(normals[i] >= anomaly) + int(normals[i] > anomaly)
        position, shared = position + odd, shared + 1
    return excess


@inline
def _run(keys: np.ndarray, lane: np.uint64, start: int, direction: int, most: int) -> int:
    """The number of equal keys from `start` on, by bisection."""
    key, length = keys[np.uint64(start), lane], 0
    while most > 1:
        half = most // 2
        length += half * (keys[np.uint64(start + direction * (length + half)), lane] == key)
        most -= half
    return length + 1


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
                    term = int(np.rint((anomalies - i) * precision_unit / (anomalies - i + rows - upto)))
                else:
                    while upto < rows and row[upto] == row[i]:
                        upto += 1
                    term = below[i] + upto - 2 * anomalies
            count += term
        counts[subset] = count
    return counts
