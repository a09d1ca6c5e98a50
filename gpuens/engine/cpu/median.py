"""The median.

Each row's detectors are sorted once. A subset then is a set of positions in that order, and its median lies at the
middle set bits.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuens.engine.cpu.counting import Room, count_by_keys
from gpuens.engine.cpu.partial_sums import PartialSums, Tables, add_up, list_parts
from gpuens.engine.cpu.rows import Rows
from gpuens.engine.cpu.terms import Terms
from gpuens.jit import ONE, aligned, jit, lean, popcount
from gpuens.procedures.registry import Procedure
from gpuens.vectors import LANES, convert, load, lowest_bits, store

_TILE = 128
_STEP = 4 * LANES  # rows whose sets stay in registers


class _Order(NamedTuple):
    values: np.ndarray  # (rows, places), ascending
    sets: np.ndarray  # the rest is working space for one subset: each row's positions
    middle: np.ndarray  # (2, rows): and the middle ones


class Medians:
    """A `Score` that can also count. The scores are twice the median."""

    def __init__(self, values: np.ndarray, group_bits: int) -> None:
        width, rows = values.shape
        places = np.zeros(values.shape, np.uint32 if width <= 32 else np.uint64)
        self._ascending = _order_rows(values, places)
        self._sets = PartialSums(places.shape, places.dtype, group_bits, lambda to: np.copyto(to[:, :rows], places))

    def __call__(self, masks: np.ndarray, out: np.ndarray) -> None:
        _medians(*self._start(), masks, out[0])

    def count(self, masks: np.ndarray, room: Room, counts: np.ndarray) -> None:
        """Score and `count_by_keys`, LANES subsets at a time, so that the scores never leave the nearest cache."""
        _count(*self._start(), masks, room, aligned((LANES, len(self._ascending)), np.float64), counts)

    def _start(self) -> tuple[Tables, _Order]:
        tables, padded = self._sets.tables(), len(self._ascending) + _STEP
        return tables, _Order(self._ascending, aligned((padded,), tables.table.dtype), np.empty((2, padded), np.uint8))


def scorer(rows: Rows, procedures: Sequence[Procedure]) -> Medians:
    return Medians(Terms(rows, procedures).array(), rows.group_bits)


@jit
def _order_rows(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Sort each row. Return the values as (rows, places), and give each detector's place as one bit of `places`."""
    width, rows = values.shape
    ordered = np.empty((rows, width))
    for start in range(0, rows, _TILE):
        for detector in range(width):  # by now, its place has counted all the earlier detectors
            x, place = values[detector, start : start + _TILE], places[detector, start : start + _TILE]
            for later in range(detector + 1, width):
                y, their_place = values[later, start : start + _TILE], places[later, start : start + _TILE]
                for row in range(len(x)):
                    comes_first = np.uint64(y[row] < x[row])
                    place[row] += comes_first
                    their_place[row] += ONE - comes_first
            for row in range(len(x)):
                ordered[start + row, place[row]] = x[row]
                place[row] = ONE << place[row]
    return ordered


@lean
def _count(
    tables: Tables, order: _Order, masks: np.ndarray, room: Room, scores: np.ndarray, counts: np.ndarray
) -> None:
    for start in range(0, len(masks), LANES):
        first = min(start, len(masks) - LANES)
        _medians(tables, order, masks[first : first + LANES], scores)
        count_by_keys(scores, room, counts[first : first + LANES])


@lean
def _medians(tables: Tables, order: _Order, masks: np.ndarray, out: np.ndarray) -> None:
    rows, ordered, sets, lower, upper = tables.rows, order.values, order.sets, order.middle[0], order.middle[1]
    for subset, mask in enumerate(masks):
        add_up(tables, list_parts(tables, masks, subset), 0, sets[:rows])
        size, scores = popcount(mask), out[subset]
        for row in range(0, rows, _STEP):
            positions = load(sets, row, _STEP)
            for _ in range((size - 1) // 2):
                positions &= positions - 1
            store(lower, row, convert(lowest_bits(positions), np.uint8))
            if size % 2 == 0:
                store(upper, row, convert(lowest_bits(positions & positions - 1), np.uint8))
        if size % 2 == 0:
            for row in range(rows):
                scores[row] = ordered[row, lower[row]] + ordered[row, upper[row]]
        else:
            for row in range(rows):
                scores[row] = 2 * ordered[row, lower[row]]
