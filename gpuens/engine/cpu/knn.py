"""Squared distances to the k-th nearest reference row, for all five k from one pass.

Distances are summed from the highest member down, so consecutive masks share all partial sums but the last.
Selection counts and filters whole vectors of distances; only a few ever reach a sorted list.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from gpuens.engine.cpu.rows import Rows, Score, normalised
from gpuens.jit import (
    ONE,
    aligned,
    broadcast,
    fma,
    inline,
    intrinsic,
    lean,
    list_members,
    lowest_bit,
    popcount,
    vector_at,
)
from gpuens.procedures.registry import NEIGHBOURS, Procedure

_CHUNK = 32
_NEAR = 11  # the length of the sorted list: every rank but the last is at most this
_WINDOW = 24


def scorer(rows: Rows, procedures: Sequence[Procedure]) -> Score:
    values, known = normalised(rows, procedures[0]), rows.statistics.reference_zscores
    reference = aligned((len(known), known.shape[1] + -known.shape[1] % _CHUNK), np.float64)
    reference[:, : known.shape[1]], reference[:, known.shape[1] :] = known, np.inf
    ranks = rows.neighbour_ranks[[NEIGHBOURS.index(procedure.neighbour) for procedure in procedures]]

    def score(masks: np.ndarray, out: np.ndarray) -> None:
        width, padded = reference.shape
        members, sizes = np.empty((len(masks), width), np.int64), np.empty((len(masks), 2), np.int64)
        sums, lists = aligned((width + 1, padded), np.float64), np.empty((2, _NEAR))
        _score(
            values,
            reference,
            known.shape[1],
            ranks,
            masks,
            out,
            members,
            sizes,
            sums,
            lists,
            np.zeros((2, padded + 1), np.uint64),
        )

    return score


@intrinsic
def _within(typing: Any, distances: Any, start: Any, limit: Any) -> Any:
    """One bit for each of the `_CHUNK` distances from `start` that is at most `limit`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = vector_at(
            context, builder, signature.args[0], values[0], values[1], ir.VectorType(ir.DoubleType(), _CHUNK)
        )
        inside = builder.fcmp_ordered("<=", builder.load(address, align=8), broadcast(builder, values[2], _CHUNK))
        return builder.zext(builder.bitcast(inside, ir.IntType(_CHUNK)), ir.IntType(64))

    return types.uint64(distances, types.int64, types.float64), generate


@lean
def _score(
    values: np.ndarray,
    reference: np.ndarray,
    known: int,
    ranks: np.ndarray,
    masks: np.ndarray,
    out: np.ndarray,
    members: np.ndarray,
    sizes: np.ndarray,
    partial: np.ndarray,
    lists: np.ndarray,
    indices: np.ndarray,
) -> None:
    """The arguments after `out` are working space."""
    padded = reference.shape[1]
    for subset, mask in enumerate(masks):
        sizes[subset, 0], sizes[subset, 1] = list_members(mask, members[subset]), 0
        if subset:
            differing = mask ^ masks[subset - 1]
            for shift in (1, 2, 4, 8, 16, 32):
                differing |= differing >> np.uint64(shift)
            sizes[subset, 1] = popcount(mask & ~differing)
    partial[0] = 0
    near, window, candidates, hints = lists[0], lists[1], indices[0], indices[1]
    for i in range(min(_NEAR, known)):
        hints[i] = i
    last_rank, stretch = _largest(ranks), 1.0
    for row in range(values.shape[1]):
        for subset in range(len(masks)):
            k, reused = sizes[subset, 0], sizes[subset, 1]
            for depth in range(reused, k):
                detector = members[subset, k - 1 - depth]
                x, others, above, total = values[detector, row], reference[detector], partial[depth], partial[depth + 1]
                for j in range(padded):
                    total[j] = fma(x - others[j], x - others[j], above[j])
            distances = partial[k]

            # The previous subset's neighbours bound the distance of this one's.
            bound = 0.0
            for i in range(_NEAR):
                bound = max(bound, distances[hints[i]])
            found = _smallest(distances, -1.0, bound, candidates, near)
            kept = np.uint64(0)
            for j in candidates[:found]:
                hints[kept] = j
                kept += np.uint64(distances[j] <= near[_NEAR - 1])

            far = 0.0
            if last_rank == known:
                far = np.int64(_largest(distances[:known].view(np.int64))).view(np.float64)
            elif last_rank > _NEAR:
                spread = near[_NEAR - 1] - near[0]
                far = _far(distances, last_rank, near[_NEAR - 1], stretch * spread, candidates, window)
                if spread > 0 and far > near[_NEAR - 1]:
                    stretch = (far - near[_NEAR - 1]) / spread
            for i, rank in enumerate(ranks):
                out[i, subset, row] = near[rank - 1] if rank <= _NEAR else far


@inline
def _largest(bits: np.ndarray) -> int:
    largest = 0
    for j in range(len(bits)):
        largest = max(largest, bits[j])
    return largest


@inline
def _count(distances: np.ndarray, limit: float) -> int:
    count = 0
    for j in range(len(distances)):
        count += distances[j] <= limit
    return count


@inline
def _smallest(distances: np.ndarray, low: float, high: float, candidates: np.ndarray, best: np.ndarray) -> int:
    """Fill `best` with the smallest distances over `low` and up to `high`; return how many `candidates` were tried."""
    for i in range(_NEAR):
        best[i] = high
    found = tried = 0
    for start in range(0, len(distances), 2 * _CHUNK):
        limit = best[_NEAR - 1]
        bits = _within(distances, start, limit) & ~_within(distances, start, low)
        if start + _CHUNK < len(distances):
            more = _within(distances, start + _CHUNK, limit) & ~_within(distances, start + _CHUNK, low)
            bits |= more << np.uint64(_CHUNK)
        while bits:
            candidates[found] = start + lowest_bit(bits)
            found += 1
            bits &= bits - ONE
        if found - tried > _WINDOW or start + 2 * _CHUNK >= len(distances):
            for j in candidates[tried:found]:
                value = distances[j]
                for i in range(_NEAR):
                    held = best[i]
                    best[i] = held if held < value else value
                    value = held if held > value else value
            tried = found
    return found


@inline
def _far(
    distances: np.ndarray, rank: int, base: float, reach: float, candidates: np.ndarray, best: np.ndarray
) -> float:
    """Return the distance of a rank beyond the sorted list, which ends at `base`; it is near ``base + reach``."""
    low, high, below, upto = base, np.inf, -1, len(distances)
    pivot = base + reach
    for _ in range(8):
        count = _count(distances, pivot)
        if count < rank:
            low, below = pivot, count
        else:
            high, upto = pivot, count
        if rank - below <= _NEAR and upto - below <= _WINDOW:
            break
        aim, known = rank + (4 if rank - below <= _NEAR else -5), max(below, _NEAR)
        if high < np.inf:
            pivot = low + (high - low) * (aim - known) / (upto - known)
        else:
            pivot = base + (low - base) * min(8.0, (aim - _NEAR) / max(known - _NEAR, 1))
    if below < 0:
        below = _count(distances, low)
    while below < rank:
        _smallest(distances, low, high, candidates, best)
        if rank - below <= _NEAR:
            return best[rank - below - 1]
        low = best[_NEAR - 1]
        below = _count(distances, low)
    return low
