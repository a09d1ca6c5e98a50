"""The float32 distances of `knn_float32`, more quickly for whole cubes of masks. Twin: kernels/knn_packets.cu.

A cube is all masks that differ only in some lowest bits. For each test row, the detectors among those that matter least
are the `light` ones, and a packet is the `LANES` masks that differ only in them, one in each vector lane.

Let each light detector that a mask lacks count as some typical term. That moves all of the mask's distances alike, so
their order stays, and every reference row then lies between the same two bounds in all lanes. The bounds show that most
rows come before a rank, or after it, whatever the mask. Only the others are summed for each lane, and sorted.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuens.engine.cpu.knn_float32 import SATURATED
from gpuens.engine.cpu.network import PADDING, sort_lanes
from gpuens.jit import ONE, aligned, inline, lean, lowest_bit
from gpuens.vectors import (
    LANES,
    bits,
    convert,
    greatest,
    least,
    load,
    maximum,
    minimum,
    splat,
    store,
    total,
    view,
    where,
)

_REFERENCE_ROWS = range(102, 4097)  # with more, skipping whole boxes of them is quicker

_LIGHT = LANES.bit_length() - 1
_STEP, _WORD = 32, 64  # reference rows at a time, and in a bit set
_LAST_NEAR_RANK = 11
_MARGIN = 2.0**-16  # more than any rounding
_MOST_COUNTS, _TRUSTED_COUNTS = 12, 3
_SLACK = 6  # a bound may have this many rows more to its side than it must

# The rows of `_Row.bounds`. Under `_OVER` and `_UNDER` the typical term is that of the far rank; under `_SPREAD`, and
# with nothing added for a lower bound, it is the least.
_OVER, _UNDER, _SPREAD = range(3)


class _Row(NamedTuple):
    """What is known about the present test row. The last axis of most runs over the reference rows."""

    terms: np.ndarray  # (detectors, ...): squared differences
    typical: np.ndarray  # for each of the cube's free detectors, how far the last rank's term is over the least
    lanes: np.ndarray  # (LANES,): the light detectors that each lane holds
    light_sums: np.ndarray  # (..., LANES)
    bounds: np.ndarray  # (3, ...): what the light detectors can add
    fixed: np.ndarray  # the sum over the members of the whole cube
    upper: np.ndarray  # the sum over the members of the whole packet
    sums: np.ndarray  # `upper` plus each of `bounds`
    keys: np.ndarray  # (..., LANES): the distances' bits, to be sorted


def packets_pay(masks: np.ndarray, reference_rows: int) -> bool:
    """Whether the masks are at least half of a cube of several packets."""
    free = _free_bits(masks)
    return reference_rows in _REFERENCE_ROWS and free > _LIGHT and 2 * len(masks) > 1 << free


def _free_bits(masks: np.ndarray) -> int:
    return int(np.bitwise_or.reduce(masks ^ masks[0])).bit_length()


def in_packets(values: np.ndarray, zscores: np.ndarray, ranks: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Return float32 (ranks, masks, rows), for test rows given as (rows, detectors) and a reference the other way."""
    reference = np.pad(zscores, ((0, 0), (0, -zscores.shape[1] % _WORD)), constant_values=np.inf)
    (width, known), free = reference.shape, _free_bits(masks)
    keys = aligned((1 << known.bit_length(), LANES), np.int32)
    keys[:] = PADDING
    floats = partial(aligned, dtype=np.float32)
    row = _Row(
        terms=floats((width, known)),
        typical=floats((free,)),
        lanes=np.empty(LANES, np.int32),
        light_sums=floats((known, LANES)),
        bounds=floats((3, known)),
        fixed=floats((known,)),
        upper=floats((known,)),
        sums=floats((3, known)),
        keys=keys,
    )
    out, first = np.empty((len(ranks), 1 << free, len(values)), np.float32), masks[0] >> free << free
    near, far = int(ranks[ranks <= _LAST_NEAR_RANK].max(initial=0)), int(ranks[ranks > _LAST_NEAR_RANK].max(initial=0))
    _score(values, reference, ranks, near, far, first, row, out)
    return (
        out
        if np.array_equal(masks - first, np.arange(1 << free))
        else out.take((masks - first).astype(np.intp), axis=1)
    )


@lean
def _score(
    values: np.ndarray,
    reference: np.ndarray,
    ranks: np.ndarray,
    near: int,
    far: int,
    first: np.uint64,
    row: _Row,
    out: np.ndarray,
) -> None:
    for number, x in enumerate(values):
        _make_terms(x, reference, first, row)
        light = _tabulate_light(max(near, far), row)
        for others in range(out.shape[1]):
            if others & light:
                continue
            _sum_upper(np.uint64(others), row)
            for is_far, last_rank in enumerate((near, far)):
                if not last_rank:
                    continue
                high = _cut(row.sums[_OVER if is_far else _SPREAD], last_rank, last_rank + _SLACK)[1]
                low = _cut(row.sums[_UNDER], last_rank - 1 - _SLACK, last_rank - 1)[0] if is_far else np.float32(0)
                before, between = _sift(row.sums[_UNDER] if is_far else row.upper, low, high, row)
                sort_lanes(row.keys, between)
                for k, rank in enumerate(ranks):
                    if (rank > _LAST_NEAR_RANK) == is_far:
                        for lane in range(LANES):
                            key = np.int32(row.keys[rank - 1 - before, lane])
                            out[k, np.uint64(others | row.lanes[lane]), number] = key.view(np.float32)
                for place in range(between):
                    store(row.keys, place * LANES, splat(np.int32(PADDING), LANES))


@lean
def _make_terms(x: np.ndarray, reference: np.ndarray, fixed: np.uint64, row: _Row) -> None:
    for detector in range(len(x)):
        if detector < len(row.typical) or fixed >> np.uint64(detector) & ONE:
            for at in range(0, len(row.fixed), _STEP):
                gap = load(reference[detector], at, _STEP) - x[detector]
                store(row.terms[detector], at, convert(minimum(gap * gap, SATURATED), np.float32))
    for at in range(0, len(row.fixed), _STEP):
        store(row.fixed, at, _plus_members(splat(np.float32(0), _STEP), fixed, row.terms, at))


@lean
def _tabulate_light(rank: int, row: _Row) -> int:
    """Choose the light detectors, fill their tables, and return them as a mask."""
    for detector in range(len(row.typical)):
        terms = row.terms[detector]
        row.typical[detector] = max(_cut(terms, rank - _SLACK, rank + 4 * _SLACK)[0] - _range_of_minima(terms)[0], 0)
    for at in range(0, row.bounds.size, _STEP):
        store(row.bounds, at, splat(np.float32(0), _STEP))
    for at in range(0, row.light_sums.size, _STEP):
        store(row.light_sums, at, splat(np.float32(0), _STEP))
    row.lanes[:] = 0
    for bit in range(_LIGHT):
        detector = 0
        for other in range(len(row.typical)):
            detector = other if row.typical[other] < row.typical[detector] else detector
        terms = row.terms[detector]
        smallest = _range_of_minima(terms)[0]
        typical, row.typical[detector] = smallest + row.typical[detector], np.inf
        for at in range(0, len(terms), _STEP):
            term = load(terms, at, _STEP)
            for which, part in enumerate((maximum(term, typical), minimum(term, typical), term - smallest)):
                store(row.bounds[which], at, load(row.bounds[which], at, _STEP) + part)
        for lane in range(LANES):
            row.lanes[lane] |= (lane >> bit & 1) << detector
        holds = convert(load(row.lanes, 0, LANES) >> detector & 1, np.float32)
        for at in range(len(terms)):
            store(row.light_sums, at * LANES, load(row.light_sums, at * LANES, LANES) + holds * terms[at])
    return row.lanes[LANES - 1]


@inline
def _sum_upper(others: np.uint64, row: _Row) -> None:
    for at in range(0, len(row.upper), _STEP):
        upper = _plus_members(load(row.fixed, at, _STEP), others, row.terms, at)
        store(row.upper, at, upper)
        for which in range(3):
            store(row.sums[which], at, upper + load(row.bounds[which], at, _STEP))


@inline
def _plus_members(sums: Any, mask: np.uint64, terms: np.ndarray, at: int) -> Any:
    while mask:
        sums, mask = sums + load(terms, lowest_bit(mask) * terms.shape[1] + at, _STEP), mask & mask - ONE
    return sums


@inline
def _range_of_minima(values: np.ndarray) -> tuple[np.float32, np.float32]:
    """Deal the values out to `_STEP` heaps, and return the least and the greatest of their minima."""
    minima = load(values, 0, _STEP)
    for at in range(_STEP, len(values), _STEP):
        minima = minimum(minima, load(values, at, _STEP))
    patterns = view(minima, np.int32)  # they order as the numbers do, and compare more quickly
    return np.int32(least(patterns)).view(np.float32), np.int32(greatest(patterns)).view(np.float32)


@lean
def _cut(values: np.ndarray, fewest: int, most: int) -> tuple[np.float32, np.float32]:
    """Return a number with at most `most` values up to it, and one with at least `fewest`; if it can, the same one."""
    (smallest, largest), aim = _range_of_minima(values), np.float32(0.5 * (fewest + most))
    low, high, low_root, high_root = np.float32(0), np.float32(np.inf), np.float32(0), np.float32(0)
    # About 130 values lie up to the largest of 32 minima, and a count's root grows about evenly with the value.
    pivot, start = smallest + (largest - smallest) * np.sqrt(aim / np.float32(130)), smallest
    for turn in range(_MOST_COUNTS):
        counts = splat(np.int32(0), _STEP)
        for at in range(0, len(values), _STEP):
            counts -= where(load(values, at, _STEP) <= pivot, splat(np.int32(-1), _STEP), 0)
        count = total(counts)
        if fewest <= count <= most:
            return pivot, pivot
        if count < fewest:
            low, start, low_root = pivot, pivot, np.sqrt(np.float32(count))
        else:
            high, high_root = pivot, np.sqrt(np.float32(count))
        if high_root:
            share = (np.sqrt(aim) - low_root) / (high_root - low_root)
            pivot = start + (high - start) * (share if turn < _TRUSTED_COUNTS else np.float32(0.5))
        else:
            pivot = smallest + (pivot - smallest) * np.sqrt(aim) / low_root
    return low, high


@inline
def _sift(lower: np.ndarray, low: np.float32, high: np.float32, row: _Row) -> tuple[int, int]:
    """Count the rows whose upper bound is under `low`. Of the others, list those whose `lower` is up to `high`."""
    low, high = low * np.float32(1 - _MARGIN), high * np.float32(1 + _MARGIN)
    between, before = 0, splat(np.int32(0), LANES)
    for start in range(0, len(lower), _WORD):
        rest = np.uint64(0)
        for part in range(0, _WORD, LANES):
            under = load(row.sums[_OVER], start + part, LANES) < low
            before -= where(under, splat(np.int32(-1), LANES), 0)
            rest |= bits((load(lower, start + part, LANES) <= high) ^ under) << np.uint64(part)
        while rest:
            at, rest = np.uint64(start + lowest_bit(rest)), rest & rest - ONE
            store(row.keys, between * LANES, load(row.light_sums, at * LANES, LANES) + row.upper[at])
            between += 1
    return total(before), between
