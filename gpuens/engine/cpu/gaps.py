"""Counting without sorting the normal rows: each only has to find its place among the sorted anomalies.

A normal row's place is the number of anomalies below it plus the number up to it. AUC needs the sum of the places, and
average precision how many rows have each. The normal rows may come a tile at a time, so that their scores stay in the
cache. A table of cells, fine near the lowest anomaly and logarithmic further up, gives most rows their place at once.
Only a row that shares its cell with an anomaly is compared with it, in float64.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuens.engine.problem import Problem
from gpuens.jit import ONE, inline, lean, lowest_bit
from gpuens.vectors import bits, convert, greatest, load, maximum, minimum, splat, store, truncate, view

_CELLS_PER_ANOMALY = 16  # for a million anomalies, the cells still have exact numbers in float32
BYTES_PER_ANOMALY = 16 + 4 * _CELLS_PER_ANOMALY  # of a subset's `Gaps`

_CHUNK = 512
_STEP = 8
_BITS_OF_ONE = int(np.float32(1).view(np.int32))


class Gaps(NamedTuple):
    """The anomalies of some subsets, and the normal rows that were counted between them so far; by subset."""

    ascending: np.ndarray
    grid: np.ndarray  # how scores map to cells: a factor, an origin, cells per step of the logarithm, and the last cell
    table: np.ndarray  # for each cell, twice the number of anomalies in the cells before it, plus 1 if it has any
    sums: np.ndarray  # of the places
    tallies: np.ndarray  # how many rows have each place; empty for AUC
    cells: np.ndarray  # this and the next are working space
    places: np.ndarray

    @classmethod
    def between(cls, problem: Problem, anomalies: np.ndarray) -> "Gaps":
        """Start from the anomalies' (subsets, anomalies) scores."""
        subsets, count = anomalies.shape
        gaps = cls(
            np.sort(anomalies),
            np.empty((subsets, 4)),
            np.empty((subsets, _CELLS_PER_ANOMALY * count + 2), np.uint32),
            np.zeros(subsets, np.int64),
            np.zeros((subsets, 2 * count + 1 if problem.metric == "ap" else 0), np.uint32),
            *np.zeros((2, _CHUNK), np.uint32),
        )
        _index(gaps)
        return gaps

    def counts(self, problem: Problem) -> np.ndarray:
        if problem.metric == "auc":
            return 2 * problem.anomalies * problem.normals - self.sums
        counts = np.empty(len(self.sums), np.int64)
        _sum_precisions(self.ascending, self.tallies, problem.normals, float(problem.precision_unit), counts)
        return counts


def count_by_gaps(problem: Problem, scores: np.ndarray) -> np.ndarray:
    """Count (subsets, rows) of combined scores, anomalies first."""
    gaps = Gaps.between(problem, scores[:, : problem.anomalies])
    add_normals(gaps, 0, scores, problem.anomalies)
    return gaps.counts(problem)


@inline
def _logarithms(scores: Any, factor: float, origin: float) -> Any:
    """The bits of a float32 grow as its logarithm does. These are 0 up to 1, and never fall as the score rises."""
    scaled = convert(maximum(scores * factor - origin, 1.0), np.float32)
    return convert(view(scaled, np.int32) - _BITS_OF_ONE, np.float32)


@inline
def _find_cells(scores: np.ndarray, grid: np.ndarray, cells: np.ndarray) -> None:
    factor, origin, density, last = grid[0], grid[1], np.float32(grid[2]), np.float32(grid[3])
    whole = len(scores) - len(scores) % _STEP
    for i in range(0, whole, _STEP):
        store(cells, i, truncate(minimum(_logarithms(load(scores, i, _STEP), factor, origin) * density, last)))
    for i in range(whole, len(scores)):
        store(cells, i, truncate(minimum(_logarithms(load(scores, i, 1), factor, origin) * density, last)))


@lean
def _index(gaps: Gaps) -> None:
    for subset, ascending in enumerate(gaps.ascending):
        table, grid, count = gaps.table[subset], gaps.grid[subset], len(ascending)
        lowest, middle, highest = ascending[0], ascending[count // 2], ascending[-1]
        middle = middle if middle > lowest else highest
        # The lowest anomaly goes just over 1, so that the rows under it have a cell to themselves; the middle one to 2.
        grid[0] = min(1 / (middle - lowest), 1e200) if middle > lowest else 1.0
        grid[1], grid[3] = lowest * grid[0] - 1.05, _CELLS_PER_ANOMALY * count
        grid[2] = (grid[3] - 1) / max(greatest(_logarithms(splat(highest, 1), grid[0], grid[1])), 1)

        filled = 0
        for start in range(0, count, _CHUNK):
            chunk = ascending[start : start + _CHUNK]
            _find_cells(chunk, grid, gaps.cells)
            for i in range(len(chunk)):
                cell = int(np.int64(gaps.cells[i]))
                if cell >= filled:
                    table[filled:cell], table[cell], filled = 2 * (start + i), 2 * (start + i) + 1, cell + 1
        table[filled:] = 2 * count


@lean
def add_normals(gaps: Gaps, first_subset: int, scores: np.ndarray, first_row: int) -> None:
    """Count the normal rows of some consecutive subsets: their (subsets, rows) `scores` from `first_row` on.

    Each step is a loop of its own, so that no load has to wait for the address of an earlier store.
    """
    cells, places = gaps.cells, gaps.places
    for at in range(len(scores)):
        subset = first_subset + at
        ascending, table, tallies = gaps.ascending[subset], gaps.table[subset], gaps.tallies[subset]
        for start in range(first_row, scores.shape[1], _CHUNK):
            chunk = scores[at, start : start + _CHUNK]
            _find_cells(chunk, gaps.grid[subset], cells)
            for i in range(len(chunk)):
                places[i] = table[cells[i]]
            places[len(chunk) :] = 0
            for first in range(0, len(chunk), 64):
                sharing = bits((load(places, first, 64) & 1) != 0)
                while sharing:
                    row = np.uint64(first + lowest_bit(sharing))
                    low, high = np.int64(places[row]) >> 1, np.int64(table[cells[row] + ONE]) >> 1
                    places[row] = _place(ascending, low, high, chunk[row])
                    sharing &= sharing - ONE
            if len(tallies):
                _tally(places[: len(chunk)], tallies)
            else:
                gaps.sums[subset] += _total(places)


@inline
def _place(ascending: np.ndarray, start: int, stop: int, score: float) -> int:
    """Place a score in the cell that holds the anomalies from `start` to `stop`."""
    lowest, highest = ascending[np.uint64(start)], ascending[np.uint64(stop - 1)]
    if lowest == highest:
        return 2 * start + (stop - start) * (int(lowest < score) + int(lowest <= score))
    below = _count_below(ascending, start, stop, score)
    if below == stop or ascending[below] > score:
        return 2 * below
    return below + _count_below(ascending, below, stop, np.nextafter(score, np.inf))


@inline
def _count_below(ascending: np.ndarray, start: int, stop: int, score: float) -> int:
    size = stop - start
    while size > 1:
        start += size // 2 * (ascending[np.uint64(start + size // 2 - 1)] < score)
        size -= size // 2
    return start + int(ascending[np.uint64(start)] < score)


@inline
def _total(places: np.ndarray) -> int:
    total = 0
    for i in range(_CHUNK):
        total += places[i]
    return total


@inline
def _tally(places: np.ndarray, tallies: np.ndarray) -> None:
    whole = len(places) - len(places) % 4
    for i in range(0, whole, 4):
        for place in (places[i], places[i + 1], places[i + 2], places[i + 3]):
            tallies[place] += 1
    for place in places[whole:]:
        tallies[place] += 1


@inline
def precision(found: int, flagged: int, unit: float) -> int:
    """One anomaly's term of the count for average precision."""
    return int(np.rint(found * unit / flagged))


@lean
def _sum_precisions(anomalies: np.ndarray, tallies: np.ndarray, normals: int, unit: float, counts: np.ndarray) -> None:
    for subset, ascending in enumerate(anomalies):
        total = term = below = 0
        for i, score in enumerate(ascending):
            below += tallies[subset, 2 * i]
            if i == 0 or score != ascending[i - 1]:
                found = len(ascending) - i
                term = precision(found, found + normals - below, unit)
            total, below = total + term, below + tallies[subset, 2 * i + 1]
        counts[subset] = total
