"""Squared distances to the k-th nearest reference row, for all five k from one pass.

They are first found in float32 (`knn_float32`, `knn_packets`), which is off by a few units in the last place at most.
A count depends only on how the anomalies rank among the rows, so only those too close to call are redone in float64.
There, distances are summed from the highest member down, as on a card.

A few masks with a few thousand reference rows take every distance in float64. That is quicker to run and to compile.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from gpuens.engine.cpu.knn_float32 import BLOCK, BLOCKS_PER_GROUP, SATURATED, Reference, approximate
from gpuens.engine.cpu.knn_packets import in_packets, packets_pay
from gpuens.engine.cpu.rows import Rows, Score, normalised
from gpuens.engine.problem import Problem
from gpuens.jit import ONE, fma, inline, jit, lean, list_members, lowest_bit, popcount
from gpuens.procedures.registry import NEIGHBOURS, Procedure
from gpuens.vectors import bits, fused, load, splat, store

_CACHED_SCORES = 1 << 15
_MOST_PLAIN_MASKS, _MOST_PLAIN_REFERENCE_ROWS = 3, 2048
_SATURATED_KEY = int(np.float32(SATURATED).view(np.int32))


def scorer(rows: Rows, procedures: Sequence[Procedure], counted: Problem | None = None) -> Score:
    """Score exactly or, if the rows are a problem that is only to be `counted`, as exactly as its counts need."""
    values = np.ascontiguousarray(normalised(rows, procedures[0]).T)
    zscores = rows.statistics.reference_zscores
    arranged, has_few_references = cache(lambda: Reference.of(zscores)), zscores.shape[1] <= _MOST_PLAIN_REFERENCE_ROWS
    if not has_few_references:
        arranged()  # now, or every thread that starts would arrange them again
    ranks = rows.neighbour_ranks[[NEIGHBOURS.index(procedure.neighbour) for procedure in procedures]]

    def score(masks: np.ndarray, out: np.ndarray) -> None:
        if len(masks) <= _MOST_PLAIN_MASKS and has_few_references:
            _plainly(values, zscores, ranks, masks, out)
            return
        reference = arranged()
        if packets_pay(masks, zscores.shape[1]):
            rough = in_packets(values, zscores, ranks, masks)
        else:
            rough = approximate(values, reference, ranks, masks)
        step = max(1, _CACHED_SCORES // (len(ranks) * len(values)))
        for start in range(0, len(masks), step):
            part = slice(start, start + step)
            doubtful = np.full(rough[:, part].shape, counted is None)
            if counted:
                keys = _keys(rough, start, len(masks[part]), counted.anomalies)
                _find_doubts(keys, np.sort(keys), masks[part], counted.metric == "ap", doubtful)
            out[:, part] = rough[:, part]
            _redo(values, reference, ranks, masks[part], doubtful, out[:, part])

    return score


def _plainly(values: np.ndarray, zscores: np.ndarray, ranks: np.ndarray, masks: np.ndarray, out: np.ndarray) -> None:
    step, last = _CACHED_SCORES // zscores.shape[1], ranks.max()
    for subset, mask in enumerate(masks.tolist()):
        falling = np.array([j for j in reversed(range(len(zscores))) if mask >> j & 1])
        members = zscores[falling]
        for start in range(0, len(values), step):
            distances = np.zeros((len(some := values[start : start + step, falling].copy()), zscores.shape[1]))
            _add_squares(some, members, distances)
            distances.partition(last - 1)
            out[:, subset, start : start + step] = np.sort(distances[:, :last])[:, ranks - 1].T


@lean
def _add_squares(rows: np.ndarray, reference: np.ndarray, distances: np.ndarray) -> None:
    for row in range(len(rows)):
        sums = distances[row]
        for j in range(len(reference)):
            x, known = rows[row, j], reference[j]
            for i in range(len(known)):
                sums[i] = fma(known[i] - x, known[i] - x, sums[i])


@jit
def _keys(rough: np.ndarray, first: int, subsets: int, anomalies: int) -> np.ndarray:
    """Return the bits of some subsets' distances, which order as they do, with the row's label as the lowest."""
    keys = np.empty((len(rough), subsets, rough.shape[2]), np.int32)
    for rank in range(len(rough)):
        for subset in range(subsets):
            patterns, own = rough[rank, first + subset].view(np.int32), keys[rank, subset]
            for row in range(len(own)):
                own[row] = min(patterns[row], _SATURATED_KEY) & -2 | (row < anomalies)
    return keys


@inline
def _tolerance(mask: np.uint64) -> int:
    """Return how many units in the last place two float32 distances must lie apart for their order to be sure.

    Each term is rounded once and each addition once, and no term is negative. An order statistic of such sums is as
    accurate as they are. Two units more make up for the label's bit.
    """
    return 2 * (popcount(mask) + 2) + 2


@jit
def _find_doubts(keys: np.ndarray, ascending: np.ndarray, masks: np.ndarray, precisions: bool, out: np.ndarray) -> None:
    """Mark the rows in each run of close keys that holds both classes; for precisions, also two anomalies."""
    rows = keys.shape[2]
    lows, highs = np.empty(rows, np.int32), np.empty(rows, np.int32)
    for rank in range(len(keys)):
        for subset, mask in enumerate(masks):
            ordered, tolerance, runs, end = ascending[rank, subset], _tolerance(mask), 0, 1
            while end < rows:
                if ordered[end] - ordered[end - 1] > tolerance:
                    end += 1
                    continue
                start, anomalies = end - 1, ordered[end - 1] & 1
                while end < rows and ordered[end] - ordered[end - 1] <= tolerance:
                    anomalies, end = anomalies + (ordered[end] & 1), end + 1
                if anomalies and (precisions or anomalies < end - start):
                    lows[runs], highs[runs], runs = ordered[start], ordered[end - 1], runs + 1
            _mark(keys[rank, subset], lows[:runs], highs[:runs], out[rank, subset])


@inline
def _mark(keys: np.ndarray, lows: np.ndarray, highs: np.ndarray, out: np.ndarray) -> None:
    """A pass per run is vector code, and so beats a search per row unless the runs are many."""
    if len(lows) < 64:
        for run in range(len(lows)):
            low, high = lows[run], highs[run]
            for row in range(len(keys)):
                out[row] |= (low <= keys[row]) & (keys[row] <= high)
    else:
        for row in range(len(keys)):
            run = min(np.searchsorted(highs, keys[row]), len(highs) - 1)
            out[row] = lows[run] <= keys[row] <= highs[run]


@jit
def _redo(
    values: np.ndarray,
    reference: Reference,
    ranks: np.ndarray,
    masks: np.ndarray,
    doubtful: np.ndarray,
    out: np.ndarray,
) -> None:
    """Replace the doubtful rough distances in `out` by the exact ones."""
    members, near = np.empty(values.shape[1], np.int64), np.empty(len(reference.blocks) * BLOCK + BLOCK)
    limits = np.empty(len(values))
    for subset, mask in enumerate(masks):
        count, slack = list_members(mask, members), 2.0**-22 * _tolerance(mask)
        limits[:] = -1.0
        for at in range(len(ranks)):
            for row in range(len(values)):
                limits[row] = max(limits[row], out[at, subset, row] if doubtful[at, subset, row] else -1.0)
        for row, rough in enumerate(limits):
            if rough >= 0:
                limit = rough * (1 + slack) + 1e-42 if rough < SATURATED / 2 else np.inf
                found = _within(values[row], reference, members[:count], limit, near)
                for at, rank in enumerate(ranks):
                    if doubtful[at, subset, row]:
                        under = min(out[at, subset, row], SATURATED) * (1 - slack) - 1e-42
                        out[at, subset, row] = _of_rank(near[:found], rank, under)


@lean
def _within(row: np.ndarray, reference: Reference, members: np.ndarray, limit: float, near: np.ndarray) -> int:
    """Put the exact distances up to `limit` into `near`, and return their number."""
    found = 0
    for group in range(len(reference.group_boxes)):
        box, gap = reference.group_boxes[group], 0.0
        for detector in members:
            gap += max(box[0, detector] - row[detector], row[detector] - box[1, detector], 0.0) ** 2
        if gap * (1 - 1e-12) > limit:
            continue
        for block in reference.blocks[group * BLOCKS_PER_GROUP : (group + 1) * BLOCKS_PER_GROUP]:
            sums = splat(0.0, BLOCK)
            for i in range(len(members) - 1, -1, -1):
                difference = load(block[members[i]], 0, BLOCK) - row[members[i]]
                sums = fused(difference, difference, sums)
            lanes, start = bits(sums <= limit), found
            store(near, start, sums)
            while lanes:
                near[found], found = near[start + lowest_bit(lanes)], found + 1
                lanes &= lanes - ONE
    return found


@inline
def _of_rank(distances: np.ndarray, rank: int, under: float) -> float:
    """Return the distance of a rank, given a value just `under` it: step up through the distinct distances."""
    patterns = distances.view(np.int64)  # floats of 0 or more order as their bits do, and integers vectorise
    reached, passed = np.float64(under).view(np.int64) if under >= 0 else -1, 0
    while passed < rank:
        following = np.iinfo(np.int64).max
        for i in range(len(patterns)):
            following = min(following, patterns[i] if patterns[i] > reached else np.iinfo(np.int64).max)
        if following == np.iinfo(np.int64).max:
            return np.nan  # the bound on the error did not hold
        reached, passed = following, 0
        for i in range(len(patterns)):
            passed += patterns[i] <= reached
    return np.int64(reached).view(np.float64)
