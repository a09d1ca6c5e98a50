"""The median.

Each row's detectors are sorted once. A subset then is a set of positions in that order, and its median lies at the
middle set bits.
"""

from collections.abc import Sequence

import numpy as np

from gpuens.engine.cpu.rows import Rows, Score, normalised
from gpuens.engine.cpu.sums import SubsetSums
from gpuens.jit import ONE, jit, lean, lowest_bit, popcount
from gpuens.procedures.registry import Procedure

_TILE = 128


def scorer(rows: Rows, procedures: Sequence[Procedure]) -> Score:
    """The scores are twice the median."""
    (procedure,) = procedures
    ordered, places = _order_rows(normalised(rows, procedure))
    positions = SubsetSums(places, rows.group_bits)

    def score(masks: np.ndarray, out: np.ndarray) -> None:
        positions(masks, out.view(np.uint64))
        _pick(ordered, masks, out[0])

    return score


@jit
def _order_rows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort each row. Return the values as (rows, places), and each detector's place as one bit."""
    width, rows = values.shape
    ordered, places = np.empty((rows, width)), np.zeros((width, rows), np.uint64)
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
    return ordered, places


@lean
def _pick(ordered: np.ndarray, masks: np.ndarray, out: np.ndarray) -> None:
    """Replace each set of positions in `out` by the sum of its middle two values."""
    for subset, mask in enumerate(masks):
        scores = out[subset]
        positions = scores.view(np.uint64)
        size = popcount(mask)
        for _ in range((size - 1) // 2):
            for row in range(len(positions)):
                positions[row] &= positions[row] - ONE
        even = np.uint64(size % 2 == 0)
        for row in range(len(positions)):
            bits = positions[row]
            lower, upper = np.uint64(lowest_bit(bits)), np.uint64(lowest_bit(bits & (bits - even)))
            scores[row] = ordered[row, lower] + ordered[row, upper]
