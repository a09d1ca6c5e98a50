"""Counting without sorting the normal rows: each only has to find its place among the sorted anomalies.

The anomalies' distinct scores are the levels, and a normal row's place is the number of levels up to its score. Both
metrics follow from how many rows have each place, and from the ties. The rows may come a chunk at a time, so that their
scores stay in the cache.

A score maps to a position on a grid that is fine near the lowest level and logarithmic further up. A table tells, for
each cell of 2048 positions, the levels before it and the position of the one inside. Only a row that has that very
position, or a cell with several levels, is in doubt, and is compared with the levels in float64.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuens.engine.problem import Problem
from gpuens.jit import ONE, inline, lean, lowest_bit, popcount
from gpuens.vectors import LANES, bits, convert, load, maximum, minimum, splat, store, total, view, where

CHUNK = 1024

_CELLS_PER_LEVEL, _MOST_CELLS = 8, 1 << 19  # a table uses from half of these to all
BYTES_PER_ANOMALY = 16 + 4 * _CELLS_PER_LEVEL  # of a subset's `Gaps`

# An entry of the table is, from the top: whether the cell is crowded, the number of levels before it, and how many of
# its positions come after its level's. Adding a later position in the cell carries 1 into that number,
# whose 20 bits are enough for a problem's `MOST_ROWS`.
_CELL_BITS = 11
_INSIDE, _CROWDED = (1 << _CELL_BITS) - 1, 1 << 31

_STEP, _WORD = 8, 64  # rows at a time, and in a bit set
_WORDS_PER_CACHE_LINE = 16
_WINDOW = 4  # levels that one instruction compares

_SUBSET = np.dtype(
    [
        *((name, "f8") for name in ("origin", "low", "high")),
        ("shift", "u8"),
        *((name, "i8") for name in ("levels", "cells", "places", "ties")),  # the last two are sums over the rows so far
        ("keeps_tallies", "?"),  # for the AUC of distinct anomalies, the sum of the places is enough
        ("is_doubtful", "?"),  # so many rows were in doubt that the table's guesses are not worth making
    ],
    align=True,
)


class Gaps(NamedTuple):
    """The anomalies of some subsets, and the normal rows that were counted between them so far; by subset."""

    subsets: np.ndarray
    levels: np.ndarray  # ascending, between one −inf and a window of NaN
    up_to: np.ndarray  # how many anomalies lie up to each level
    table: np.ndarray
    tallies: np.ndarray  # how many rows have each place
    doubtful_scores: np.ndarray  # the rest is working space for a chunk
    doubtful_cells: np.ndarray
    positions: np.ndarray
    cells: np.ndarray
    doubts: np.ndarray
    places: np.ndarray

    @classmethod
    def between(cls, problem: Problem, anomalies: np.ndarray) -> "Gaps":
        """Start from the anomalies' (subsets, anomalies) scores."""
        subsets, count = anomalies.shape
        levels = np.empty((subsets, 1 + count + _WINDOW))
        ascending = levels[:, 1 : 1 + count]
        ascending[:] = anomalies
        ascending.sort()
        gaps = cls(
            np.zeros(subsets, _SUBSET),
            levels,
            np.empty((subsets, 1 + count), np.uint32),
            np.empty((subsets, min(_CELLS_PER_LEVEL * count, _MOST_CELLS) + 1), np.uint32),
            np.empty((subsets, 1 + count), np.uint32),
            np.empty(CHUNK),
            *np.zeros((5, 2 * CHUNK), np.uint32),
        )
        _prepare(gaps, problem.metric == "ap")
        return gaps

    def counts(self, problem: Problem) -> np.ndarray:
        counts = np.empty(len(self.subsets), np.int64)
        _conclude(self, problem.normals, float(problem.precision_unit) if problem.metric == "ap" else 0.0, counts)
        return counts


def count_by_gaps(problem: Problem, scores: np.ndarray) -> np.ndarray:
    """Count (subsets, rows) of combined scores, anomalies first."""
    gaps = Gaps.between(problem, scores[:, : problem.anomalies])
    add_normals(gaps, 0, scores, problem.anomalies)
    return gaps.counts(problem)


@lean
def _prepare(gaps: Gaps, precisions: bool) -> None:
    anomalies = gaps.up_to.shape[1] - 1
    for at, subset in enumerate(gaps.subsets):
        subset.levels = _merge_equals(gaps.levels[at], gaps.up_to[at])
        subset.keeps_tallies = precisions or subset.levels < anomalies
        if subset.keeps_tallies:
            gaps.tallies[at, : subset.levels + 1] = 0
        levels = gaps.levels[at, 1 : subset.levels + 1]
        _lay_grid(subset, levels, gaps.table.shape[1] - 1)
        _fill_table(subset, levels, gaps.positions, gaps.table[at, : subset.cells + 1])


@inline
def _merge_equals(levels: np.ndarray, up_to: np.ndarray) -> int:
    """Turn the ascending scores in `levels` into the levels proper, and return their number."""
    levels[0], up_to[0], previous, count = -np.inf, 0, -np.inf, np.uint64(0)
    for anomaly in range(1, len(up_to)):
        score = levels[anomaly]
        count += np.uint64(score > previous)
        levels[count], up_to[count], previous = score, anomaly, score
    store(levels, count + ONE, splat(np.nan, _WINDOW))
    return int(np.int64(count))


@inline
def _lay_grid(subset: Any, levels: np.ndarray, room: int) -> None:
    """Put the origin as far under the lowest level as the middle one is over it. Any grid gives the right counts."""
    lowest, highest = levels[0], levels[-1]
    spread = levels[len(levels) // 2] - lowest if len(levels) > 1 else 1.0
    # With these margins, the rows beyond all levels have a position to themselves.
    subset.origin, subset.low = lowest - spread, 0.95 * spread
    subset.high = 1.05 * max(highest - subset.origin, spread)
    span = np.float64(subset.high).view(np.int64) - np.float64(subset.low).view(np.int64)
    most_cells, shift = min(room, _CELLS_PER_LEVEL * max(len(levels), 256)), 0
    while span >> shift + _CELL_BITS >= most_cells:
        shift += 1
    subset.shift, subset.cells = shift, (span >> shift + _CELL_BITS) + 1


@inline
def _positions(scores: Any, origin: float, low: float, high: float, shift: np.uint64) -> Any:
    """The bits of a positive float grow as its logarithm does. So a position never falls as the score rises."""
    patterns = view(minimum(maximum(scores - origin, low), high), np.uint64)
    return convert(patterns - np.float64(low).view(np.uint64) >> shift, np.uint32)


@inline
def _find_positions(subset: Any, scores: np.ndarray, out: np.ndarray) -> None:
    grid, whole = (subset.origin, subset.low, subset.high, subset.shift), len(scores) - len(scores) % _STEP
    for i in range(0, whole, _STEP):
        store(out, i, _positions(load(scores, i, _STEP), *grid))
    for i in range(whole, len(scores)):
        store(out, i, _positions(load(scores, i, 1), *grid))


@inline
def _fill_table(subset: Any, levels: np.ndarray, positions: np.ndarray, table: np.ndarray) -> None:
    """First note each cell's levels, and then add up those before it."""
    for cell in range(len(table)):
        table[cell] = 0
    previous, inside = -1, 0
    for start in range(0, len(levels), CHUNK):
        chunk = levels[start : start + CHUNK]
        _find_positions(subset, chunk, positions)
        for position in positions[: len(chunk)]:
            cell = position >> _CELL_BITS
            previous, inside = cell, inside * (cell == previous) + 1
            table[cell] = inside << _CELL_BITS | ~position & _INSIDE
    before = 0
    for cell, entry in enumerate(table):
        inside = int(np.int64(entry)) >> _CELL_BITS
        table[cell] = _CROWDED * (inside > 1) | before << _CELL_BITS | entry & _INSIDE
        before += inside


@lean
def add_normals(gaps: Gaps, first_subset: int, scores: np.ndarray, first_row: int) -> None:
    """Count the normal rows of some consecutive subsets: their (subsets, rows) `scores` from `first_row` on."""
    for at in range(len(scores)):
        fetch(gaps, first_subset + at)
        for start in range(first_row, scores.shape[1], CHUNK):
            add_chunk(gaps, first_subset + at, scores[at, start : start + CHUNK])


@inline
def fetch(gaps: Gaps, at: int) -> None:
    """Bring a subset's tables into the cache. In order, that is far quicker than on demand."""
    subset = gaps.subsets[at]
    seen = _touch(gaps.table[at, : subset.cells]) + _touch(gaps.levels[at, : subset.levels].view(np.uint32))
    gaps.places[0] = seen + _touch(gaps.tallies[at, : subset.levels * subset.keeps_tallies])  # so that the loads stay


@inline
def _touch(words: np.ndarray) -> int:
    seen = splat(np.uint32(0), _WINDOW)
    for at in range(0, len(words) - _WINDOW, _WORDS_PER_CACHE_LINE):
        seen |= load(words, at, _WINDOW)
    return total(seen)


@lean
def add_chunk(gaps: Gaps, at: int, scores: np.ndarray) -> None:
    """Count up to `CHUNK` normal rows of one subset.

    Each step is a loop of its own, so that no load has to wait for the address of an earlier store. The places of
    the rows in doubt come after all the guesses.
    """
    subset, rows, doubts = gaps.subsets[at], len(scores), 0
    cells, places, table = gaps.cells, gaps.places, gaps.table[at]
    _find_positions(subset, scores, gaps.positions)
    for row in range(0, rows, LANES):
        store(cells, row, load(gaps.positions, row, LANES) >> _CELL_BITS)
    if subset.is_doubtful:
        _place_exactly(gaps, at, cells, scores, places)
    else:
        for row in range(rows):
            places[row] = table[cells[row]]
        doubts = _guess(gaps.positions, places[:rows], gaps.doubts)
        for i in range(doubts):
            gaps.doubtful_cells[i], gaps.doubtful_scores[i] = cells[gaps.doubts[i]], scores[gaps.doubts[i]]
        _place_exactly(gaps, at, gaps.doubtful_cells, gaps.doubtful_scores[:doubts], places[rows:])
        subset.is_doubtful = doubts > CHUNK // 2
    if subset.keeps_tallies:
        _tally(places[: rows + doubts], gaps.tallies[at])
    else:
        subset.places += _total(places[: rows + doubts])


@inline
def _place_exactly(gaps: Gaps, at: int, cells: np.ndarray, scores: np.ndarray, places: np.ndarray) -> None:
    """Fill `places` by comparing scores with the levels in their cells, and count their ties."""
    for row in range(len(scores)):
        places[row] = _exact_place(gaps.levels[at], gaps.table[at], cells[row], scores[row])
    gaps.subsets[at].ties += _ties(gaps.levels[at], gaps.up_to[at], places, scores)


@inline
def _guess(positions: np.ndarray, places: np.ndarray, doubts: np.ndarray) -> int:
    """Turn the table's entries into places. List and count the rows in doubt, and give them the idle place 0."""
    count = np.uint64(0)
    for first in range(0, len(places), _WORD):
        found = np.uint64(0)
        for part in range(0, _WORD, LANES):
            sums = load(places, first + part, LANES) + (load(positions, first + part, LANES) & _INSIDE)
            doubtful = (sums >= _CROWDED) | (sums & _INSIDE == _INSIDE)
            store(places, first + part, where(doubtful, splat(np.uint32(0), LANES), sums >> _CELL_BITS))
            found |= bits(doubtful) << np.uint64(part)
        found &= ~np.uint64(0) >> np.uint64(max(first + _WORD - len(places), 0))
        end = count + np.uint64(popcount(found))
        while True:  # a few at a time, even if there are fewer, so that the processor can foresee the loop's end
            for _ in range(4):
                doubts[count], count, found = first + lowest_bit(found), count + ONE, found & found - ONE
            if not found:
                break
        count = end
    return int(np.int64(count))


@inline
def _before(entry: np.uint32) -> np.uint64:
    return np.uint64((entry & ~_CROWDED) >> _CELL_BITS)


@inline
def _exact_place(levels: np.ndarray, table: np.ndarray, cell: np.uint32, score: float) -> np.uint64:
    place = _before(table[cell])
    passed = bits(load(levels, place + ONE, _WINDOW) <= score)
    if passed != (1 << _WINDOW) - 1:
        return place + np.uint64(popcount(passed))
    choices = _before(table[cell + 1]) - place + ONE
    while choices > 1:
        half = choices >> ONE
        place, choices = place + half * np.uint64(levels[place + half] <= score), choices - half
    return place


@inline
def _ties(levels: np.ndarray, up_to: np.ndarray, places: np.ndarray, scores: np.ndarray) -> int:
    """Count the pairs of an anomaly and one of these rows that have the same score."""
    ties = 0
    for i in range(len(scores)):
        if levels[places[i]] == scores[i]:
            ties += up_to[places[i]] - up_to[places[i] - 1]
    return ties


@inline
def _total(places: np.ndarray) -> int:
    summed = np.uint32(0)
    for i in range(len(places)):
        summed = np.uint32(summed + places[i])
    return int(np.int64(summed))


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
def _conclude(gaps: Gaps, normals: int, precision_unit: float, counts: np.ndarray) -> None:
    """Walk down the levels. `precision_unit` is 0 for AUC."""
    anomalies = gaps.up_to.shape[1] - 1
    for at, subset in enumerate(gaps.subsets):
        up_to, tallies = gaps.up_to[at], gaps.tallies[at]
        lost, precisions, normals_above = subset.places, 0, 0
        for level in range(subset.levels if subset.keeps_tallies else 0, 0, -1):
            under = np.int64(up_to[level - 1])
            copies, found = up_to[level] - under, anomalies - under
            normals_above += tallies[level]
            lost += copies * normals_above
            if precision_unit:
                precisions += copies * precision(found, found + normals_above, precision_unit)
        counts[at] = precisions if precision_unit else 2 * (anomalies * normals - lost) + subset.ties
