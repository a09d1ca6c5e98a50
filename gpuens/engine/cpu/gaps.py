"""Counting without sorting the normal rows: each only has to find its gap between the sorted anomalies.

The normal rows may come a tile at a time, so their scores never leave the cache. A table of cells, fine near the lowest
anomaly and logarithmic further up, takes a score to within a step or two of its gap. The rows per gap give AUC and
average precision alike, and all comparisons are of the float64 scores.
"""

from typing import NamedTuple

import numpy as np

from gpuens.engine.problem import Problem
from gpuens.jit import ONE, inline, lean

BYTES_PER_ANOMALY = 56  # of a subset's `Gaps`

_CELLS_PER_ANOMALY = 8
_CHUNK = 512


class Gaps(NamedTuple):
    """The anomalies of some subsets, and the normal rows that were counted between them so far; by subset."""

    ascending: np.ndarray
    levels: np.ndarray  # their distinct values, and then infinity
    grid: np.ndarray  # how scores map to cells: a factor, an origin, cells per step of the logarithm, and the last cell
    first: np.ndarray  # for each cell, the number of levels in the cells before it
    normals: np.ndarray  # in turn, those in the gap below a level and those equal to it
    cells: np.ndarray  # working space

    @classmethod
    def between(cls, anomalies: np.ndarray) -> "Gaps":
        """Start from the anomalies' (subsets, anomalies) scores."""
        subsets, count = anomalies.shape
        gaps = cls(
            np.sort(anomalies),
            np.empty((subsets, count + 1)),
            np.empty((subsets, 4)),
            np.zeros((subsets, _CELLS_PER_ANOMALY * count + 2), np.uint32),
            np.zeros((subsets, 2 * count + 2), np.uint32),
            np.empty(_CHUNK, np.uint32),
        )
        _index(gaps)
        return gaps

    def counts(self, problem: Problem) -> np.ndarray:
        counts = np.empty(len(self.levels), np.int64)
        _finish(self, problem.normals, float(problem.precision_unit) if problem.metric == "ap" else 0.0, counts)
        return counts


def count_by_gaps(problem: Problem, scores: np.ndarray) -> np.ndarray:
    """Count (subsets, rows) of combined scores, anomalies first."""
    gaps = Gaps.between(scores[:, : problem.anomalies])
    add_normals(gaps, 0, scores, problem.anomalies)
    return gaps.counts(problem)


@inline
def _logarithm(score: float, origin: float) -> float:
    """The bits of a float32 grow as its logarithm does. These are 0 up to 1, and never fall as the score rises."""
    return np.float32(max(score - origin, 1.0)).view(np.int32) - np.float32(1).view(np.int32)


@inline
def _cell(score: float, grid: np.ndarray) -> np.uint32:
    return np.uint32(np.int32(min(np.float32(_logarithm(score * grid[0], grid[1])) * grid[2], grid[3])))


@lean
def _index(gaps: Gaps) -> None:
    for subset, ascending in enumerate(gaps.ascending):
        levels, first, grid = gaps.levels[subset], gaps.first[subset], gaps.grid[subset]
        distinct = np.uint64(0)
        for i, score in enumerate(ascending):
            levels[distinct] = score
            distinct += np.uint64(i + 1 == len(ascending) or ascending[i + 1] != score)
        levels[distinct] = np.inf
        lowest, middle, highest = levels[0], levels[distinct >> ONE], levels[distinct - ONE]
        # The lowest anomaly goes to 1 and the middle one to 2.
        grid[0] = min(1 / (middle - lowest), 1e200) if middle > lowest else 1.0
        grid[1], last = lowest * grid[0] - 1, _CELLS_PER_ANOMALY * np.int64(distinct)
        grid[2], grid[3] = last / max(_logarithm(highest * grid[0], grid[1]), 1), last
        for level in levels[:distinct]:
            first[_cell(level, grid) + ONE] += 1
        for cell in range(1, last + 2):
            first[cell] += first[cell - 1]


@lean
def add_normals(gaps: Gaps, first_subset: int, scores: np.ndarray, first_row: int) -> None:
    """Count the normal rows of some consecutive subsets: their (subsets, rows) `scores` from `first_row` on."""
    for at in range(len(scores)):
        subset = first_subset + at
        levels, first, grid, normals = gaps.levels[subset], gaps.first[subset], gaps.grid[subset], gaps.normals[subset]
        for start in range(first_row, scores.shape[1], _CHUNK):
            chunk = scores[at, start : start + _CHUNK]
            for i in range(len(chunk)):
                gaps.cells[i] = _cell(chunk[i], grid)
            for i in range(len(chunk)):
                score, gap = chunk[i], np.uint64(first[gaps.cells[i]])
                gap += np.uint64(levels[gap] < score)
                if levels[gap] < score:
                    gap = _search(levels, gap + ONE, np.uint64(first[gaps.cells[i] + ONE]), score)
                normals[gap + gap + np.uint64(levels[gap] <= score)] += 1


@inline
def _search(levels: np.ndarray, low: np.uint64, high: np.uint64, score: float) -> np.uint64:
    while low < high:
        middle = (low + high) >> ONE
        low, high = (middle + ONE, high) if levels[middle] < score else (low, middle)
    return low


@inline
def precision(found: int, flagged: int, unit: float) -> int:
    """One anomaly's term of the count for average precision."""
    return int(np.rint(found * unit / flagged))


@lean
def _finish(gaps: Gaps, all_normals: int, precision_unit: float, counts: np.ndarray) -> None:
    for subset, ascending in enumerate(gaps.ascending):
        normals, anomalies = gaps.normals[subset], len(ascending)
        total = term = level = passed = 0
        for i, score in enumerate(ascending):
            if i == 0 or score != ascending[i - 1]:
                below = passed + normals[2 * level]
                passed, level = below + normals[2 * level + 1], level + 1
                found = anomalies - i
                term = (
                    precision(found, found + all_normals - below, precision_unit) if precision_unit else below + passed
                )
            total += term
        counts[subset] = total
