"""Counting without sorting the normal rows: each only has to find its place among the sorted anomalies.

A normal row's place is the number of anomalies up to it. AUC needs the sum of the places, less half the ties, and
average precision how many rows have each. The rows may come a tile at a time, so that their scores stay in the cache.

A score maps to a position on a grid that is fine near the lowest anomaly and logarithmic further up. A table tells, for
each cell of 2048 positions, the anomalies before it and the position of the one inside. Only a row that has that very
position, or a cell with several anomalies, is compared with them in float64.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuens.engine.problem import Problem
from gpuens.jit import ONE, inline, lean, lowest_bit
from gpuens.vectors import LANES, bits, convert, greatest, load, maximum, minimum, splat, store, truncate, view

_CELLS_PER_ANOMALY, _MOST_CELLS = 4, 1 << 19
BYTES_PER_ANOMALY = 12 + 4 * _CELLS_PER_ANOMALY  # of a subset's `Gaps`

# An entry of the table is, from the top: whether the cell is crowded, the number of anomalies before it, and how many
# of its positions come after its anomaly's. Adding a later position in the cell carries 1 into that number.
_CELL_BITS = 11
_INSIDE, _CROWDED = (1 << _CELL_BITS) - 1, 1 << 31

_CHUNK = 512
_STEP = 8
_BITS_OF_ONE = int(np.float32(1).view(np.int32))


class Gaps(NamedTuple):
    """The anomalies of some subsets, and the normal rows that were counted between them so far; by subset."""

    ascending: np.ndarray
    grid: np.ndarray  # a factor, an origin, the positions per step of the logarithm, and the last position
    table: np.ndarray
    sums: np.ndarray  # of twice the places, less the ties
    tallies: np.ndarray  # how many rows have each place; empty for AUC
    positions: np.ndarray  # the rest is working space
    cells: np.ndarray
    places: np.ndarray

    @classmethod
    def between(cls, problem: Problem, anomalies: np.ndarray) -> "Gaps":
        """Start from the anomalies' (subsets, anomalies) scores."""
        subsets, count = anomalies.shape
        gaps = cls(
            np.sort(anomalies),
            np.empty((subsets, 4)),
            np.empty((subsets, min(_CELLS_PER_ANOMALY * count, _MOST_CELLS) + 2), np.uint32),
            np.zeros(subsets, np.int64),
            np.zeros((subsets, count + 1 if problem.metric == "ap" else 0), np.uint32),
            *np.zeros((3, _CHUNK), np.uint32),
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
def _find_positions(scores: np.ndarray, grid: np.ndarray, out: np.ndarray) -> None:
    factor, origin, density, last = grid[0], grid[1], np.float32(grid[2]), np.float32(grid[3])
    whole = len(scores) - len(scores) % _STEP
    for i in range(0, whole, _STEP):
        store(out, i, truncate(minimum(_logarithms(load(scores, i, _STEP), factor, origin) * density, last)))
    for i in range(whole, len(scores)):
        store(out, i, truncate(minimum(_logarithms(load(scores, i, 1), factor, origin) * density, last)))


@lean
def _index(gaps: Gaps) -> None:
    for subset, ascending in enumerate(gaps.ascending):
        table, grid, count = gaps.table[subset], gaps.grid[subset], len(ascending)
        lowest, middle, highest = ascending[0], ascending[count // 2], ascending[-1]
        middle = middle if middle > lowest else highest
        # The middle anomaly goes to 2, and the lowest just over 1: the rows under it have a position to themselves.
        grid[0] = min(1 / (middle - lowest), 1e200) if middle > lowest else 1.0
        grid[1], grid[3] = lowest * grid[0] - 1.05, len(table) - 2 << _CELL_BITS
        grid[2] = (grid[3] - _INSIDE) / max(greatest(_logarithms(splat(highest, 1), grid[0], grid[1])), 1)

        # First note each cell's anomalies, and then add up those before it.
        for cell in range(len(table)):
            table[cell] = 0
        for start in range(0, count, _CHUNK):
            chunk = ascending[start : start + _CHUNK]
            _find_positions(chunk, grid, gaps.positions)
            for position in gaps.positions[: len(chunk)]:
                cell = position >> _CELL_BITS
                table[cell] = (table[cell] | _INSIDE) + 1 + (~position & _INSIDE)
        before = 0
        for cell, entry in enumerate(table):
            inside = int(np.int64(entry)) >> _CELL_BITS
            table[cell] = _CROWDED * (inside > 1) | before << _CELL_BITS | entry & _INSIDE
            before += inside


@lean
def add_normals(gaps: Gaps, first_subset: int, scores: np.ndarray, first_row: int) -> None:
    """Count the normal rows of some consecutive subsets: their (subsets, rows) `scores` from `first_row` on.

    Each step is a loop of its own, so that no load has to wait for the address of an earlier store.
    """
    positions, cells, places = gaps.positions, gaps.cells, gaps.places
    for at in range(len(scores)):
        subset, ties = first_subset + at, 0
        ascending, table, tallies = gaps.ascending[subset], gaps.table[subset], gaps.tallies[subset]
        for start in range(first_row, scores.shape[1], _CHUNK):
            chunk = scores[at, start : start + _CHUNK]
            _find_positions(chunk, gaps.grid[subset], positions)
            for i in range(len(chunk)):
                cells[i] = positions[i] >> _CELL_BITS
            for i in range(len(chunk)):
                places[i] = table[cells[i]]
            for first in range(0, len(chunk), 64):
                doubts = _carry(positions, places, first) & ~np.uint64(0) >> np.uint64(max(first + 64 - len(chunk), 0))
                while doubts:
                    row, doubts = np.uint64(first + lowest_bit(doubts)), doubts & doubts - ONE
                    low, high = _before(table[cells[row]]), _before(table[cells[row] + ONE])
                    below, up_to = _place(ascending, low, high, chunk[row])
                    places[row], ties = up_to, ties + up_to - below
            if len(tallies):
                _tally(places[: len(chunk)], tallies)
            else:
                gaps.sums[subset] += 2 * _total(places[: len(chunk)])
        gaps.sums[subset] -= ties


@inline
def _carry(positions: np.ndarray, places: np.ndarray, first: int) -> np.uint64:
    """Turn 64 of the table's entries into places, and return as bits which are in doubt."""
    doubts = np.uint64(0)
    for part in range(0, 64, LANES):
        sums = load(places, first + part, LANES) + (load(positions, first + part, LANES) & _INSIDE)
        store(places, first + part, sums >> _CELL_BITS)
        doubts |= bits((sums >= _CROWDED) | (sums & _INSIDE == _INSIDE)) << np.uint64(part)
    return doubts


@inline
def _before(entry: np.uint32) -> int:
    return (int(np.int64(entry)) & ~_CROWDED) >> _CELL_BITS


@inline
def _place(ascending: np.ndarray, start: int, stop: int, score: float) -> tuple[int, int]:
    """Count the anomalies below a score, and those up to it. Its cell holds the anomalies from `start` to `stop`."""
    if start == stop:
        return start, start
    lowest, highest = ascending[np.uint64(start)], ascending[np.uint64(stop - 1)]
    if lowest == highest or stop - start == 2:
        half = (stop - start) // 2
        below = start + half * (lowest < score) + (stop - start - half) * (highest < score)
        return below, start + half * (lowest <= score) + (stop - start - half) * (highest <= score)
    below = _count_below(ascending, start, stop, score)
    if below == stop or ascending[below] > score:
        return below, below
    return below, _count_below(ascending, below, stop, np.nextafter(score, np.inf))


@inline
def _count_below(ascending: np.ndarray, start: int, stop: int, score: float) -> int:
    size = stop - start
    while size > 1:
        start += size // 2 * (ascending[np.uint64(start + size // 2 - 1)] < score)
        size -= size // 2
    return start + int(ascending[np.uint64(start)] < score)


@inline
def _total(places: np.ndarray) -> int:
    total = np.uint32(0)
    for i in range(len(places)):
        total = np.uint32(total + places[i])
    return int(np.int64(total))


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
            below += tallies[subset, i]
            if i == 0 or score != ascending[i - 1]:
                found = len(ascending) - i
                term = precision(found, found + normals - below, unit)
            total += term
        counts[subset] = total
