"""The median, and the direct route for max and min: order statistics of each row.

Each row's detectors are sorted once. A subset then is a set of positions in that order, and its median lies at the
middle set bits.
"""

from collections.abc import Sequence

import numpy as np

from gpuens.engine.cpu.rows import Rows, Score, normalised
from gpuens.engine.cpu.sums import SubsetSums
from gpuens.engine.jit import ONE, lean, lowest_bit, popcount
from gpuens.procedures.registry import Procedure


def scorer(rows: Rows, procedures: Sequence[Procedure]) -> Score:
    """The scores are twice the statistic."""
    (procedure,) = procedures
    values = normalised(rows, procedure).T
    order = np.argsort(-values if procedure.combiner == "max" else values, axis=1)
    ordered = np.ascontiguousarray(np.take_along_axis(values, order, axis=1))
    places = np.empty(values.T.shape, np.uint64)
    np.put_along_axis(places.T, order, ONE << np.arange(values.shape[1], dtype=np.uint64), axis=1)
    positions = SubsetSums(places, rows.group_bits)

    def score(masks: np.ndarray, out: np.ndarray) -> None:
        positions(masks, out.view(np.uint64))
        _pick(ordered, procedure.combiner == "median", masks, out[0])

    return score


@lean
def _pick(ordered: np.ndarray, middle: bool, masks: np.ndarray, out: np.ndarray) -> None:
    """Replace each set of positions in `out` by the sum of its middle two values, or twice its first."""
    for subset, mask in enumerate(masks):
        scores = out[subset]
        positions = scores.view(np.uint64)
        size = popcount(mask) if middle else 1
        for _ in range((size - 1) // 2):
            for row in range(len(positions)):
                positions[row] &= positions[row] - ONE
        even = np.uint64(size % 2 == 0)
        for row in range(len(positions)):
            bits = positions[row]
            lower, upper = np.uint64(lowest_bit(bits)), np.uint64(lowest_bit(bits & (bits - even)))
            scores[row] = ordered[row, lower] + ordered[row, upper]
