"""max and min: subset by subset, or the AUC of a whole range of masks without ranking any subset.

Take an anomaly and a normal, and walk down the values that either row holds. At each level let T be the detectors
seen above it, A those on which the anomaly has this value and B those on which the normal has. Then
[the anomaly's maximum wins at this level] − [the normal's does] = [the subset avoids T and B] − [it avoids T and A].
One table collects these signs per avoided set, over all pairs, and a subset-sum transform reads off every subset.
"""

from collections.abc import Sequence

import numpy as np

from gpuens.engine.cpu.rows import Rows, Score
from gpuens.engine.cpu.terms import Terms
from gpuens.engine.problem import Problem
from gpuens.jit import ONE, inline, lean, lowest_bit
from gpuens.procedures.registry import Procedure
from gpuens.vectors import LANES, load, maximum, splat, store

CUBE_BITS = 21
_CACHED_BITS = 14
_STRIDE = 4 * LANES  # rows whose maxima stay in registers


def scorer(rows: Rows, procedures: Sequence[Procedure]) -> Score:
    sign = _sign(procedures[0])
    values = Terms(rows, procedures, sign).array()
    return lambda masks, out: _maxima(values, sign, masks, out[0])


def _sign(procedure: Procedure) -> float:
    """The minimum is the negated maximum of the negated scores."""
    return 1.0 if procedure.combiner == "max" else -1.0


@lean
def _maxima(values: np.ndarray, sign: float, masks: np.ndarray, out: np.ndarray) -> None:
    rows = values.shape[1]
    whole = rows - rows % _STRIDE
    for subset, mask in enumerate(masks):
        for row in range(0, whole, _STRIDE):
            largest, members = splat(-np.inf, _STRIDE), mask
            while members:
                largest = maximum(largest, load(values[np.uint64(lowest_bit(members))], row, _STRIDE))
                members &= members - ONE
            store(out[subset], row, largest * sign)
        rest = out[subset, whole:]
        rest[:] = -np.inf
        while mask:
            others = values[lowest_bit(mask), whole:]
            for row in range(len(rest)):
                rest[row] = max(rest[row], others[row])
            mask &= mask - ONE
        for row in range(len(rest)):
            rest[row] *= sign


def transform_counts(problem: Problem, procedure: Procedure, masks: range, counts: np.ndarray) -> None:
    """Fill `counts` for consecutive masks."""
    sign = _sign(procedure)
    values = Terms(problem, [procedure], sign).array().T
    order = np.argsort(-values, axis=1)
    falling = np.ascontiguousarray(np.take_along_axis(values, order, axis=1))
    leading = np.zeros((problem.rows, problem.width + 1), np.uint64)
    np.cumsum(ONE << order.astype(np.uint64), axis=1, out=leading[:, 1:])

    bits = min((len(masks) - 1).bit_length(), CUBE_BITS)
    for base in range(masks.start >> bits << bits, masks.stop, 1 << bits):
        table = np.zeros(1 << bits, np.int64)
        _collect(falling, leading, problem.anomalies, np.uint64(base), table)
        _transform(table)
        start, stop = max(base, masks.start), min(base + len(table), masks.stop)
        lead = table[::-1][start - base : stop - base]  # reversed, the table is indexed by the complement
        part = counts[start - masks.start : stop - masks.start]
        (np.add if sign > 0 else np.subtract)(problem.anomalies * problem.normals, lead, out=part)


@lean
def _collect(falling: np.ndarray, leading: np.ndarray, anomalies: int, base: np.uint64, table: np.ndarray) -> None:
    """Add the signs of "the anomaly wins" and subtract those of "the normal wins", for the masks from `base` on."""
    free, width = np.uint64(len(table) - 1), falling.shape[1]
    for a in range(anomalies):
        for b in range(anomalies, len(falling)):
            # Walk down both rows' values. Once a fixed member is passed, no subset of the cube avoids the set.
            i = j = 0
            avoided = np.uint64(0)
            while i < width and j < width and not avoided & base:
                level = max(falling[a, i], falling[b, j])
                while i < width and falling[a, i] == level:
                    i += 1
                while j < width and falling[b, j] == level:
                    j += 1
                without_a, without_b = avoided | leading[a, i], avoided | leading[b, j]
                table[without_b & free] += not without_b & base
                table[without_a & free] -= not without_a & base
                avoided = without_a | without_b


@lean
def _transform(table: np.ndarray) -> None:
    """Replace each entry by the sum over the subsets of its index."""
    block = min(len(table), 1 << _CACHED_BITS)
    for start in range(0, len(table), block):
        _spread(table[start : start + block], 1)
    _spread(table, block)


@inline
def _spread(table: np.ndarray, step: int) -> None:
    if step == 1 and len(table) >= 8:
        for i in range(0, len(table), 8):
            part = table[i : i + 8]
            for bit in (1, 2, 4):
                for j in range(8):
                    if j & bit:
                        part[j] += part[j - bit]
        step = 8
    while step < len(table):
        for start in range(0, len(table), 2 * step):
            lower, upper = table[start : start + step], table[start + step : start + 2 * step]
            for i in range(step):
                upper[i] += lower[i]
        step *= 2
